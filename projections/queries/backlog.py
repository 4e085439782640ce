"""What waits for the service: the Triggers to be judged, and the oldest entry of each of its queues."""

from collections.abc import Iterable
from typing import Final, Literal, NamedTuple

import sqlalchemy as sa

from projections.queries.effect_queue import tried_effects
from projections.records import EffectKind, Trigger
from projections.snapshot import Snapshot
from projections.tables import LIVE

_effect, _trigger, _ticket = LIVE.effects.c, LIVE.triggers.c, LIVE.tickets.c
_OLDEST: Final = LIVE.triggers.select.order_by(_trigger.position).limit(sa.bindparam("limit"))
_LIVE: Final = _OLDEST.where(_trigger.queue.is_not(None), _trigger.position > sa.bindparam("after"))
_is_history = _trigger.unjudged_history == sa.true()
_HISTORY: Final = _OLDEST.where(_is_history)
_TRIGGER: Final = sa.select(sa.func.min(_trigger.position)).where(_trigger.queue.is_not(None))
_EFFECT: Final = (
    LIVE.effects.select.where(
        *(_effect[name] == sa.bindparam(name) for name in ("kind", "source", "executor", "urgent"))
    )
    .order_by(_effect.place)
    .limit(1)
)
_RUNNING: Final = LIVE.tickets.select.where(_ticket.running == sa.true()).order_by(_ticket.number).limit(1)


class Queue(NamedTuple):
    kind: EffectKind | Literal["trigger"]
    subject: str
    """A Source's name, a Ticket's id, or `service`."""


def oldest_waiting(state: Snapshot, sources: Iterable[str], *, has_executor: bool, serving: bool) -> dict[Queue, int]:
    """For each queue, the position of the event that added its oldest entry. Nothing is overdue during a pause.

    It is normal for a turn to wait for a slot, so while `serving` only deferred turns count.
    """
    if state.global_state.paused:
        return {}

    def first(kind: EffectKind, source: str = "", executor: str = "", *, urgent: bool = False) -> None:
        queue = {"kind": kind, "source": source, "executor": executor, "urgent": urgent}
        for effect in state.effects.find(_EFFECT, queue):
            found[Queue(kind, source or effect.ticket or "")] = effect.revision

    found: dict[Queue, int] = {}
    if position := state.connection.scalar(_TRIGGER):
        found[Queue("trigger", "service")] = position
    for name in sources:
        first("reply", name)
        first("resolve", name)
    first("publish")
    if has_executor and serving:
        for effect, _ in tried_effects(state, key_prefix="turn "):
            found[Queue("turn", effect.ticket or "")] = effect.revision
    elif has_executor:
        for name in state.global_state.executors:
            first("turn", executor=name)
            first("turn", executor=name, urgent=True)
        found |= {Queue("turn", ticket.id): ticket.mandate_position for ticket in state.tickets.find(_RUNNING)}
    return found


def waiting_after(state: Snapshot, position: int, limit: int) -> list[Trigger]:
    return state.triggers.find(_LIVE, {"after": position, "limit": limit})


def waiting_history(state: Snapshot, limit: int) -> list[Trigger]:
    return state.triggers.find(_HISTORY, {"limit": limit})


def count_waiting_history(state: Snapshot) -> int:
    state.triggers.flush()
    return state.connection.scalar(sa.select(sa.func.count()).where(_is_history)) or 0
