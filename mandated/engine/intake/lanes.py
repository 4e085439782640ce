"""The order of judging. A lane is one Thread's waiting Triggers, or a single backfilled message."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from eventlog.places import settings_at
from eventlog.vocabulary import Strength
from mandated.engine.authority.names import names_in
from mandated.engine.intake.decisions import Candidate, is_for_the_model, through_gate
from mandated.engine.state import State
from projections.records import Trigger

LOOK_AHEAD: Final = 2_000


class NextEval(NamedTuple):
    """What a lane needs the model for."""

    strength: Strength
    only_strangers: bool = False
    """No listed person waits in the lane, so other lanes go first."""
    ahead_from: int = 0
    """The position of an `explicit` request that goes ahead of strangers' candidates."""


def lane_of(state: State, trigger: Trigger) -> str:
    return trigger.key if trigger.backfilled else state.thread(trigger.thread).key


def queued_in(
    state: State, lane: str, *, after: int = 0, before: int | None = None, limit: int | None = None
) -> Sequence[Trigger]:
    alone = state.triggers.get(lane)
    if alone and alone.backfilled:
        return [alone] if alone.waiting else []
    queued = state.queued(state.thread(lane), after=after, before=before, limit=limit)
    return [trigger for trigger in queued if not trigger.stop]


def next_eval(state: State, first: Candidate) -> NextEval:
    """`first` is the lane's oldest candidate that needs the model."""
    strength, thread = first.card_strength, state.thread(first.trigger.thread)
    if first.trigger.backfilled or thread.latest == first.trigger.position:
        return NextEval(strength, first.from_stranger)
    if strength == "explicit" and not first.from_stranger:
        return NextEval(strength)
    entries = settings_at(first.policy, first.inputs.policy_place).allow
    allow = names_in(state, first.policy, first.trigger.source, entries, "allow")
    per_call = state.installation.candidates_per_call
    # The query goes by name, so with a low limit it could return only strangers who use a listed person's name.
    named = state.queued_from(thread, allow, LOOK_AHEAD if first.from_stranger else per_call)
    waiting = (through_gate(state, each) for each in named if not each.stop)
    listed = [each for each in waiting if each.inputs.listed and each.gate.strength and is_for_the_model(each)]
    request = next((each.trigger for each in listed if each.gate.strength == "explicit"), None)
    if request and _flood_ahead(state, request, per_call):
        return NextEval("explicit", ahead_from=request.position)
    return NextEval(strength, first.from_stranger and not listed)


def _flood_ahead(state: State, request: Trigger, per_call: int) -> bool:
    ahead = state.queued(state.thread(request.thread), before=request.position, limit=LOOK_AHEAD)
    candidates = (through_gate(state, trigger) for trigger in ahead)
    return len(ahead) == LOOK_AHEAD or sum(c.from_stranger and bool(c.gate.strength) for c in candidates) > per_call
