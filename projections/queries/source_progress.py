"""How far each Source has been read, and which Threads it has to watch."""

from collections.abc import Sequence
from typing import Final

import sqlalchemy as sa

from eventlog.database.bulk import upsert_rows
from eventlog.instants import Instant
from eventlog.schema import cursors
from projections.records import Thread, Ticket
from projections.snapshot import Snapshot
from projections.tables import LIVE

_trigger, _ticket = LIVE.triggers.c, LIVE.tickets.c
_FIRST_SENT: Final = (
    sa.select(_trigger.sent_at)
    .where(_trigger.thread.in_(sa.bindparam("names", expanding=True)), _trigger.backfilled == sa.false())
    .order_by(_trigger.position)
    .limit(1)
)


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


def update_progress(state: Snapshot, source: str, **columns: str | None) -> bool:
    """Change the Source's row of `cursors`. Returns whether it has one."""
    return bool(state.connection.execute(cursors.update().where(cursors.c.source == source).values(columns)).rowcount)


def save_progress(state: Snapshot, source: str, **columns: str | None) -> None:
    if not update_progress(state, source, **columns):
        state.connection.execute(cursors.insert().values(source=source, **columns))


def trigger_positions(state: Snapshot, source: str, past: int | None, limit: int, *, newest: bool) -> Sequence[int]:
    """A page of the Source's live Triggers, the newest or the oldest first. `past` is where the last page ended."""
    query = sa.select(_trigger.position).where(_trigger.source == source, _trigger.backfilled == sa.false())
    if past:
        query = query.where(_trigger.position < past if newest else _trigger.position > past)
    order = _trigger.position.desc() if newest else _trigger.position
    return state.connection.scalars(query.order_by(order).limit(limit)).all()


def tickets_live_since(state: Snapshot, since: Instant) -> list[Ticket]:
    return state.tickets.find(LIVE.tickets.select.where(sa.or_(_ticket.ended_at.is_(None), _ticket.ended_at > since)))


def threads_with_waiting_triggers(state: Snapshot) -> Sequence[str]:
    return state.connection.scalars(sa.select(_trigger.thread).where(_trigger.queue.is_not(None)).distinct()).all()


def first_sent_at(state: Snapshot, thread: Thread) -> Instant | None:
    sent_at: Instant | None = state.connection.scalar(_FIRST_SENT, {"names": thread.names})
    return sent_at
