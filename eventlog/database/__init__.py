"""The one place that knows which database is in use."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from importlib import import_module
from itertools import chain
from typing import Any, Final, Literal, Protocol, cast

import sqlalchemy as sa

from eventlog.database.full_text import FullText

_ROWS_IN_A_STATEMENT: Final = 50

Role = Literal["writer", "upgrade"]


class Backend(Protocol):
    """What differs between databases. A database that has no need of a step keeps its default."""

    full_text: FullText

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

    def insert(self, table: sa.Table) -> Any: ...

    def hold_projections(self, connection: sa.Connection) -> None:
        """Call it first in a reader's transaction, so that no rebuild swaps the tables during it."""
        return

    def try_swap_projections(self, connection: sa.Connection) -> bool:
        """Whether the tables can be replaced now, without the writer waiting for a reader."""
        return True

    def holding_no_text(self, connection: sa.Connection) -> AbstractContextManager[None]:
        """Tables dropped in this block hold no text, so their pages need not be overwritten."""
        return nullcontext()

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


def insert_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Rows have the table's columns in order, and go to the driver as they are."""
    _write(connection, table, rows, None)


def upsert_rows(
    connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]], columns: tuple[str, ...] = ()
) -> None:
    """Rows have the named columns, or else all, in the table's order. No two may have the same key."""
    _write(connection, table, rows, columns or tuple(table.c.keys()))


def _write(
    connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]], replace: tuple[str, ...] | None
) -> None:
    bulk = len(rows) - len(rows) % _ROWS_IN_A_STATEMENT
    if bulk:
        values = chain.from_iterable(rows[:bulk])
        many = list(zip(*[values] * (_ROWS_IN_A_STATEMENT * len(rows[0])), strict=True))
        connection.exec_driver_sql(_statement(connection.dialect, table, _ROWS_IN_A_STATEMENT, replace), many)
    if rest := rows[bulk:]:
        connection.exec_driver_sql(_statement(connection.dialect, table, 1, replace), rest)


def driver_rows(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], parameters: Mapping[str, Any] | None = None
) -> list[Any]:
    """The driver's own tuples. Wrapping each in a Row would be a tenth of the cost of a replay."""
    with connection.execute(query, parameters) as result:
        return list(result.cursor.fetchall())


def rows_by_key(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], key: sa.Column[Any], keys: list[Any]
) -> list[Any]:
    """The driver's own tuples, for a query without parameters. Expanding an IN costs more than running it."""
    condition, parameters = backend(connection).one_of(keys)
    sql = f"{_selection(connection.dialect, query, key)} {condition}"
    with connection.exec_driver_sql(sql, parameters) as result:
        return list(result.cursor.fetchall())


@lru_cache(maxsize=256)
def _selection(dialect: sa.Dialect, query: sa.Select[*tuple[Any, ...]], key: sa.Column[Any]) -> str:
    return f"{query.compile(dialect=dialect)} WHERE {key.compile(dialect=dialect)}"


@lru_cache(maxsize=256)
def _statement(dialect: sa.Dialect, table: sa.Table, rows: int, replace: tuple[str, ...] | None) -> str:
    """`replace` names the columns of an upsert."""
    statement = _backend(dialect.name).insert(table).values([dict.fromkeys(replace or table.c.keys())] * rows)
    if replace:
        changes = {name: statement.excluded[name] for name in replace if not table.c[name].primary_key}
        statement = statement.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
    return str(statement.compile(dialect=dialect))
