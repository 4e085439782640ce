import pytest

from tests.sources.github.rig import Rig


@pytest.fixture
def shop(github):
    """Its name has a capital, so that these tests also show that case makes no difference."""
    return github.create_repository("acme/Shop")


@pytest.fixture
async def rig(github, shop, tmp_path):
    """Makes Sources for `shop` that share one log, as the service does from one start to the next."""
    rig = Rig(github, tmp_path)
    yield rig
    await rig.aclose()


@pytest.fixture
def as_app(github, tmp_path):
    """The settings that make a Source the App."""
    (tmp_path / "app.pem").write_bytes(github.register_app())
    return {"token_env": None, "app_id": 1, "private_key_file": "app.pem"}
