"""How far each Source has been read."""

import sqlalchemy as sa

from eventlog.database import upsert_rows
from eventlog.instants import Instant
from projections.bookkeeping import cursors


def cursor_of(connection: sa.Connection, source: str) -> str | None:
    cursor: str | None = connection.scalar(sa.select(cursors.c.cursor).where(cursors.c.source == source))
    return cursor


def all_cursors(connection: sa.Connection) -> dict[str, str]:
    query = sa.select(cursors.c.source, cursors.c.cursor).where(cursors.c.cursor.is_not(None))
    return {row.source: row.cursor for row in connection.execute(query)}


def replace_cursor(connection: sa.Connection, source: str, cursor: str) -> None:
    """Also clears the Source's error and the time at which it last caught up."""
    upsert_rows(connection, cursors, [(source, cursor, None, None)])


def earliest_caught_up(connection: sa.Connection) -> Instant | None:
    """The time up to which every polled Source has been read."""
    earliest: Instant | None = connection.scalar(sa.select(sa.func.min(cursors.c.caught_up_at)))
    return earliest
