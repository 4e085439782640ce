import os
from pathlib import Path

import pytest

from tests.support.postgres import PostgresServer, find_programs


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def reference():
    """Other people's payloads and specifications, which the project does not carry."""
    folder = os.environ.get("MANDATED_REFERENCE")
    if not folder:
        pytest.skip("MANDATED_REFERENCE is not set")
    return Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("MANDATED_FORBID_SKIPS"):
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
