"""SQLite: one file, one machine."""

import errno
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

import sqlalchemy as sa

from eventlog.database import Backend, Role, Row
from eventlog.database.full_text import Fts5

_PRAGMAS: Final = (
    "busy_timeout = 30000",
    "page_size = 8192",
    "journal_mode = WAL",
    "synchronous = FULL",
    "wal_autocheckpoint = 4000",
    "journal_size_limit = 67108864",
    # Otherwise a redacted text would live on in free pages, or in a copy left by an earlier page split.
    "secure_delete = ON",
    # Otherwise a user's own view would follow a table that is renamed to be replaced.
    "legacy_alter_table = ON",
)
_ROWS_DELETED_AT_ONCE: Final = 5_000
_WRITER_CACHE_KB: Final = 32_000
_READER_CACHE_KB: Final = 4_000
"""A service has up to ten readers, and each loses its cache with every commit of the writer."""
_CANNOT_WRITE: Final = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")

# The driver binds only numbers and strings at once. For other types it searches for an adapter, and failing to find
# one is slow. An empty dictionary's `get` is the quickest function that gives None.
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(type(None), dict[None, None]().get)


def lock_file(database: object, role: Role = "writer") -> str:
    return f"{database}.lock" if role == "writer" else f"{database}.{role}.lock"


class SQLite(Backend):
    full_text = Fts5()
    # Each statement first copies the pages that it changes.
    statement_sizes = (512, 64, 16)

    def connect(self, url: sa.URL, *, writer: bool) -> sa.Engine:
        # The writer has a statement for each small number of rows.
        options = {"check_same_thread": False, "cached_statements": 256 if writer else 128}
        engine = sa.create_engine(url, connect_args=options, hide_parameters=True, max_overflow=-1)

        @sa.event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _: object) -> None:
            connection.isolation_level = None
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            connection.execute(f"PRAGMA cache_size = -{_WRITER_CACHE_KB if writer else _READER_CACHE_KB}")

        @sa.event.listens_for(engine, "begin")
        def begin(connection: sa.Connection) -> None:
            _call_driver(connection, sqlite3.Connection.execute, "BEGIN IMMEDIATE" if writer else "BEGIN", ())

        return engine

    def try_lock(self, connection: sa.Connection, role: Role = "writer") -> bool:
        from filelock import FileLock, Timeout

        lock = FileLock(lock_file(connection.engine.url.database, role), thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return False
        sa.event.listen(connection.engine, "engine_disposed", lambda _: lock.release())
        return True

    def cannot_write(self, error: Exception) -> bool:
        cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
        return str(getattr(cause, "sqlite_errorname", "")).startswith(_CANNOT_WRITE)

    def require_in_place(self, connection: sa.Connection) -> None:
        """SQLite would go on writing to a file that has been deleted, and report success."""
        path = Path(str(connection.engine.url.database))
        found = path.stat()
        if not os.path.samestat(found, connection.info.setdefault("file", found)):
            raise OSError(errno.ESTALE, "another file has taken its place; restart the service", str(path))

    def append_only(self, table: str, key: str) -> list[str]:
        refuse = f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
        # INSERT OR REPLACE would remove a row without firing the DELETE trigger.
        taken = f"EXISTS (SELECT 1 FROM {table} WHERE {key} = NEW.{key})"
        return [
            f"CREATE TRIGGER {table}_no_update BEFORE UPDATE ON {table} {refuse}",
            f"CREATE TRIGGER {table}_no_delete BEFORE DELETE ON {table} {refuse}",
            f"CREATE TRIGGER {table}_no_replace BEFORE INSERT ON {table} WHEN {taken} {refuse}",
        ]

    def as_text(self, utf8: sa.ColumnElement[bytes]) -> sa.ColumnElement[str]:
        return sa.cast(utf8, sa.Text)

    def fetch(self, connection: sa.Connection, sql: str, parameters: Row) -> list[Any]:
        if not connection.in_transaction():
            connection.begin()
        return _call_driver(connection, sqlite3.Connection.execute, sql, parameters)

    def execute_many(self, connection: sa.Connection, sql: str, parameters: Sequence[Sequence[Any]]) -> None:
        if not connection.in_transaction():
            connection.begin()
        _call_driver(connection, sqlite3.Connection.executemany, sql, parameters)

    def one_of(self, keys: list[Any]) -> tuple[str, tuple[Any, ...]]:
        return f"IN ({','.join('?' * len(keys))})", tuple(keys)

    @contextmanager
    def holding_no_text(self, connection: sa.Connection) -> Iterator[None]:
        connection.exec_driver_sql("PRAGMA secure_delete = FAST")
        try:
            yield
        finally:
            connection.exec_driver_sql("PRAGMA secure_delete = ON")

    def drop_or_rename(self, connection: sa.Connection, table: str, new_name: str) -> None:
        connection.exec_driver_sql(f"ALTER TABLE {table} RENAME TO {new_name}")

    def drop_gradually(self, connection: sa.Connection, table: str) -> None:
        """DROP reads every page of the table."""
        columns = sa.inspect(connection).get_pk_constraint(table)["constrained_columns"]
        key = ", ".join(f'"{column}"' for column in columns) or "rowid"
        some = f"SELECT {key} FROM {table} LIMIT {_ROWS_DELETED_AT_ONCE}"
        deleted = connection.exec_driver_sql(f"DELETE FROM {table} WHERE ({key}) IN ({some})")
        if deleted.rowcount < _ROWS_DELETED_AT_ONCE:
            connection.exec_driver_sql(f"DROP TABLE {table}")

    def scrub(self, connection: sa.Connection, table: sa.Table) -> bool:
        driver = connection.connection.cursor()
        driver.execute("PRAGMA busy_timeout = 1000")
        try:
            driver.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return not driver.fetchall()[0][0]
        finally:
            driver.execute(f"PRAGMA {_PRAGMAS[0]}")


def _call_driver(connection: sa.Connection, method: Callable[..., sqlite3.Cursor], sql: str, values: Any) -> list[Any]:
    """SQLAlchemy would take ten times as long as a short statement does. Errors are raised as it raises them."""
    try:
        return method(connection.connection.dbapi_connection, sql, values).fetchall()
    except sqlite3.Error as error:
        raise sa.exc.DBAPIError.instance(sql, None, error, sqlite3.Error) from error


BACKEND: Final = SQLite()
