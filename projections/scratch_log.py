"""A temporary database for a log that comes from a file, so that the usual queries work on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from eventlog import schema
from eventlog.database import connect, connected
from eventlog.database.bulk import insert_rows, upsert_rows
from eventlog.store import StoredEvent
from projections.replay import index_links
from projections.snapshot import Snapshot
from projections.tables import Tables


class ScratchLog(Snapshot):
    """The caller folds the events that it adds."""

    def add_events(self, rows: Sequence[StoredEvent]) -> None:
        insert_rows(self.connection, schema.events, rows)

    def add_texts(self, texts: dict[int, tuple[bytes, bytes]]) -> None:
        """Salt and body by id."""
        upsert_rows(self.connection, schema.texts, [(id, *text) for id, text in texts.items()])

    def create_indexes(self) -> None:
        for index in self.tables.indexes():
            index.create(self.connection)


@contextmanager
def scratch_log() -> Iterator[ScratchLog]:
    tables = Tables()
    with (
        TemporaryDirectory() as folder,
        connected(connect(sa.URL.create("sqlite", database=f"{folder}/log.db"))) as connection,
    ):
        schema.metadata.create_all(connection)
        tables.metadata.create_all(connection)
        index_links(connection, tables)
        yield ScratchLog(connection, tables)
