"""Stop messages. They need no model and go ahead of everything."""

from collections.abc import Sequence
from typing import Final

from eventlog.arrivals import source_of
from eventlog.events import TicketResumed, TriggerRequeued
from eventlog.instants import Instant
from eventlog.places import forge_teams
from mandated.engine.authority.places import own_places, place_of_thread
from mandated.engine.authority.senders import bind_name
from mandated.engine.intake.decisions import Candidate, decide, through_gate
from mandated.engine.state import Events, State, current_policy
from mandated.engine.work.replies import respond
from mandated.engine.work.routing import release
from mandated.engine.work.tickets import stop_ticket
from projections.records import Cutoff, Thread, Trigger

_TICKETS_SEARCHED: Final = 200
_TICKETS_NAMED: Final = 5


def decide_stops(state: State) -> Events:
    withdrawn_through: dict[str, int] = {}
    for trigger in state.waiting_stops():
        yield from decide_stop_message(state, trigger, withdrawn_through)


def decide_stop_message(state: State, message: Trigger, withdrawn_through: dict[str, int] | None = None) -> Events:
    """`withdrawn_through` says, by Thread, how far this pass has withdrawn waiting requests. None in a backfill."""
    yield from bind_name(state, current_policy(state), message)
    candidate = through_gate(state, message)
    if message.recalled or candidate.gate.strength is None:
        yield decide(state, candidate, "ignore", "withdrawn" if message.recalled else "not_admitted")
        return
    withdrew = False
    if withdrawn_through is not None and candidate.gate.strength == "explicit" and not message.stop_tickets:
        thread = state.thread(message.thread)
        for earlier in state.queued(thread, after=withdrawn_through.get(thread.key, 0), before=message.position):
            if earlier.waiting and (request := through_gate(state, earlier)).gate.strength:
                withdrew = True
                yield decide(state, request, "ignore", "withdrawn")
        withdrawn_through[thread.key] = message.position
    yield from decide_stop(state, candidate, message.stop_tickets, withdrew=withdrew)


def decide_stop(state: State, candidate: Candidate, named: Sequence[str], *, withdrew: bool = False) -> Events:
    """For a stop message, and for a message that a model read as one. `withdrew`: it took back a waiting request."""
    message = candidate.trigger
    if candidate.gate.strength != "explicit":
        yield decide(state, candidate, "ignore", "stop_not_explicit")
        return
    thread = state.thread(message.thread)
    here = [] if message.backfilled else [state.tickets[id] for id in thread.subscribers]
    targets = [ticket for ticket in here if ticket.owns_thread(thread.key) and (not named or ticket.id in named)]
    if not targets:
        yield decide(state, candidate, "ignore", "nothing_to_stop")
        if candidate.inputs.listed and not withdrew and (running := _probably_meant(state, message, named)):
            words = (
                f'Nothing was stopped here. Still running: {", ".join(running)}. Write "stop" where it was accepted.'
            )
            yield respond(state, None, message, "attention", words)
        return
    yield decide(state, candidate, "stop", tickets=tuple(ticket.id for ticket in targets))
    # Stop all before releasing messages, or one could be routed to a Ticket that is about to stop.
    for ticket in targets:
        yield from stop_ticket(state, ticket, message)
    for ticket in targets:
        owned = state.owned_inputs(ticket)
        later = [each for each in owned if each.trigger and state.triggers[each.trigger].position > message.position]
        yield from release(state, ticket, later)


def requeue_refused_stops(state: State, source: str, team: str, accounts: Sequence[str], since: Instant) -> Events:
    """These accounts joined the team at some time after `since`, so their stops may have been refused wrongly."""
    for stop in state.refused_stops(source, accounts, since):
        decision, thread = state.decisions[stop.decision or 0], state.thread(stop.thread)
        if stop.recalled or team not in forge_teams(state.policy(decision.policy), source):
            continue
        # It must not end work that was asked for after it.
        requests = _requests_on(state, thread)
        is_outdated = any(each.position > stop.position and not Cutoff.of(stop).covers(each) for each in requests)
        if not is_outdated and through_gate(state, stop).gate.strength == "explicit":
            yield TriggerRequeued(trigger=stop.key, team=team)


def _requests_on(state: State, thread: Thread) -> list[Trigger]:
    """The messages that started the Thread's live Tickets, and the one that last resumed a Ticket there."""
    keys = [state.tickets[id].mandate.trigger for id in thread.subscribers if id in thread.owners]
    if keys and thread.last_ticket and isinstance(last := state.event(thread.last_ticket), TicketResumed):
        keys.append(last.trigger)
    return [state.triggers[key] for key in keys]


def _probably_meant(state: State, message: Trigger, named: Sequence[str]) -> list[str]:
    """In a chat it is easy to write "stop" outside the Ticket's Thread, and believe that the work has stopped."""
    if not message.plain or message.backfilled:
        return []
    place = place_of_thread(state.installation, state.thread(message.thread))
    return [
        ticket.id
        for ticket in state.live_tickets(latest=_TICKETS_SEARCHED)
        if ticket.id in named
        or (ticket.mandate.source == source_of(message.key) and ticket.mandate.sender == message.sender)
        or place in own_places(state, ticket)
    ][-_TICKETS_NAMED:]
