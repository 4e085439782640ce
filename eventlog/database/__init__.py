"""The one place that knows which database is in use."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from importlib import import_module
from typing import Any, Literal, Protocol, cast

import sqlalchemy as sa

from eventlog.database.full_text import FullText

Row = tuple[Any, ...]

Role = Literal["writer", "upgrade"]


class Backend(Protocol):
    """What differs between databases. A database that has no need of a step keeps its default."""

    full_text: FullText
    statement_sizes: Sequence[int]
    """How many rows a statement writes, largest first. The few that remain get one statement together."""

    def connect(self, url: sa.URL, *, writer: bool) -> sa.Engine:
        """A reader's transaction sees one snapshot."""

    def try_lock(self, connection: sa.Connection, role: Role = "writer") -> bool:
        """Become the only one in this role, until this connection is lost or its engine is disposed of."""

    def give_up_lock_if_silent(self, connection: sa.Connection, seconds: int) -> None:
        """If the service hangs for this long, the database releases its lock so that a standby takes over."""
        return

    def cannot_write(self, error: Exception) -> bool:
        """Whether the database takes no writes at all (it is full, locked or gone), as opposed to refusing this one."""

    def require_in_place(self, connection: sa.Connection) -> None:
        """Raise OSError if what this connection commits could not be found again."""
        return

    def is_locked_elsewhere(self, connection: sa.Connection) -> bool:
        """Whether a writer that may be on another machine holds the log."""
        return False

    def append_only(self, table: str, key: str) -> list[str]:
        """The statements after which the database itself refuses to change or remove a row."""

    def as_text(self, utf8: sa.ColumnElement[bytes]) -> sa.ColumnElement[str]: ...

    def one_of(self, keys: list[Any]) -> tuple[str, tuple[Any, ...]]:
        """The SQL to put after a column, and its parameters."""

    def fetch(self, connection: sa.Connection, sql: str, parameters: Row) -> list[Any]:
        """The driver's own tuples."""
        with connection.exec_driver_sql(sql, parameters) as result:
            return list(result.cursor.fetchall())

    def execute_many(self, connection: sa.Connection, sql: str, parameters: Sequence[Sequence[Any]]) -> None:
        connection.exec_driver_sql(sql, list(map(tuple, parameters)))

    def try_copy(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> bool:
        """Insert many rows by a quicker way than INSERT, if the database has one."""
        return False

    def hold_projections(self, connection: sa.Connection) -> None:
        """Call it first in a reader's transaction, so that no rebuild swaps the tables during it."""
        return

    def try_swap_projections(self, connection: sa.Connection) -> bool:
        """Whether the tables can be replaced now, without the writer waiting for a reader."""
        return True

    def holding_no_text(self, connection: sa.Connection) -> AbstractContextManager[None]:
        """Tables dropped in this block hold no text, so their pages need not be overwritten."""
        return nullcontext()

    def drop_or_rename(self, connection: sa.Connection, table: str, new_name: str) -> None:
        """Drop the table or, if that takes longer for a larger one, rename it to be dropped later."""
        connection.exec_driver_sql(f"DROP TABLE {table}")

    def drop_gradually(self, connection: sa.Connection, table: str) -> None:
        """Drop the table or, if that would keep other writers waiting, delete some of its rows."""
        connection.exec_driver_sql(f"DROP TABLE {table}")

    def scrub(self, connection: sa.Connection, table: sa.Table) -> bool:
        """Outside a transaction: remove the old copies of erased rows. False if a reader still needs them."""


def backend(of: sa.URL | sa.Connection) -> Backend:
    name = of.get_backend_name() if isinstance(of, sa.URL) else of.dialect.name
    return _backend(name)


@lru_cache
def _backend(name: str) -> Backend:
    return cast(Backend, import_module(f"{__name__}.{name}").BACKEND)


def connect(url: sa.URL, *, writer: bool = False) -> sa.Engine:
    return backend(url).connect(url, writer=writer)


@contextmanager
def connected(engine: sa.Engine) -> Iterator[sa.Connection]:
    """One connection. The engine is closed with it."""
    try:
        with engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


def as_bytes(column: sa.ColumnElement[Any]) -> sa.ColumnElement[bytes]:
    """SQLite lets a tampered cell be of any type, and `verify` has to be able to read it."""
    return sa.cast(column, sa.LargeBinary)
