import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.fakes.github.server import FakeGitHub
from tests.sources.github.rig import Rig


@pytest.fixture
def github(tmp_path):
    with FakeGitHub(tmp_path / "github") as github:
        yield github


@pytest.fixture
def shop(github):
    return github.create_repository("acme/Shop")


@pytest.fixture
async def rig(github, shop, tmp_path):
    """Makes Sources for `shop` that share one log, as the service does from one start to the next."""
    rig = Rig(github, tmp_path)
    yield rig
    await rig.aclose()


@pytest.fixture(scope="session")
def rsa_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


@pytest.fixture
def as_app(github, rsa_key, tmp_path):
    """The settings that make a Source the App."""
    github.app_key = rsa_key.public_key()
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (tmp_path / "app.pem").write_bytes(rsa_key.private_bytes(*form))
    return {"token_env": None, "app_id": 1, "private_key_file": "app.pem"}
