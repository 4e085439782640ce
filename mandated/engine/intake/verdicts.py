"""`approve` and `reject` messages. They are settled as they arrive, with no Eval, and never start work."""

from collections.abc import Sequence
from typing import Final

from eventlog import events
from eventlog.arrivals import Arrival
from eventlog.policy import Policy
from eventlog.vocabulary import VerdictFault
from mandated.engine.authority.approvers import fault_of, is_in_by, missing, rules_at, rules_for_sender
from mandated.engine.authority.places import place_of, policy_name
from mandated.engine.authority.senders import is_listed
from mandated.engine.intake.restore_gap import in_gap
from mandated.engine.intake.stops import decide_stops
from mandated.engine.intake.verdict_faults import FAULTS
from mandated.engine.intake.verdict_message import read_verdict
from mandated.engine.state import Events, Projected, State, current_policy
from mandated.engine.work.approvals import release, shown_id, who_can_approve
from mandated.engine.work.replies import respond
from projections.records import HeldWork, Thread, Ticket, Trigger

_WORTH_ANOTHER_TRY: Final = ("restored", "too_short", "other_commit", "ambiguous", "unclear", "no_reason")
_REJECTED: Final = "An approver rejected commit {}, so it is not pushed. Act on the reason, then report `ready` again."


def verdict_in(state: State, arrival: Arrival, thread: Thread | None) -> events.Verdict | None:
    """Where there is no such thing as an approval, these words are an ordinary message."""
    if arrival.sender_kind == "ci" or arrival.opening or arrival.notice:
        return None
    tickets = _live_owners(state, thread) if thread and thread.subscribers else ()
    if not (current_policy(state).has_approvals or (tickets and any(ticket.ever_held for ticket in tickets))):
        return None
    return read_verdict(arrival.text, plain=arrival.plain, expected=any(ticket.held_work for ticket in tickets))


def take_verdict(state: State, message: Trigger) -> Events:
    if message.backfilled:
        yield events.ApprovalIgnored(trigger=message.key, reason="backfilled")
        return
    if any(ticket.held_work for ticket in _live_owners(state, state.thread(message.thread))):
        # A stop that arrived earlier has withdrawn the commit.
        yield from decide_stops(state)
    policy, tickets = current_policy(state), _meant(state, message)
    if not tickets:
        yield from _ignore(state, policy, None, message, "other_thread")
    several = len({ticket.held_work.commit for ticket in tickets if ticket.held_work}) > 1
    for ticket in tickets:
        fault = fault_of(state, policy, ticket, message) or ("ambiguous" if several else None)
        if fault := "restored" if in_gap(state, message) else fault:
            yield from _ignore(state, policy, ticket, message, fault)
        elif ticket.held_work:
            yield from _count(state, policy, ticket, ticket.held_work, message)


def is_approver(state: Projected, policy: Policy, message: Trigger) -> bool:
    """Whether the sender is in the `by` of any rule that applies on the Thread, or to its Tickets."""
    places = [policy_name(state, place_of(state, message))]
    for ticket in _live_owners(state, state.thread(message.thread)):
        places += ticket.held_work.places if ticket.held_work else ()
    return any(is_in_by(state, policy, rule, message) for rule in rules_at(policy, places).values())


def _live_owners(state: Projected, thread: Thread) -> list[Ticket]:
    return [ticket for id in thread.subscribers if (ticket := state.tickets[id]).owns_thread(thread.key)]


def _meant(state: State, message: Trigger) -> Sequence[Ticket]:
    """The Thread's Tickets whose held commit it names, or else the one that it is most likely for."""
    thread, digits = state.thread(message.thread), message.verdict.commit if message.verdict else ""
    holding = [ticket for ticket in _live_owners(state, thread) if ticket.held_work]
    named = [ticket for ticket in holding if ticket.held_work and ticket.held_work.commit.startswith(digits)]
    return named or holding[-1:] or [state.tickets[id] for id in thread.owners[-1:]]


def _count(state: State, policy: Policy, ticket: Ticket, held: HeldWork, message: Trigger) -> Events:
    approves = message.verdict is not None and message.verdict.word == "approve"
    yield (events.ApprovalGiven if approves else events.ApprovalRejected)(
        ticket=ticket.id,
        trigger=message.key,
        commit=held.commit,
        rules=rules_for_sender(state, policy, held, message),
        sender=message.sender or "",
        sender_id=message.sender_id,
        policy=state.global_state.policy or "",
    )
    short = shown_id(ticket, held.commit)
    if not approves:
        # Not owned, so the sender has not directed the Ticket and can still approve its next commit.
        note, listed = state.keep(_REJECTED.format(short)), is_listed(state, policy, message)
        yield events.InputAdded(
            ticket=ticket.id, kind="message", trigger=message.key, text=note, listed=listed, lifts_hold=listed
        )
    elif lacking := missing(state, policy, ticket, held.places, held.needs):
        words = f"Your approval of {short} counts. {ticket.id} waits for more:"
        yield respond(
            state, ticket, message, "acknowledgement", words, who_can_approve(ticket, lacking, message.source)
        )
    else:
        yield from release(state, ticket, held)


def _ignore(state: State, policy: Policy, ticket: Ticket | None, message: Trigger, fault: VerdictFault) -> Events:
    yield events.ApprovalIgnored(trigger=message.key, reason=fault, tickets=(ticket.id,) if ticket else ())
    held, word = ticket.held_work if ticket else None, message.verdict.word if message.verdict else ""
    if fault == "recalled" or (fault == "restored" and not held):
        return
    if is_listed(state, policy, message) or is_approver(state, policy, message):
        parts = [f"This `{word}` does not count: {FAULTS[fault]}."]
        if ticket and held and fault in _WORTH_ANOTHER_TRY:
            line = f"{word} {held.commit if fault == 'ambiguous' else shown_id(ticket, held.commit)}"
            parts.append(
                f"For the commit that {ticket.id} holds, write `{line}`{' and a reason' * (word == 'reject')}."
            )
        elif ticket and held and (lacking := missing(state, policy, ticket, held.places, held.needs)):
            parts.append(who_can_approve(ticket, lacking, message.source))
        yield respond(state, ticket if ticket and ticket.live else None, message, "attention", *parts)
