"""The service's log output on standard error, one line for each record."""

import logging
import sys
from datetime import UTC, datetime

import msgspec

from eventlog.instants import instant
from mandated.cli.terminal import one_line
from mandated.queries.printable import printable


class _Plain(logging.Formatter):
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


def _time(record: logging.LogRecord) -> str:
    return instant(datetime.fromtimestamp(record.created, UTC))


def start_logging(*, verbose: bool = False, as_json: bool = False) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if as_json else _Plain())
    # Libraries stay at warnings: below that, httpx logs whole URLs, and some of those hold secrets.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("mandated").setLevel(logging.INFO if verbose else logging.WARNING)
