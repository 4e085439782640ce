"""Copying and dropping a whole log, at any revision and in any kind of database."""

from collections.abc import Callable
from typing import Final

import sqlalchemy as sa

import migrations
from eventlog import schema
from eventlog.database.bulk import insert_rows
from eventlog.inspection import redacted_text_ids
from eventlog.store import Log
from projections import prepared, search_index, views
from projections.rebuild import RETIRED
from projections.tables import LIVE

_ROWS_AT_ONCE: Final = 1_000
_TEXTS_AT_ONCE: Final = 100
"""A part of a transcript can have 256 kB."""


def copy_log(source: sa.Connection, target: sa.Connection, revision: str, progress: Callable[[int, int], None]) -> None:
    """Copy the schema, events, texts and bookkeeping into a database without a log. Projections are not copied."""
    existing = {*sa.inspect(target).get_table_names(), "alembic_version"}
    migrations.upgrade(target, revision)
    # Reflect the tables that the migrations made, since the declared ones fit only the newest revision.
    made = sa.MetaData()
    made.reflect(target, only=lambda name, _: name not in existing)
    _copy_rows(source, target, made, progress)


def copy_changes(source: sa.Connection, target: sa.Connection) -> None:
    """Bring an earlier copy of this log, at the same revision, up to date. What was redacted since is erased."""
    Log(target).erase(redacted_text_ids(Log(source), after=Log(target).head().position))
    shared, tables = set(sa.inspect(source).get_table_names()), sa.MetaData()
    tables.reflect(target, only=lambda name, _: name in shared)
    _copy_rows(source, target, tables, lambda done, total: None)


def _copy_rows(
    source: sa.Connection, target: sa.Connection, tables: sa.MetaData, progress: Callable[[int, int], None]
) -> None:
    """Add the events and texts that the target lacks, and replace the few rows that change in place."""
    total = Log(source).head().position
    for table in tables.sorted_tables:
        # A restore would bring back the sessions that were ended since.
        if table.name == schema.sessions.name:
            continue
        untyped = sa.table(table.name, *(sa.column(column.name) for column in table.c))
        key = [untyped.c[column.name] for column in table.primary_key]
        query = untyped.select().order_by(*key)
        if table.name not in (schema.events.name, schema.texts.name):
            target.execute(table.delete())
        elif (last := target.scalar(sa.select(sa.func.max(key[0])))) is not None:
            query = query.where(key[0] > last)
        size = _TEXTS_AT_ONCE if table.name == schema.texts.name else _ROWS_AT_ONCE
        for rows in source.execute(query.execution_options(yield_per=size)).partitions():
            insert_rows(target, table, [tuple(row) for row in rows])
            if table.name == "events":
                progress(rows[-1].position, total)


def drop_log(connection: sa.Connection) -> None:
    """Drop the log's tables and its projections. Other tables in the database stay."""
    views.drop(connection)
    prepared.drop_preparation(connection)
    prepared.drop_all(connection, RETIRED)
    for table in ("alembic_version", *search_index.TABLES, *LIVE.metadata.tables, *schema.metadata.tables):
        connection.exec_driver_sql(f"DROP TABLE IF EXISTS {table}")
