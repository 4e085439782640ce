"""Checks each recorded approval again, by the state of the log at its time."""

from eventlog import events
from eventlog.policy import Policy
from mandated.engine.authority.approvers import fault_of, rules_for_sender
from mandated.engine.intake.verdict_faults import FAULTS
from mandated.engine.state import Projected, Readable


def verdict_problem(
    state: Projected, policy: Policy, event: events.ApprovalGiven | events.ApprovalRejected
) -> str | None:
    ticket, message = state.tickets[event.ticket], state.triggers[event.trigger]
    word = "approve" if isinstance(event, events.ApprovalGiven) else "reject"
    what = f"the `{word}` of {event.commit[:12]} for {ticket.id}"
    if event.policy != state.global_state.policy:
        return f"{what} names the policy {event.policy}, but {state.global_state.policy} was in force"
    if message.verdict is None or message.verdict.word != word:
        return f"{what} rests on {message.key}, which does not say that"
    if (fault := fault_of(state, policy, ticket, message)) or (held := ticket.held_work) is None:
        return f"{what} does not count: {FAULTS[fault or 'nothing_held']}"
    if message.position < held.position:
        return f"{what} rests on a message that arrived before the commit was held"
    expected = held.commit, rules_for_sender(state, policy, held, message), message.sender, message.sender_id
    if (event.commit, event.rules, event.sender, event.sender_id) != expected:
        return f"{what} records another commit, other rules or another sender than follow from the log"
    return None


def push_problem(state: Readable, event: events.PushStarted | events.CommitsPushed) -> str | None:
    ticket, tip = state.tickets[event.ticket], state.commits.get(event.commits[-1]) if event.commits else None
    # A push whose end was logged late was checked when it began.
    if ticket.held_work and not ticket.publishing and not (tip and tip.started):
        return f"commits of {ticket.id} were pushed while it waited for approval"
    return None
