"""Folding the log again, into shadow tables that then replace the live ones."""

from functools import cached_property
from typing import ClassVar, Final, NamedTuple

import msgspec
import sqlalchemy as sa

from eventlog import schema
from eventlog.database import backend
from eventlog.store import PAGE, Log
from projections import search_index, views
from projections.folds import fold_page
from projections.tables import LIVE, VERSION, Tables
from projections.working_set import WorkingSet

RETIRED: Final = "mandated_old_"
"""The prefix of the tables that a prepared upgrade has replaced, until the service has dropped them."""


class FoldedPage(NamedTuple):
    through: int
    changes: dict[str, msgspec.Raw]
    """By projection, its `RecordChanges` as MessagePack."""


class Rebuild:
    """Runs in steps, one to a transaction, so that commands get in between. Until the swap it changes nothing live.

    After each step the tables hold exactly the events up to `position`, so another Rebuild can go on from there.
    """

    prefix: ClassVar = "shadow_"

    def __init__(self, connection: sa.Connection, position: int = 0) -> None:
        self._connection = connection
        self._shadow = Tables(self.prefix)
        self.position = position
        if not position:
            self._create_tables()

    @cached_property
    def _state(self) -> WorkingSet:
        return WorkingSet(self._connection, self._shadow)

    def write(self, page: FoldedPage) -> None:
        """Take the next page from whoever folded it. All such pages come before the first `fold`."""
        for projection in self._shadow:
            projection.write(self._connection, projection.unpack_changes(page.changes[projection.name]))
        self.position = page.through

    def fold(self) -> bool:
        """Fold one page. Returns whether that was the end of the log."""
        page = Log(self._connection).bodies(self.position)
        if page:
            fold_page(self._state, page)
            self.position = page[-1][0]
        return len(page) < PAGE

    def step(self) -> bool:
        """Fold one page. On catching up with the log, swap and return True."""
        connection = self._connection
        if not (self.fold() and backend(connection).try_swap_projections(connection)):
            return False
        connection.execute(self._shadow.version.insert(), [{"name": each.name, "version": VERSION} for each in LIVE])
        views.drop(connection)
        self._replace_live_tables()
        search_index.create_if_missing(connection)
        views.create(connection)
        return True

    def _create_tables(self) -> None:
        self._shadow.metadata.drop_all(self._connection)
        self._shadow.metadata.create_all(self._connection)

    def _replace_live_tables(self) -> None:
        connection = self._connection
        with backend(connection).holding_no_text(connection):
            # Retired tables still have the names of their indexes.
            for name in (*self._live_tables(), *tables_with_prefix(connection, RETIRED)):
                connection.exec_driver_sql(f"DROP TABLE {name}")
        self._rename_to_live()
        for index in Tables().indexes():
            index.create(connection)

    def _live_tables(self) -> list[str]:
        """Also those that only the release which built them had."""
        existing, names = set(sa.inspect(self._connection).get_table_names()), set(LIVE.metadata.tables)
        if LIVE.version.name in existing:
            names.update(self._connection.scalars(sa.select(LIVE.version.c.name)))
        return sorted(existing & names - schema.metadata.tables.keys())

    def _rename_to_live(self) -> None:
        for name in LIVE.metadata.tables:
            self._connection.exec_driver_sql(f"ALTER TABLE {self.prefix}{name} RENAME TO {name}")


def tables_with_prefix(connection: sa.Connection, prefix: str) -> list[str]:
    return [name for name in sa.inspect(connection).get_table_names() if name.startswith(prefix)]
