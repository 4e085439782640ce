"""The one place that knows which database is in use."""

from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, Protocol, cast

import sqlalchemy as sa


class Backend(Protocol):
    """What differs between databases. `sqlite.py` and `postgresql.py` each are one."""

    def connect(self, url: sa.URL, *, writer: bool) -> sa.Engine:
        """A reader's transaction sees one snapshot."""

    def try_lock(self, connection: sa.Connection) -> bool:
        """Become the log's one writer, until this connection is lost or its engine is disposed of."""

    def give_up_lock_if_silent(self, connection: sa.Connection, seconds: int) -> None:
        """For a service that standbys wait behind: if it hangs for this long, one of them takes over."""

    def append_only(self, table: str, key: str) -> list[str]:
        """The statements after which the database itself refuses to change or remove a row."""

    def as_text(self, utf8: sa.ColumnElement[bytes]) -> sa.ColumnElement[str]: ...

    def insert(self, table: sa.Table) -> Any: ...

    def hold_projections(self, connection: sa.Connection) -> None:
        """First in a reader's transaction: no rebuild swaps the tables under it."""

    def try_swap_projections(self, connection: sa.Connection) -> bool:
        """Whether the tables can be replaced now, without the writer waiting for a reader."""

    def scrub(self, connection: sa.Connection, table: sa.Table) -> bool:
        """Outside a transaction: remove the old copies of erased rows. False if a reader still needs them."""


def backend(of: sa.URL | sa.Connection) -> Backend:
    name = of.get_backend_name() if isinstance(of, sa.URL) else of.dialect.name
    return _backend(name)


@lru_cache
def _backend(name: str) -> Backend:
    return cast(Backend, import_module(f"{__name__}.{name}"))


def connect(url: sa.URL, *, writer: bool = False) -> sa.Engine:
    return backend(url).connect(url, writer=writer)


def as_bytes(column: sa.ColumnElement[Any]) -> sa.ColumnElement[bytes]:
    """SQLite lets a tampered cell be of any type, and `verify` has to be able to read it."""
    return sa.cast(column, sa.LargeBinary)


def insert_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Rows have the table's columns in order, and go to the driver as they are."""
    if rows:
        connection.exec_driver_sql(_statement(connection.dialect, table, replace=False), rows)


def upsert_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
    if rows:
        connection.exec_driver_sql(_statement(connection.dialect, table, replace=True), rows)


@lru_cache(maxsize=256)
def _statement(dialect: sa.Dialect, table: sa.Table, *, replace: bool) -> str:
    statement = _backend(dialect.name).insert(table)
    if replace:
        changes = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
        statement = statement.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
    return str(statement.compile(dialect=dialect))
