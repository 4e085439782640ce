"""Tells a request that the forge refused from one that failed."""

from collections.abc import Iterator
from contextlib import contextmanager

from sources.port import SourceError


class ForgeRefusal(SourceError):
    """The request did nothing, and the same request would be refused again."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def ignore_refusal(*statuses: int) -> Iterator[None]:
    """Continue after the block if the forge refuses it with one of these statuses."""
    try:
        yield
    except ForgeRefusal as refusal:
        if refusal.status not in statuses:
            raise


@contextmanager
def collect_errors(failures: list[str]) -> Iterator[None]:
    """Record a failure and continue, so that one failing repository or Thread does not block the others."""
    try:
        yield
    except SourceError as error:
        failures.append(str(error))
