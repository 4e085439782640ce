"""Real SQLite files, emptied for each seed."""

import sqlite3
from contextlib import closing

import sqlalchemy as sa

from eventlog.database import connect
from eventlog.store import Log
from mandated.home.folder import Home
from mandated.home.init import create_home
from projections.folds import fold_page
from projections.tables import LIVE
from projections.working_set import WorkingSet


class Disk:
    def __init__(self, folder):
        self.folder, home = folder, Home(folder)
        create_home(home, "", "")
        self._empty = sqlite3.connect(":memory:")
        with closing(sqlite3.connect(home.database_file)) as new:
            new.backup(self._empty)
        self.log, self._rebuilt, self.replaced = map(self._database, ("log", "rebuilt", "replaced"))
        self.readers = connect(self.log.url)

    def _database(self, name):
        engine = connect(sa.make_url(f"sqlite:///{self.folder}/{name}"), writer=True)
        # A crash here is of the process, never of the machine, so a real sync would only cost time.
        sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = OFF"))
        _overwrite(engine, self._empty)
        return engine

    def empty(self):
        _overwrite(self.log, self._empty)
        for saved in self.folder.glob("pending-stop.*"):
            saved.unlink()

    def backup(self):
        copy = sqlite3.connect(":memory:")
        with self.readers.connect() as connection:
            connection.connection.driver_connection.backup(copy)
        return copy

    def put_back(self, backup):
        """The log that was in service becomes `replaced`."""
        with closing(self.backup()) as old:
            _overwrite(self.replaced, old)
        _overwrite(self.log, backup)

    def differences(self):
        """The tables that folding the log afresh would fill otherwise."""
        with self.log.connect() as live, self._rebuilt.connect() as fresh:
            state = WorkingSet(fresh, LIVE)
            for page in Log(live).pages():
                fold_page(state, page)
            return [each.name for each in LIVE if _rows(live, each.name) != _rows(fresh, each.name)]

    def close(self):
        self._empty.close()
        for engine in (self.log, self._rebuilt, self.replaced, self.readers):
            engine.dispose()


def _overwrite(engine, source):
    with engine.connect() as connection:
        source.backup(connection.connection.driver_connection)


def _rows(connection, table):
    return connection.connection.driver_connection.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall()
