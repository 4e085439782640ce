"""Routes a Trigger to the Tickets that it concerns. That gives them context, never more authority."""

from eventlog.events import Actor, AssignmentMade, InputAdded, InputReleased, TicketResumed, TriggerRequeued
from eventlog.instants import Instant, after
from eventlog.policy import Policy
from eventlog.vocabulary import AssignmentCause
from mandated.engine.authority.revalidation import revalidate
from mandated.engine.authority.senders import (
    is_listed_for,
    may_direct_ticket,
    may_resume,
    strength_at_gate,
    written_before_stop,
)
from mandated.engine.state import Events, State, current_policy
from mandated.engine.work.agents import executor_for
from mandated.engine.work.visibility import may_read
from projections.records import Input, Ticket, Trigger


def route(state: State, trigger: Trigger) -> Events:
    """Offer it to the live Tickets on its Thread. If none of them owns it, it may resume an ended Ticket."""
    thread = state.thread(trigger.thread)
    subscribers = thread.subscribers
    for name in trigger.also:
        subscribers += state.thread(name).subscribers
    for id in dict.fromkeys(subscribers):
        yield from offer(state, state.tickets[id], trigger)
    if thread.owners and trigger.ownable and not trigger.recalled and not is_owned(state, trigger):
        yield from _resume(state, state.tickets[thread.owners[-1]], trigger)


def offer(state: State, ticket: Ticket, trigger: Trigger) -> Events:
    """Give the message to the Ticket as an Input, if the Ticket may read it."""
    policy = current_policy(state)
    if ticket.id in trigger.inputs or not may_read(state, ticket, trigger):
        return
    if written_before_stop(state, trigger) and _came_after_the_stop(state, ticket, trigger):
        return
    owned = trigger.ownable and ticket.owns_thread(state.thread(trigger.thread).key)
    yield message_input(state, policy, ticket, trigger, owned=owned, screen=owned)


def _came_after_the_stop(state: State, ticket: Ticket, trigger: Trigger) -> bool:
    """Only a Ticket that was on the Thread during the stop, and was not meant by it, still gets the message."""
    thread = state.thread(trigger.thread)
    stops = filter(None, map(ticket.stopped_before.get, thread.names))
    return thread.key not in ticket.threads or any(stop.covers(trigger) for stop in stops)


def message_input(
    state: State, policy: Policy, ticket: Ticket, trigger: Trigger, *, owned: bool, screen: bool = False
) -> InputAdded:
    return InputAdded(
        ticket=ticket.id,
        kind="message",
        trigger=trigger.key,
        owned=owned,
        listed=is_listed_for(state, policy, ticket.mandate, trigger),
        lifts_hold=owned and may_direct_ticket(state, policy, ticket, trigger),
        screen=screen and state.installation.has_model and strength_at_gate(state, policy, trigger) == "explicit",
        not_before=_not_before(state, trigger),
    )


def is_owned(state: State, trigger: Trigger) -> bool:
    return any(state.tickets[id].live for id in trigger.owners)


def release(state: State, ticket: Ticket, inputs: list[Input]) -> Events:
    """Take messages away from a Ticket. Those that it owned are routed again, so that none is lost."""
    owned = [state.triggers[input.trigger] for input in inputs if input.trigger and input.owned]
    for input in inputs:
        if input.trigger:
            yield InputReleased(ticket=ticket.id, input=input.id, trigger=input.trigger)
    for trigger in owned:
        yield from route(state, trigger)
        yield from _requeue_if_unowned(state, trigger)


def hand_back(state: State, ticket: Ticket, trigger: Trigger) -> Events:
    yield InputReleased(ticket=ticket.id, input=trigger.inputs[ticket.id], trigger=trigger.key, handed_back=True)
    yield from _requeue_if_unowned(state, trigger)


def assign(
    state: State, ticket: Ticket, cause: AssignmentCause, *, trigger: Trigger | None = None, by: Actor | None = None
) -> AssignmentMade:
    assignment, not_before = f"A-{state.global_state.assignments + 1}", _not_before(state, trigger) if trigger else None
    executor = executor_for(state, ticket)
    return AssignmentMade(
        ticket=ticket.id, assignment=assignment, cause=cause, not_before=not_before, by=by, executor=executor
    )


def _not_before(state: State, trigger: Trigger) -> Instant | None:
    """A Source can ask for a delay, so that a burst of messages leads to one turn."""
    return after(state.now, trigger.settle) if trigger.settle else None


def _requeue_if_unowned(state: State, trigger: Trigger) -> Events:
    # Several Tickets can own a message and release it at different times. It still makes one Ticket at most.
    acted_on = trigger.decision and state.decisions[trigger.decision].outcome in ("accept", "stop")
    if not (acted_on or is_owned(state, trigger)):
        yield TriggerRequeued(trigger=trigger.key)


def _resume(state: State, ticket: Ticket, trigger: Trigger) -> Events:
    policy = current_policy(state)
    if ticket.live or ticket.outcome == "stopped" or ticket.id in trigger.inputs:
        return
    if not may_resume(state, policy, ticket, trigger) or trigger.text_dropped or written_before_stop(state, trigger):
        return
    revalidation = revalidate(state, ticket, trigger)
    yield revalidation
    if revalidation.failure is None:
        yield TicketResumed(ticket=ticket.id, trigger=trigger.key)
        yield assign(state, ticket, "resumed")
        yield message_input(state, policy, ticket, trigger, owned=True, screen=True)
