"""Merges, in the order in which they happened."""

from collections.abc import Iterator

import sqlalchemy as sa

from projections.queries.lists import Span, Where, Window, within
from projections.records import Change
from projections.snapshot import Snapshot

_PAGE = 500


def changes(state: Snapshot, window: Window, span: Span, *, flagged: bool) -> Iterator[Change]:
    """The newest first if the window has a limit. Its `before` is the position of a merge."""
    table = state.tables.changes
    order, backwards = (table.c.merged_at, table.c.position), window.limit is not None
    query = table.select.order_by(*(each.desc() if backwards else each for each in order)).limit(_PAGE)
    query = query.where(*_conditions(state, span, flagged))
    if window.before and (end := state.changes.get(window.before)):
        query = query.where(sa.tuple_(*order) < (end.merged_at, end.position))
    rest = query
    while page := table.read(state.connection, rest):
        yield from page
        key, last = sa.tuple_(*order), (page[-1].merged_at, page[-1].position)
        rest = query.where(key < last if backwards else key > last)


def count_by_place(state: Snapshot, span: Span, *, flagged: bool) -> list[tuple[str, int]]:
    place = state.tables.changes.c.place
    query = sa.select(place, sa.func.count()).where(*_conditions(state, span, flagged)).group_by(place)
    return [(name, count) for name, count in state.connection.execute(query)]


def _conditions(state: Snapshot, span: Span, flagged: bool) -> Where:
    c = state.tables.changes.c
    return within(c.merged_at, span) + ([c.flagged == sa.true()] if flagged else [])
