"""`worker`."""

import os
import signal
from pathlib import Path

import anyio

from eventlog.untrusted import BadInput
from executors.kinds import ExecutorSettings, open_worker
from mandated.cli.options import Home, JsonLogs
from mandated.cli.service_logging import start_logging


def worker(*, as_json: JsonLogs = False, home: Home) -> None:
    settings = home.config.executor if home.config_file.exists() else None
    if not (settings and settings.temporal):
        raise BadInput(f"a worker needs the service's [executor] and [executor.temporal] tables in {home.config_file}")
    start_logging(verbose=True, as_json=as_json)
    anyio.run(_work, settings, home.path, home.config.health.min_free_megabytes * 1024**2)


async def _work(settings: ExecutorSettings, home: Path, min_free_bytes: int) -> None:
    running = await open_worker(settings, home, os.environ, min_free_bytes)
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with running:
            await anext(signals)
