"""How a Ticket begins and how it ends."""

from datetime import datetime, timedelta
from typing import Final

from eventlog import events
from eventlog.instants import Instant, day_of, instant
from eventlog.vocabulary import TicketOutcome
from mandated.engine.state import Events, State
from mandated.engine.work.budgets import put_on_hold
from mandated.engine.work.replies import respond, tell_requester, withdraw_replies
from mandated.engine.work.routing import assign, offer, release
from projections.records import Ticket, Trigger

_LONGEST_DELAY: Final = timedelta(minutes=5)


def open_ticket(state: State, id: str, mandate: events.Mandate, note: str | None) -> Events:
    """Everything that follows the Decision to accept, in the same transaction."""
    request = state.triggers[mandate.trigger]
    thread = state.thread(request.thread).key
    yield events.MandateIssued(ticket=id, mandate=mandate)
    yield events.TicketOpened(ticket=id, thread=thread, note=state.keep(note) if note else None)
    yield events.SubscriptionAdded(ticket=id, thread=thread, role="accepted", trigger=request.key)
    ticket = state.tickets[id]
    yield assign(state, ticket, "accepted", trigger=request)
    may_stop = mandate.listed and mandate.sender_kind == "person"
    yield tell_requester(ticket, "acknowledgement", f"Accepted as {id}." + ' Reply "stop" to end it.' * may_stop)
    if mandate.strength == "inferred" and state.installation.has_executor:
        limit = state.installation.budgets.inferred_tickets_per_day
        # Strangers' Tickets never use up the allowance of listed people.
        day = day_of(state.now)
        not_counted = 0 if ticket.for_stranger else state.global_state.strangers_tickets.on(day)
        if state.global_state.inferred_tickets.on(day) - not_counted > limit:
            yield from put_on_hold(ticket, "tickets", limit)
    yield from take_later_triggers(state, ticket, request)


def take_later_triggers(state: State, ticket: Ticket, first: Trigger) -> Events:
    """Route the waiting Triggers that came after `first`, as if the Ticket had been on the Thread by then."""
    thread = state.thread(first.thread)
    if thread.latest > first.position:
        for trigger in state.queued(thread, after=first.position):
            if trigger.waiting:
                yield from offer(state, ticket, trigger)


def end_ticket(state: State, ticket: Ticket, outcome: TicketOutcome, notice: Trigger | None = None) -> Events:
    """End it by a Report or a notice. The Mandate stays, and a message may resume it."""
    if notice and ticket.unpublished and not ticket.turn:
        words = (
            f"The pull request of {ticket.id} was {outcome} before its latest work was published. Reply to continue."
        )
        yield tell_requester(ticket, "attention", words)
    if notice:
        yield from cancel_turn(ticket, redeliver=True)
    yield from _withdraw_publishing(ticket)
    yield from _withdraw_resolutions(ticket)
    yield events.TicketEnded(ticket=ticket.id, outcome=outcome, trigger=notice.key if notice else None)
    if ticket.due_inputs:
        yield from release(state, ticket, [input for input in state.due_inputs(ticket) if input.owned])


def stop_ticket(state: State, ticket: Ticket, message: Trigger | None = None, by: events.Actor | None = None) -> Events:
    """End it permanently. For a stop message, the caller then releases the messages that came after it."""
    yield from cancel_turn(ticket, redeliver=False)
    yield from _withdraw_publishing(ticket)
    yield from withdraw_replies(state, ticket.unsent)
    yield from _withdraw_resolutions(ticket)
    trigger, source_time = (message.key, None) if message else (None, _source_time(state, ticket))
    yield events.TicketEnded(ticket=ticket.id, outcome="stopped", trigger=trigger, by=by, source_time=source_time)
    yield events.MandateWithdrawn(ticket=ticket.id)
    words = f"Stopped {ticket.id}. Work that was not published yet is withdrawn."
    if message:
        yield respond(state, ticket, message, "acknowledgement", words)
    else:
        yield tell_requester(ticket, "acknowledgement", words)


def ask_again(state: State, id: str) -> Events:
    """The version that the requester saw is gone. The Ticket ends permanently, so a new request makes a new one."""
    if not (ticket := state.tickets[id]).live:
        return
    yield from _withdraw_publishing(ticket)
    yield from _withdraw_resolutions(ticket)
    yield events.TicketEnded(ticket=id, outcome="stopped")
    yield events.MandateWithdrawn(ticket=id)
    words = (
        f"Stopped {id}. What it was asked to work on may have changed after the request, "
        "and the earlier version cannot be read. Check it as it is now, and ask again."
    )
    yield tell_requester(ticket, "attention", words)


def _source_time(state: State, ticket: Ticket) -> Instant | None:
    """The time by the clock of the Ticket's Source.

    This host's clock is used instead, but only if the Thread's last message shows that the two roughly agree.
    """
    if (last := state.thread(ticket.thread).last_dated) is None:
        return None
    written, logged = map(datetime.fromisoformat, last)
    if logged - written > _LONGEST_DELAY:
        return None
    return instant(datetime.fromisoformat(state.now) + max(written - logged, timedelta()))


def blocked_by_host(state: State, ticket: Ticket, why: str) -> events.ReportFiled:
    """A Report that makes the Ticket wait for a person."""
    return events.ReportFiled(
        ticket=ticket.id, assignment=ticket.assignment, status="blocked", summary=state.keep(why), by_host=True
    )


def cancel_turn(ticket: Ticket, *, redeliver: bool) -> Events:
    """The service ends the process of any turn that the log no longer has as running."""
    if ticket.turn:
        yield events.TurnEnded(ticket=ticket.id, turn=ticket.turn.number, outcome="cancelled", redeliver=redeliver)


def _withdraw_publishing(ticket: Ticket) -> Events:
    if ticket.unpublished:
        yield events.PublishingWithdrawn(ticket=ticket.id)


def _withdraw_resolutions(ticket: Ticket) -> Events:
    for trigger in ticket.unresolved:
        yield events.ResolveEnded(ticket=ticket.id, trigger=trigger, withdrawn=True)
