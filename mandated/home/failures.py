"""Turning an expected error into one clear line."""

import logging
from typing import Final

from sqlalchemy.exc import DBAPIError, NoResultFound

from eventlog.codec import UnreadableEvent
from eventlog.untrusted import BadInput
from executors.port import ExecutorError
from mandated.engine.state import Refused
from mandated.home.folder import NotReady
from projections.projection import DamagedRecord
from projections.working_set import MissingRecord
from sources.port import Later, SourceError

logger: Final = logging.getLogger("mandated")

_EXPECTED: Final = (
    Refused,
    BadInput,
    NotReady,
    UnreadableEvent,
    MissingRecord,
    DamagedRecord,
    SourceError,
    Later,
    ExecutorError,
)


def explain(error: BaseException) -> str | None:
    """The message for the user, or None if the error is a bug in the program."""
    if isinstance(error, BaseExceptionGroup):
        return explain(error.exceptions[0])
    if isinstance(error, _EXPECTED):
        return str(error)
    if isinstance(error, UnicodeEncodeError):
        return "an argument is not valid UTF-8"
    if isinstance(error, NoResultFound):
        return "an event is missing from the log; run `mandated verify`"
    if isinstance(error, DBAPIError):
        return f"the database failed: {error.orig}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return None


def log_failure(doing: str, error: Exception) -> str:
    """Log an error that does not stop the service, and return the message for the user."""
    cause = explain(error)
    logger.warning("%s failed: %s", doing, cause or type(error).__name__, exc_info=None if cause else error)
    return cause or f"an internal error ({type(error).__name__}); see the service's output"
