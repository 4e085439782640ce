"""GitHub's "no", as opposed to its failures."""

from collections.abc import Iterator
from contextlib import contextmanager

from sources.port import SourceError


class Refused(SourceError):
    """The request did nothing, and the same request would be refused again."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def unless_refused(*statuses: int) -> Iterator[None]:
    """Go on after the block if GitHub refuses it with one of these statuses."""
    try:
        yield
    except Refused as refusal:
        if refusal.status not in statuses:
            raise


@contextmanager
def collect_errors(failures: list[str]) -> Iterator[None]:
    """Note a failure and go on after the block, so that one repository's or Thread's trouble holds up no other."""
    try:
        yield
    except SourceError as error:
        failures.append(str(error))
