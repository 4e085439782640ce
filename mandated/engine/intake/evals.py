"""Judges the waiting Triggers in order of arrival, as far as that is possible without a model."""

from collections.abc import Callable, Generator, Iterable

from eventlog.events import Event, TriggerScreened
from eventlog.vocabulary import DecisionOutcome, DecisionReason
from mandated.assessment.builtin import matching_rules
from mandated.engine.authority.senders import bind_name
from mandated.engine.intake.decisions import Candidate, decide, decide_pass, settled_by_host, through_gate
from mandated.engine.intake.lanes import NextEval, lane_of, next_eval
from mandated.engine.intake.stops import decide_stop_message
from mandated.engine.state import Events, State, current_policy
from mandated.engine.work.replies import respond
from mandated.engine.work.visibility import text_of
from projections.records import Trigger


def judge(state: State, waiting: Iterable[Trigger]) -> Generator[Event, None, dict[str, NextEval]]:
    """Returns the lanes whose next candidate needs the model."""
    for_model: dict[str, NextEval] = {}
    if state.global_state.paused:
        return for_model
    for trigger in waiting:
        if for_model and lane_of(state, trigger) in for_model:
            continue
        if trigger.waiting:
            if candidate := (yield from next_candidate(state, trigger)):
                for_model[lane_of(state, trigger)] = next_eval(state, candidate)
        elif trigger.unscreened and state.installation.has_model:
            for_model[lane_of(state, trigger)] = next_eval(state, through_gate(state, trigger))
        elif trigger.unscreened:
            yield TriggerScreened(trigger=trigger.key)
    return for_model


def judge_history(state: State, waiting: Iterable[Trigger]) -> Generator[Event, None, list[Candidate]]:
    """Judge each backfilled Trigger on its own. Returns those that need the model."""
    for_model = []
    for trigger in waiting:
        if trigger.stop:
            yield from decide_stop_message(state, trigger)
        elif candidate := (yield from next_candidate(state, trigger)):
            for_model.append(candidate)
    return for_model


def next_candidate(state: State, trigger: Trigger) -> Generator[Event, None, Candidate | None]:
    """Decide the Trigger, or return it as a candidate if that takes a model."""
    if trigger.sender_id:
        yield from bind_name(state, current_policy(state), trigger)
    candidate = through_gate(state, trigger)
    if reason := settled_by_host(candidate):
        yield decide(state, candidate, "ignore", reason)
        if candidate.before_stop and (cause := _unseen_cause(state, candidate)):
            yield respond(state, None, trigger, "attention", f"{cause}, so it starts nothing. Ask again to go on.")
    elif state.installation.has_model:
        return candidate
    else:
        yield from _route_built_in(state, candidate)
    return None


def _unseen_cause(state: State, candidate: Candidate) -> str | None:
    """Why a stop withdrew a request, if its sender cannot see that on the Thread."""
    trigger, cutoff = candidate.trigger, state.thread(candidate.trigger.thread).cutoff
    # A message without a mention asks for something only where a Ticket can still take it.
    asks = trigger.addressed is not None or not candidate.inputs.newest_stopped
    if cutoff is None or not asks or candidate.gate.strength != "explicit" or trigger.recalled:
        return None
    if cutoff.by_command:
        return "This was written before an operator stopped the work here, or at about the same time"
    return "This has the same time as a stop and may have been written before it" if cutoff.ties_with(trigger) else None


def _route_built_in(state: State, candidate: Candidate) -> Events:
    trigger = candidate.trigger
    failure, matched = built_in_route(
        candidate, lambda: text_of(state, trigger), lambda: _on_live_ticket(state, trigger)
    )
    if failure:
        yield decide(state, candidate, *failure)
    else:
        yield from decide_pass(state, candidate, matched)


def built_in_route(
    candidate: Candidate, text: Callable[[], str], on_live_ticket: Callable[[], bool]
) -> tuple[tuple[DecisionOutcome, DecisionReason] | None, tuple[str, ...]]:
    """The outcome and reason if the candidate fails. Otherwise None, and the rules that it matched."""
    trigger = candidate.trigger
    if candidate.gate.strength == "explicit":
        return None if trigger.addressed or trigger.handed_back_by else ("ignore", "no_request"), ()
    if trigger.sender_kind == "bot" and on_live_ticket():
        return ("ignore", "no_request"), ()
    if matched := matching_rules(policy := candidate.flat_policy, text(), trigger.labels):
        return None, matched
    return ("unavailable", "no_model") if policy.needs_model else ("ignore", "no_rule_matched"), ()


def _on_live_ticket(state: State, trigger: Trigger) -> bool:
    thread = state.thread(trigger.thread)
    return not trigger.backfilled and any(state.tickets[id].owns_thread(thread.key) for id in thread.subscribers)
