import os
from pathlib import Path

import pytest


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
