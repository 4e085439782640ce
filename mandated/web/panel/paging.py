"""Lists, newest first, at a cost that does not grow with the log."""

from typing import Any, Final, NamedTuple

from mandated.queries.filters import F, ListQuery
from projections.queries.lists import Window
from projections.snapshot import Snapshot

_ROWS: Final = 50
_SEARCHED: Final = 10_000


class Page(NamedTuple):
    rows: list[Any]
    older: int | None
    """The `before` of the next page."""
    cut_short: bool
    """The search gave up before the page was full."""


def paged(
    state: Snapshot, query: ListQuery[F, Any], wanted: F, before: int | None, total: int, *, indexed: bool
) -> Page:
    """Without an index for the filter, only a fixed number of rows is searched. The next page continues from there."""
    end = min(before or total + 1, total + 1)
    after = 0 if indexed else max(0, end - 1 - _SEARCHED)
    rows = list(query.find(state, wanted, Window(_ROWS + 1, before, after)))[::-1]
    if len(rows) > _ROWS:
        return Page(rows[:_ROWS], query.place(state, rows[_ROWS - 1]), cut_short=False)
    return Page(rows, after + 1 if after else None, cut_short=bool(after))
