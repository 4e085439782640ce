import pytest

from tests.simulation.disk import Disk


@pytest.fixture(scope="session")
def disk(tmp_path_factory):
    disk = Disk(tmp_path_factory.mktemp("simulation"))
    yield disk
    disk.close()
