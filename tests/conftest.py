import os
from pathlib import Path

import pytest

from tests.executors.rig import MODEL_KEY, PATH, Remote, installed
from tests.fakes.agent_model import AgentModel
from tests.fakes.feishu.server import FakeFeishu
from tests.fakes.github.server import FakeGitHub
from tests.fakes.router_model import RouterModel
from tests.support.gitea import GiteaServer, find_program
from tests.support.home import INBOX, Mandated
from tests.support.postgres import PostgresServer, find_programs

NO_REFERENCE = "MANDATED_REFERENCE is not set"

# The service finds git-lfs and the other programs that `.ci/run` installed as it would on a user's machine.
os.environ["PATH"] = PATH


def pytest_collection_modifyitems(items):
    """The journeys go first, so that the run does not end with one worker in a long test and the others idle."""
    items.sort(key=lambda item: item.path.parent.name != "journeys")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def reference():
    """Other people's payloads and specifications, which the project does not carry."""
    folder = os.environ.get("MANDATED_REFERENCE")
    if not folder:
        pytest.skip(NO_REFERENCE)
    return Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # The payloads are no part of the project, so a clone cannot be expected to have them.
    if report.skipped and os.environ.get("MANDATED_FORBID_SKIPS") and NO_REFERENCE not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"skips are forbidden: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres_server():
    if not find_programs():
        pytest.skip("PostgreSQL is not installed")
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database on a real server."""
    return postgres_server.create_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """The `database` line of a configuration, once for each kind."""
    return "" if request.param == "sqlite" else f'database = "{request.getfixturevalue("postgres")}"\n'


@pytest.fixture
def mandated(tmp_path):
    """A home with an inbox, on which alice and carol are listed."""
    return Mandated(tmp_path)


@pytest.fixture
def each_database(tmp_path, database):
    """The same, once on each kind of database."""
    return Mandated(tmp_path, database + INBOX)


@pytest.fixture
def model():
    with RouterModel() as server:
        yield server


@pytest.fixture
def agent_model():
    installed("bwrap")
    with AgentModel(MODEL_KEY) as model:
        yield model


@pytest.fixture
def github(tmp_path):
    with FakeGitHub(tmp_path / "github") as server:
        yield server


@pytest.fixture
def shop(github):
    return github.create_repository("acme/shop")


@pytest.fixture(scope="session")
def gitea():
    if not find_program():
        pytest.skip("source .ci/install-conda")
    with GiteaServer() as server:
        yield server


@pytest.fixture
def gitea_shop(gitea):
    """A repository in an organization of its own, to which agent and alice may write."""
    return gitea.create_repository()


@pytest.fixture
def feishu():
    with FakeFeishu() as server:
        yield server


@pytest.fixture
def remote(tmp_path):
    return Remote(tmp_path)


@pytest.fixture(scope="module")
def temporal():
    # Only the tests of remote workers need the SDK, which is slow to import.
    from tests.support.temporal import TemporalServer

    with TemporalServer() as server:
        yield server
