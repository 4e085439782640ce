"""A temporary database in which a log is judged again. For an evidence pack it also takes the events and texts."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Final

import sqlalchemy as sa

from eventlog import schema
from eventlog.database import connected
from eventlog.database.bulk import insert_rows, upsert_rows
from eventlog.store import StoredEvent
from projections.snapshot import Snapshot
from projections.tables import Tables

_QUERIED: Final = ("work_links", "changes")
"""A merge is judged by the links of a name, and an evidence pack lists the merges. The rest is read by key."""


class ScratchLog(Snapshot):
    """The caller folds the events that it adds."""

    def add_events(self, rows: Sequence[StoredEvent]) -> None:
        insert_rows(self.connection, schema.events, rows)

    def add_texts(self, texts: dict[int, tuple[bytes, bytes]]) -> None:
        """Salt and body by id."""
        upsert_rows(self.connection, schema.texts, [(id, *text) for id, text in texts.items()])


@contextmanager
def scratch_log() -> Iterator[ScratchLog]:
    """Empty. Its projections keep no counts, and have only the columns that judging and an evidence pack need."""
    engine = sa.create_engine("sqlite://", creator=_temporary_database, poolclass=sa.NullPool, hide_parameters=True)
    with connected(engine) as connection:
        tables = Tables(queried=_QUERIED)
        for metadata in (schema.metadata, tables.metadata):
            metadata.create_all(connection, checkfirst=False)
        sa.Index("links_by_name", tables.links.c.name).create(connection)
        sa.Index("changes_by_time", tables.changes.c.merged_at, tables.changes.c.position).create(connection)
        state = ScratchLog(connection, tables)
        state.keeps_all = False
        yield state


def _temporary_database() -> sqlite3.Connection:
    """Without a name, SQLite uses a file that no other process can find, and that is gone even after a kill."""
    connection = sqlite3.connect("", cached_statements=32)
    connection.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000")
    return connection
