"""`serve` and `worker`, and their log output on standard error: one line for each record."""

import logging
import os
import signal
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import anyio
import msgspec
from cyclopts import Parameter

from eventlog.instants import instant
from eventlog.untrusted import BadInput
from eventlog.vocabulary import DEFAULT_EXECUTOR
from executors.kinds import ExecutorSettings, open_worker
from mandated.cli.options import Home, JsonLogs
from mandated.home.installation import Installation
from mandated.home.toml_files import nearest
from mandated.queries.printable import one_line, printable

ExecutorName = Annotated[str | None, Parameter(help="Whose turns to run, if several executors use Temporal.")]


def serve(*, as_json: JsonLogs = False, home: Home) -> None:
    from mandated.web import server

    start_logging(verbose=True, as_json=as_json)
    anyio.run(server.serve, Installation(home, os.environ))


def worker(*, executor: ExecutorName = None, as_json: JsonLogs = False, home: Home) -> None:
    configured = home.config.all_executors if home.config_file.exists() else {}
    remote = {name: settings for name, settings in configured.items() if settings.temporal}
    if not remote:
        raise BadInput(f"a worker needs the service's [executor] and [executor.temporal] tables in {home.config_file}")
    name = executor or (next(iter(remote)) if len(remote) == 1 else DEFAULT_EXECUTOR)
    if not (settings := remote.get(name)):
        raise BadInput(f"choose an executor that has a `temporal` table with --executor; {nearest(name, remote)}")
    start_logging(verbose=True, as_json=as_json)
    anyio.run(_work, settings, home.path, home.config.health.min_free_megabytes * 1024**2)


async def _work(settings: ExecutorSettings, home: Path, min_free_bytes: int) -> None:
    running = await open_worker(settings, home, os.environ, min_free_bytes)
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with running:
            await anext(signals)


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{_time(record)[:19]}Z {record.levelname.lower()}: {one_line(record.getMessage(), 2_000)}"
        return f"{line}\n{printable(self.formatException(record.exc_info))}" if record.exc_info else line


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {"at": _time(record), "level": record.levelname.lower(), "logger": record.name}
        fields |= {"message": printable(record.getMessage()), **getattr(record, "fields", {})}
        if record.exc_info:
            fields["traceback"] = printable(self.formatException(record.exc_info))
        return msgspec.json.encode(fields).decode()


class _Output(logging.Handler):
    """Holds back a line whose record says that `more` follow at once. Each write makes the threads swap the GIL."""

    def __init__(self) -> None:
        super().__init__()
        self._stream, self._lines = sys.stderr, list[str]()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.append(self.format(record) + "\n")
            if not getattr(record, "more", False):
                lines, self._lines = self._lines, []
                self._stream.write("".join(lines))
                self._stream.flush()
        except Exception:
            self.handleError(record)


def _time(record: logging.LogRecord) -> str:
    return instant(datetime.fromtimestamp(record.created, UTC))


def start_logging(*, verbose: bool = False, as_json: bool = False) -> None:
    handler = _Output()
    handler.setFormatter(_Json() if as_json else _PlainFormatter())
    # No line shows these, and finding them out takes as long as all the rest.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None
    # Libraries stay at warnings: below that, httpx logs whole URLs, and some of those hold secrets.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("mandated").setLevel(logging.INFO if verbose else logging.WARNING)
