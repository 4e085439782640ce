"""Lists, newest first, at a cost that does not grow with the log."""

from collections.abc import Callable, Iterable
from typing import Final, NamedTuple, TypeVar

from msgspec.structs import replace

from mandated.queries.listings import Filter
from mandated.queries.shapes import Json
from projections.records import number_of

F = TypeVar("F", bound=Filter)

_ROWS: Final = 50
_SEARCHED: Final = 10_000


class Page(NamedTuple):
    rows: list[Json]
    older: int | None
    """The `before` of the next page."""
    cut_short: bool
    """The search gave up before the page was full."""


def paged(listing: Callable[[F], Iterable[Json]], wanted: F, total: int, *, indexed: bool) -> Page:
    """A filter that no index serves looks at a stretch of the rows, and the next page goes on from there."""
    end = min(wanted.before or total + 1, total + 1)
    after = 0 if indexed else max(0, end - 1 - _SEARCHED)
    rows = list(listing(replace(wanted, limit=_ROWS + 1, after=after)))[::-1]
    if len(rows) > _ROWS:
        return Page(rows[:_ROWS], number_of(rows[_ROWS - 1]["id"]), cut_short=False)
    return Page(rows, after + 1 if after else None, cut_short=bool(after))
