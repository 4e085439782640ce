"""One Ticket as it was, from the usual folds on only the events that `folds/reach.py` names."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from eventlog.batches import batches
from eventlog.codec import EVENT_TYPES
from eventlog.events import ApprovalRequested, Event, NameBound, TriggerReceived
from eventlog.references import trigger_named
from eventlog.store import PAGE, Log, StoredEvent, recorded
from projections.folds import fold_page, reach
from projections.replay import scratch_tables
from projections.snapshot import Snapshot
from projections.tables import LIVE


@contextmanager
def ticket_past(connection: sa.Connection, id: str, position: int) -> Iterator[Snapshot | None]:
    """A state that is good only for showing this Ticket, or None if that takes a replay of the whole log.

    The live projections must be current.
    """
    id = id.strip().upper()
    rows = _rows_for(Log(connection), id, position) if re.fullmatch("T-[0-9]+", id) else []
    with scratch_tables(connection) as tables:
        state = Snapshot(connection, tables, through=position)
        state.keeps_all = False
        for page in batches(rows, PAGE):
            fold_page(state, page)
        yield None if _depends_on_others(state, id) else state


def _rows_for(log: Log, ticket: str, through: int) -> list[StoredEvent]:
    def about(subjects: Iterable[str], kinds: Iterable[type[Event]]) -> list[StoredEvent]:
        unwanted = EVENT_TYPES.keys() - {kind.type for kind in kinds}
        return [row for row in log.rows_about(set(subjects)) if row[0] <= through and row[1] not in unwanted]

    own = about([ticket], reach.OF_THE_TICKET)
    messages = about(filter(None, (trigger_named(recorded(row).event) for row in own)), reach.OF_ITS_MESSAGES)
    has_asked = any(row[1] == ApprovalRequested.type for row in own)
    shared = _shared_rows(log, reach.SHARED if has_asked else reach.OF_ANY_TICKET, through)
    # A binding dates from the message that made it.
    binding = about((row[6] for row in shared if row[1] == NameBound.type), [TriggerReceived])
    return sorted({row[0]: row for row in (*own, *messages, *shared, *binding)}.values())


def _shared_rows(log: Log, kinds: reach.Kinds, through: int) -> list[StoredEvent]:
    c = LIVE.shared_events.c
    query = sa.select(c.position).where(c.type.in_([kind.type for kind in kinds]), c.position <= through)
    return log.rows_at(log.connection.scalars(query).all())


def _depends_on_others(state: Snapshot, id: str) -> bool:
    """Two rare cases, in which events of other Tickets and messages decide what this one shows."""
    if (ticket := state.tickets.get(id)) is None:
        return False
    # A request that was queued again may since have been given to another Ticket.
    if state.triggers[ticket.trigger].waiting:
        return True
    # A recall that came before its message is forgotten after enough others, so this approval may count after all.
    return bool(ticket.held_work) and any(state.triggers[grant.trigger].recalled for grant in ticket.grants)
