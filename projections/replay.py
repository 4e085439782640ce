"""Folding the log into temporary tables: to see the past, or to compare with the live tables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final, NamedTuple

import sqlalchemy as sa

from eventlog.store import Log
from projections.folds import fold_page
from projections.tables import LIVE, Tables
from projections.working_set import MissingRecord, WorkingSet

FOLD_ERRORS: Final = (MissingRecord, LookupError, ValueError, OverflowError, sa.exc.IntegrityError)
"""What the folds raise for a forged log, which can hold any events in any order."""


@contextmanager
def scratch_tables(connection: sa.Connection) -> Iterator[Tables]:
    """Empty projections that only this connection sees. They take no lock on the log."""
    tables = Tables("scratch_", temporary=True)
    tables.metadata.create_all(connection, checkfirst=False)
    try:
        yield tables
    finally:
        # Undoes the creation, and unlike DROP it works with a half-read result still open.
        connection.rollback()


@contextmanager
def past(connection: sa.Connection, position: int, progress: Callable[[int], None]) -> Iterator[Tables]:
    """The projections as they stood after the event at `position`."""
    with scratch_tables(connection) as tables:
        state = WorkingSet(connection, tables)
        for page in Log(connection).pages(through=position):
            fold_page(state, page)
            progress(page[-1][0])
        for index in tables.indexes():
            index.create(connection)
        yield tables


class Difference(NamedTuple):
    table: str
    key: Any


def differences(connection: sa.Connection, progress: Callable[[int], None]) -> list[Difference]:
    """The live rows that a rebuild would add, remove or change."""
    with past(connection, Log(connection).head().position, progress) as folded:
        found: dict[Difference, None] = {}
        for live, fresh in zip(LIVE, folded, strict=True):
            for one, other in ((live, fresh), (fresh, live)):
                rows = connection.execute(sa.except_(one.table.select(), other.table.select())).mappings()
                found |= dict.fromkeys(Difference(live.name, row[live.key]) for row in rows)
        return list(found)
