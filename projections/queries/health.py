"""What `status` and the metrics read. Each query uses an index of open matters, so none grows with the log."""

from collections.abc import Iterable, Iterator
from typing import Any, Final, TypeVar

import sqlalchemy as sa

from eventlog.instants import Instant
from eventlog.schema import cursors
from eventlog.vocabulary import Phase
from projections.records import Decision, EffectKind, Record, Ticket
from projections.snapshot import Snapshot
from projections.tables import LIVE
from projections.working_set import Records

R = TypeVar("R", bound=Record)

_ticket: Final = LIVE.tickets.c
_effect: Final = LIVE.effects.c


def count_tickets(state: Snapshot, phases: Iterable[Phase]) -> dict[Phase, int]:
    query = sa.select(_ticket.phase, sa.func.count()).where(_ticket.phase.in_(phases)).group_by(_ticket.phase)
    return dict(state.connection.execute(query).all())


def count_effects(state: Snapshot) -> dict[EffectKind, int]:
    query = sa.select(_effect.kind, sa.func.count()).group_by(_effect.kind)
    return dict(state.connection.execute(query).all())


def count_waiting_triggers(state: Snapshot) -> int:
    return _count(state, LIVE.triggers.c.queue.is_not(None))


def polled_sources(state: Snapshot) -> dict[str, tuple[Instant | None, str | None]]:
    """For each Source, when it was last read to its end, and the error of the last try."""
    query = sa.select(cursors.c.source, cursors.c.caught_up_at, cursors.c.error)
    return {name: (at, error) for name, at, error in state.connection.execute(query)}


def sources_with_waiting_replies(state: Snapshot) -> Iterator[str]:
    # One seek for each Source, because its replies may have piled up for as long as the log is old.
    following = sa.select(sa.func.min(_effect.source)).where(_effect.kind == "reply")
    name = ""
    while name := state.connection.scalar(following.where(_effect.source > name)):
        yield name


def oldest_waiting_replies(state: Snapshot, source: str, limit: int) -> tuple[int, ...]:
    query = sa.select(_effect.place).where(_effect.kind == "reply", _effect.source == source)
    return tuple(state.connection.scalars(query.order_by(_effect.urgent, _effect.place).limit(limit)))


def unhandled_decisions(state: Snapshot, limit: int) -> tuple[list[Decision], int]:
    return _latest(state, state.decisions, LIVE.decisions.c.unhandled == sa.true(), limit)


def tickets_in_phase(state: Snapshot, phase: Phase, limit: int) -> tuple[list[Ticket], int]:
    return _latest(state, state.tickets, _ticket.phase == phase, limit)


def tickets_needing_attention(state: Snapshot, limit: int) -> tuple[list[Ticket], int]:
    return _latest(state, state.tickets, _ticket.needs_attention == sa.true(), limit)


def _latest(
    state: Snapshot, records: Records[Any, R], where: sa.ColumnElement[bool], limit: int
) -> tuple[list[R], int]:
    """The matches whose trouble is newest, oldest first, and the number of earlier ones."""
    table = records.projection
    order = [table.c[name].desc() for name in ("last_trouble", "number") if name in table.c]
    latest = records.find(table.select.where(where).order_by(*order).limit(limit))
    return latest[::-1], _count(state, where) - limit if len(latest) == limit else 0


def _count(state: Snapshot, where: sa.ColumnElement[bool]) -> int:
    return state.connection.scalar(sa.select(sa.func.count()).where(where)) or 0
