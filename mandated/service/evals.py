"""Feeding the waiting Triggers to the Engine, in batches and in order of arrival."""

from itertools import chain
from operator import attrgetter
from typing import Final, NamedTuple

import sqlalchemy as sa

from mandated.engine.authority.standing import is_listed
from mandated.engine.intake.evals import judge
from mandated.engine.intake.lanes import NextEval, queued_in
from mandated.service.stops_first import StopsFirstWriter
from mandated.service.transaction import Transaction
from projections.records import Trigger
from projections.tables import LIVE

_BATCH: Final = 2_000
_BATCH_OF_A_LANE: Final = 100

_trigger = LIVE.triggers.c
_QUEUE: Final = (
    LIVE.triggers.select.where(_trigger.queue.is_not(None), _trigger.position > sa.bindparam("after"))
    .order_by(_trigger.position)
    .limit(_BATCH)
)


class _Sweep(NamedTuple):
    """Every Trigger up to `position` has been judged, or waits in a lane that is parked or is to be looked at again."""

    policy_position: int = 0
    releases: int = 0
    position: int = 0


class _Batch(NamedTuple):
    sweep: _Sweep
    for_model: dict[str, NextEval]
    joined: set[str]
    """The parked lanes in which a listed person has written, and which may now have to go sooner."""
    revisited: set[str]
    """The released lanes that need no further look."""
    more: bool


class Evals:
    """The queue is swept once, however long the model keeps a part of it waiting."""

    def __init__(self, writer: StopsFirstWriter) -> None:
        self._writer = writer
        self.for_model: dict[str, NextEval] = {}
        """The parked lanes: their next candidate needs the model."""
        self._again: set[str] = set()
        self._sweep = _Sweep()

    def release(self, lane: str) -> None:
        self.for_model.pop(lane, None)
        self._again.add(lane)

    async def judge(self) -> bool:
        """One batch. Returns whether there is more."""
        batch = await self._writer.submit(self._judge)
        if batch.sweep.policy_position != self._sweep.policy_position:
            self.for_model.clear()
        self._sweep = batch.sweep
        self._again -= batch.revisited
        self.for_model |= batch.for_model
        for lane in batch.joined:
            self.release(lane)
        return batch.more or bool(batch.joined)

    def _judge(self, state: Transaction) -> _Batch:
        global_state, sweep = state.global_state, self._sweep
        if global_state.paused:
            return _Batch(sweep, {}, set(), set(), more=False)
        parked = self.for_model if global_state.policy_position == sweep.policy_position else {}
        if (global_state.policy_position, global_state.releases) != sweep[:2]:
            sweep = _Sweep(global_state.policy_position, global_state.releases)
        lanes = {
            lane: queued_in(state, lane, before=sweep.position + 1, limit=_BATCH_OF_A_LANE) for lane in self._again
        }
        long = {lane for lane, queued in lanes.items() if len(queued) == _BATCH_OF_A_LANE}
        # Nothing new may overtake what a long lane has left.
        new = [] if long else state.triggers.find(_QUEUE, {"after": sweep.position})
        waiting = [*sorted(chain.from_iterable(lanes.values()), key=attrgetter("position")), *new]
        state.threads.prefetch(trigger.thread for trigger in waiting)
        policy, joined = state.policy(global_state.policy), set[str]()
        if parked:
            joined = {lane for each in new if is_listed(state, policy, each) for lane in _lanes(state, each, parked)}
            waiting = [each for each in waiting if not _lanes(state, each, parked)]
        if policy.rules:
            state.prefetch_texts(trigger.text for trigger in waiting)
        found = state.run(judge(state, waiting))
        parked_now = parked.keys() | found.keys() if long else set()
        unfinished = {lane for lane in long if parked_now.isdisjoint(state.thread(lane).names)}
        sweep = sweep._replace(position=new[-1].position) if new else sweep
        return _Batch(sweep, found, joined, lanes.keys() - unfinished, more=bool(long) or len(new) == _BATCH)


def _lanes(state: Transaction, trigger: Trigger, parked: dict[str, NextEval]) -> list[str]:
    """The parked lanes that hold the Trigger. A Thread that moved may be parked under another of its names."""
    names = (trigger.key,) if trigger.backfilled else state.thread(trigger.thread).names
    return [name for name in names if name in parked]
