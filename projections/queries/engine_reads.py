"""The lists that the Engine reads. Its `State` protocol says what each one is."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Final

import sqlalchemy as sa

from eventlog.batches import batches
from eventlog.instants import Instant
from eventlog.store import PAGE
from projections.records import Input, Senders, Thread, Ticket, Trigger
from projections.snapshot import Snapshot
from projections.tables import LIVE

_NO_LIMIT: Final = 2**62
_trigger, _input, _ticket = LIVE.triggers.c, LIVE.inputs.c, LIVE.tickets.c
_on_thread = sa.and_(
    _trigger.thread.in_(sa.bindparam("names", expanding=True)),
    _trigger.position < sa.bindparam("before"),
    _trigger.backfilled == sa.false(),
)

_STOPS: Final = LIVE.triggers.select.where(_trigger.queue == sa.literal_column("'stop'")).order_by(_trigger.position)
_TOO_WEAK: Final = ("not_admitted", "stop_not_explicit")
_JUDGED: Final = LIVE.triggers.select.where(
    _trigger.position > sa.bindparam("after"),
    _trigger.source == sa.bindparam("source"),
    _trigger.sender_id.in_(sa.bindparam("accounts", expanding=True)),
    _trigger.backfilled == sa.false(),
    _trigger.queue.is_(None),
)
_QUEUED: Final = (
    LIVE.triggers.select.where(_on_thread, _trigger.queue.is_not(None), _trigger.position > sa.bindparam("after"))
    .order_by(_trigger.position)
    .limit(sa.bindparam("limit"))
)
_named = sa.or_(_trigger.listed_as.is_(None), _trigger.listed_as.in_(sa.bindparam("senders", expanding=True)))
_readable = sa.or_(_named, _trigger.public.in_(sa.bindparam("open", expanding=True)))
_QUEUED_FROM: Final = _QUEUED.where(_named)
_NEWEST_FIRST: Final = LIVE.triggers.select.where(_on_thread).order_by(_trigger.position.desc())
_LATEST: Final = _NEWEST_FIRST.where(_readable).limit(sa.bindparam("limit"))
_COUNTS: Final = (
    sa.select(sa.func.min(_trigger.key), sa.func.count())
    .where(_on_thread, _readable)
    .group_by(*_trigger["source", "sender_id", "sender"], _trigger.listed_as, _trigger.public)
)
_OPENING: Final = _NEWEST_FIRST.where(_trigger.has_opening == sa.true()).limit(1)
_INPUTS: Final = LIVE.inputs.select.where(_input.ticket == sa.bindparam("ticket")).order_by(_input.id)
_DUE: Final = _INPUTS.where(_input.due == sa.true())
_OWNED: Final = _INPUTS.where(_input.owned == sa.true())
_OVER_BUDGET: Final = LIVE.tickets.select.where(_ticket.phase == "over_budget").order_by(_ticket.number)
_RUNNING: Final = LIVE.tickets.select.where(_ticket.running == sa.true()).order_by(_ticket.number)


def _written_by(thread: Thread, senders: Senders, before: int) -> dict[str, Any]:
    open = [False] * senders.anyone_in_private + [True] * senders.anyone_in_public
    return {"names": thread.names, "before": before, "senders": list(senders.names), "open": open}


class EngineReads(Snapshot):
    def queued(
        self, thread: Thread, *, after: int = 0, before: int | None = None, limit: int | None = None
    ) -> Sequence[Trigger]:
        bounds = {"after": after, "before": before or _NO_LIMIT, "limit": limit or _NO_LIMIT}
        return self.triggers.find(_QUEUED, {"names": thread.names, **bounds})

    def queued_from(self, thread: Thread, names: Collection[str], limit: int) -> Sequence[Trigger]:
        bounds = {"after": 0, "before": _NO_LIMIT, "limit": limit}
        return self.triggers.find(_QUEUED_FROM, {"names": thread.names, "senders": list(names), **bounds})

    def waiting_stops(self) -> Sequence[Trigger]:
        return self.triggers.find(_STOPS) if self.global_state.waiting_stops else ()

    def refused_stops(self, source: str, accounts: Sequence[str], since: Instant) -> Sequence[Trigger]:
        if not accounts:
            return ()
        bounds = {"source": source, "after": self.log.position_at(since)}
        parts = batches(accounts, PAGE)
        found = (each for some in parts for each in self.triggers.find(_JUDGED, bounds | {"accounts": some}))
        stops = (
            each for each in found if each.stop and each.decision and self.decisions[each.decision].reason in _TOO_WEAK
        )
        return sorted(stops, key=lambda stop: stop.position)

    def latest_triggers(self, thread: Thread, senders: Senders, limit: int, before: int) -> Sequence[Trigger]:
        return self.triggers.find(_LATEST, _written_by(thread, senders, before) | {"limit": limit})[::-1]

    def count_by_sender(self, thread: Thread, senders: Senders, before: int) -> Sequence[tuple[Trigger, int]]:
        self.triggers.flush()
        counts = self.connection.execute(_COUNTS, _written_by(thread, senders, before)).all()
        self.triggers.prefetch(key for key, _ in counts)
        return [(self.triggers[key], count) for key, count in counts]

    def latest_opening(self, thread: Thread, before: int) -> Trigger | None:
        if thread.opening is None:
            return None
        if (latest := self.triggers[thread.opening]).position < before:
            return latest
        return next(iter(self.triggers.find(_OPENING, {"names": thread.names, "before": before})), None)

    def inputs_of(self, ticket: Ticket) -> Sequence[Input]:
        return self.inputs.find(_INPUTS, {"ticket": ticket.id})

    def due_inputs(self, ticket: Ticket) -> Sequence[Input]:
        return self.inputs.find(_DUE, {"ticket": ticket.id})

    def owned_inputs(self, ticket: Ticket) -> Sequence[Input]:
        owned = self.inputs.find(_OWNED, {"ticket": ticket.id})
        self.triggers.prefetch(input.trigger for input in owned if input.trigger)
        return owned

    def tickets_over_budget(self) -> Iterable[Ticket]:
        return self.tickets.find(_OVER_BUDGET)

    def running_tickets(self) -> Iterable[Ticket]:
        return self.tickets.find(_RUNNING)
