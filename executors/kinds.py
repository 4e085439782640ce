"""Builds the Executor that a configuration names. Every command imports this, so the rest is imported on first use."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from eventlog.findings import Finding
from executors.port import Executor
from executors.settings import ExecutorSettings

__all__ = ["ExecutorSettings", "open_executor", "open_worker", "run_test_turn"]


def open_executor(
    settings: ExecutorSettings,
    home: Path,
    environ: Mapping[str, str],
    secrets: Callable[[], Sequence[str]],
    min_free_bytes: int = 0,
) -> Executor:
    """Build the Executor without touching the disk. `secrets` returns every secret that the service holds."""
    if settings.temporal:
        from executors.remote.executor import RemoteExecutor

        return RemoteExecutor(settings, settings.temporal, home.absolute(), environ, secrets)
    from executors.local import LocalExecutor

    return LocalExecutor(settings, home.absolute(), environ, secrets, min_free_bytes)


async def open_worker(
    settings: ExecutorSettings, home: Path, environ: Mapping[str, str], min_free_bytes: int
) -> AbstractAsyncContextManager[object]:
    """Build a worker, which takes turns from the service until its context is left."""
    from executors.remote.executor import load_sdk

    await load_sdk()
    from executors.remote.worker import working

    return working(settings, home, environ, min_free_bytes)


async def run_test_turn(
    settings: ExecutorSettings, home: Path, environ: Mapping[str, str], secrets: Callable[[], Sequence[str]]
) -> list[Finding]:
    """Run the agent for one short turn on this machine, for `doctor`."""
    from executors.trial import Trial

    return await Trial(settings, home, environ, secrets).check()
