"""Many rows at once. They go to the driver, and come from it, as plain tuples."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from operator import iadd
from typing import Any, Final

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

from eventlog.database import Row, backend

_WORTH_A_COPY: Final = 64


def insert_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    """Rows have the table's columns in order."""
    if not (len(rows) >= _WORTH_A_COPY and backend(connection).try_copy(connection, table, rows)):
        _write(connection, table, rows, None)


def upsert_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[Row], columns: Sequence[str] = ()) -> None:
    """Rows have the named columns, or else all of the table's. No two may have the same key."""
    _write(connection, table, rows, tuple(columns or table.c.keys()))


def _write(connection: sa.Connection, table: sa.Table, rows: Sequence[Row], replace: tuple[str, ...] | None) -> None:
    database = backend(connection)
    while rows:
        size = next((size for size in database.statement_sizes if size <= len(rows)), len(rows))
        end = len(rows) // size * size
        groups: list[list[Any]] = [reduce(iadd, rows[start : start + size], []) for start in range(0, end, size)]
        database.execute_many(connection, _statement(connection.dialect, table, size, replace), groups)
        rows = rows[end:]


@lru_cache(maxsize=512)
def _statement(dialect: sa.Dialect, table: sa.Table, rows: int, replace: tuple[str, ...] | None) -> str:
    """`replace` names the columns of an upsert. SQLAlchemy would take 10 ms to compile a statement of many rows."""
    quote, mark = dialect.identifier_preparer.quote, "?" if dialect.paramstyle == "qmark" else "%s"
    columns = [quote(name) for name in replace or table.c.keys()]
    values = ", ".join([f"({', '.join([mark] * len(columns))})"] * rows)
    sql = f"INSERT INTO {quote(table.name)} ({', '.join(columns)}) VALUES {values}"
    if replace:
        (key,) = (quote(column.name) for column in table.primary_key)
        changes = ", ".join(f"{name} = excluded.{name}" for name in columns if name != key)
        sql += f" ON CONFLICT ({key}) DO UPDATE SET {changes}"
    return sql


def driver_rows(
    connection: sa.Connection, query: sa.Select[*Row], parameters: Mapping[str, Any] | None = None
) -> list[Any]:
    """Give `parameters`, even if there are none, for a query that is built once and run often."""
    if parameters is None:
        with connection.execute(query) as result:
            return list(result.cursor.fetchall())
    compiled = _compiled(connection.dialect, query)
    if compiled.post_compile_params:
        expanded = compiled.construct_expanded_state(parameters)
        return backend(connection).fetch(connection, expanded.statement, expanded.positional_parameters)
    values = compiled.construct_params(parameters)
    return backend(connection).fetch(connection, compiled.string, tuple(map(values.get, compiled.positiontup or ())))


def rows_by_key(connection: sa.Connection, query: sa.Select[*Row], key: sa.Column[Any], keys: list[Any]) -> list[Any]:
    """For a query without parameters. Expanding an IN costs more than running it."""
    database = backend(connection)
    condition, parameters = database.one_of(keys)
    return database.fetch(connection, f"{_selection(connection.dialect, query, key)} {condition}", parameters)


@lru_cache(maxsize=256)
def _compiled(dialect: sa.Dialect, query: sa.Select[*Row]) -> SQLCompiler:
    return query.compile(dialect=dialect)


@lru_cache(maxsize=256)
def _selection(dialect: sa.Dialect, query: sa.Select[*Row], key: sa.Column[Any]) -> str:
    return f"{_compiled(dialect, query)} WHERE {key.compile(dialect=dialect)}"
