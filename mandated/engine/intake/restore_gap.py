"""Messages that may already have been handled in a part of the log that a restore could not read."""

from eventlog.events import DecisionMade
from mandated.engine.intake.decisions import decide, through_gate
from mandated.engine.state import State
from mandated.engine.work.visibility import may_read
from projections.records import Trigger


def in_gap(state: State, trigger: Trigger) -> bool:
    """A message without a time of its own counts as old if it arrives before the restored service is resumed."""
    if (gap := state.global_state.gap) is None:
        return False
    return gap.since <= trigger.sent_at <= gap.until if trigger.dated else state.global_state.gap_open


def hold(state: State, trigger: Trigger) -> DecisionMade:
    """Leave the message for a person to decide. Ignore it if it could neither start work nor reach a Ticket."""
    candidate, threads = through_gate(state, trigger), map(state.thread, (trigger.thread, *trigger.also))
    tickets = (state.tickets[id] for thread in threads for id in (*thread.subscribers, *thread.owners))
    if trigger.recalled or candidate.before_stop:
        return decide(state, candidate, "ignore", "withdrawn")
    if not (candidate.gate.strength or any(may_read(state, ticket, trigger) for ticket in tickets)):
        return decide(state, candidate, "ignore", "not_admitted")
    return decide(state, candidate, "unavailable", "restored")
