"""Copying a log between two databases of any kind."""

from typing import Final

import sqlalchemy as sa

import migrations
from eventlog.database import insert_rows
from eventlog.store import Log
from mandated.home.folder import require_schema
from mandated.queries.progress import Progress, unseen
from projections.rebuild import Rebuild

_ROWS_AT_ONCE: Final = 1_000


def known_revision(connection: sa.Connection) -> str:
    """The schema's revision, which may be an older release's."""
    revision = migrations.current_revision(connection)
    if revision not in migrations.REVISIONS:
        require_schema(connection)
    return str(revision)


def copy_log(source: sa.Connection, target: sa.Connection, progress: Progress = unseen) -> None:
    """Give a database without a log the source's schema, events, texts and bookkeeping. Projections are not copied."""
    there_before = {*sa.inspect(target).get_table_names(), "alembic_version"}
    migrations.upgrade(target, known_revision(source))
    # The tables are those that the migrations made, since the declared ones fit only the newest revision.
    made = sa.MetaData()
    made.reflect(target, only=lambda name, _: name not in there_before)
    total = Log(source).head().position
    for table in made.sorted_tables:
        untyped = sa.table(table.name, *(sa.column(column.name) for column in table.c))
        query = untyped.select().order_by(*(untyped.c[column.name] for column in table.primary_key))
        for rows in source.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)).partitions():
            insert_rows(target, table, [tuple(row) for row in rows])
            if table.name == "events":
                progress(rows[-1].position, total)


def rebuild(connection: sa.Connection, progress: Progress = unseen) -> None:
    """Within the caller's transaction."""
    total, rebuilding = Log(connection).head().position, Rebuild(connection)
    while not rebuilding.step():
        progress(rebuilding.position, total)
