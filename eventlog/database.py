"""The one place that knows which database is in use."""

import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Final

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

_PRAGMAS: Final = (
    "busy_timeout = 30000",
    "journal_mode = WAL",
    "synchronous = FULL",
    "cache_size = -32000",
    "wal_autocheckpoint = 4000",
    "journal_size_limit = 67108864",
    # Otherwise a redacted text would live on in free pages, or in a copy left by an earlier page split.
    "secure_delete = ON",
    # Without it, INSERT OR REPLACE deletes a row and fires no trigger.
    "recursive_triggers = ON",
)


def connect(url: sa.URL, *, writer: bool = False) -> sa.Engine:
    """A writer's transactions hold the write lock from their start; a reader's see one snapshot."""
    engine = sa.create_engine(url, connect_args={"check_same_thread": False}, hide_parameters=True, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writer else "BEGIN")

    return engine


def append_only(table: str, key: str) -> list[str]:
    """The statements after which the database itself refuses to change or remove a row."""
    refuse = f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
    taken = f"EXISTS (SELECT 1 FROM {table} WHERE {key} >= NEW.{key})"
    return [
        f"CREATE TRIGGER {table}_no_update BEFORE UPDATE ON {table} {refuse}",
        f"CREATE TRIGGER {table}_no_delete BEFORE DELETE ON {table} {refuse}",
        f"CREATE TRIGGER {table}_no_replace BEFORE INSERT ON {table} WHEN {taken} {refuse}",
    ]


def as_text(utf8: sa.ColumnElement[bytes]) -> sa.ColumnElement[str]:
    return sa.cast(utf8, sa.Text)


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
    statement = sqlite.insert(table)
    if replace:
        changes = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
        statement = statement.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
    return str(statement.compile(dialect=dialect))
