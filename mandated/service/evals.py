"""Passes the waiting Triggers to the Engine, in batches and in order of arrival.

A lane is the waiting Triggers of one Thread. It is parked while its next one needs the model.
"""

from collections.abc import Callable
from itertools import chain
from operator import attrgetter
from typing import Final, NamedTuple

from mandated.engine.authority.senders import is_listed
from mandated.engine.intake.evals import judge
from mandated.engine.intake.lanes import NextEval, queued_in
from mandated.service.transaction import Transaction
from projections.folds.counts import expect_judging
from projections.queries import backlog
from projections.records import Trigger, binding_keys

_BATCH: Final = 2_000
_LANE_BATCH: Final = 100


class _Sweep(NamedTuple):
    """Every Trigger up to `position` has been judged, or is in a lane that is parked or was just released."""

    policy_position: int = 0
    releases: int = 0
    position: int = 0


class Judged(NamedTuple):
    sweep: _Sweep
    for_model: dict[str, NextEval]
    joined: set[str]
    """Parked lanes with a new message from a listed person, which may raise their priority."""
    revisited: set[str]
    """Released lanes that have been judged to their end, or parked again."""
    more: bool
    size: int = 0


class Evals:
    """Reads each Trigger from the queue once, however long it then waits for the model."""

    def __init__(self, is_held: Callable[[Transaction], bool]) -> None:
        self.is_held = is_held
        self.for_model: dict[str, NextEval] = {}
        """The parked lanes."""
        self._released: set[str] = set()
        self._sweep = _Sweep()

    def release(self, lane: str) -> None:
        self.for_model.pop(lane, None)
        self._released.add(lane)

    def committed(self, batch: Judged) -> bool:
        """Take note of a batch once it is in the log. Returns whether there is more."""
        if batch.sweep.policy_position != self._sweep.policy_position:
            self.for_model.clear()
        self._sweep = batch.sweep
        self._released -= batch.revisited
        self.for_model |= batch.for_model
        for lane in batch.joined:
            self.release(lane)
        return batch.more or bool(batch.joined)

    def judge(self, state: Transaction) -> Judged:
        """One batch. Stops must have been decided in the same command."""
        global_state, sweep = state.global_state, self._sweep
        if global_state.paused or self.is_held(state):
            return Judged(sweep, {}, set(), set(), more=False)
        parked = self.for_model if global_state.policy_position == sweep.policy_position else {}
        if (global_state.policy_position, global_state.releases) != sweep[:2]:
            sweep = _Sweep(global_state.policy_position, global_state.releases)
        released = self._released.copy()
        lanes = {lane: queued_in(state, lane, before=sweep.position + 1, limit=_LANE_BATCH) for lane in released}
        long = {lane for lane, queued in lanes.items() if len(queued) == _LANE_BATCH}
        # New Triggers must not overtake the rest of a long lane.
        new = [] if long else backlog.waiting_after(state, sweep.position, _BATCH)
        waiting = [*sorted(chain.from_iterable(lanes.values()), key=attrgetter("position")), *new]
        state.threads.prefetch(trigger.thread for trigger in waiting)
        policy, joined = state.policy(global_state.policy), set[str]()
        if parked:
            joined = {lane for each in new if is_listed(state, policy, each) for lane in _lanes(state, each, parked)}
            waiting = [each for each in waiting if not _lanes(state, each, parked)]
        if policy.rules:
            state.prefetch_texts(trigger.text for trigger in waiting)
        expect_judging(state, waiting)
        state.bindings.expect(binding_keys(waiting))
        found = state.run(judge(state, waiting))
        parked_now = parked.keys() | found.keys() if long else set()
        unfinished = {lane for lane in long if parked_now.isdisjoint(state.thread(lane).names)}
        sweep = sweep._replace(position=new[-1].position) if new else sweep
        more = bool(long) or len(new) == _BATCH or state.global_state.releases != sweep.releases
        return Judged(sweep, found, joined, lanes.keys() - unfinished, more, len(new))


def _lanes(state: Transaction, trigger: Trigger, parked: dict[str, NextEval]) -> list[str]:
    """The parked lanes that hold the Trigger. A Thread that moved may be parked under another of its names."""
    names = (trigger.key,) if trigger.backfilled else state.thread(trigger.thread).names
    return [name for name in names if name in parked]
