"""The consequences of redacting messages. Nothing may keep acting on text that has been erased."""

from collections.abc import Collection, Generator, Iterable
from typing import Final, NamedTuple

from eventlog import events
from mandated.engine.intake.decisions import decide, through_gate
from mandated.engine.intake.stops import decide_stops
from mandated.engine.state import Events, Person, State, actor_for
from mandated.engine.work.routing import assign
from mandated.engine.work.tickets import blocked_by_host, cancel_turn
from projections.records import Trigger

_REQUEST_GONE: Final = "The request was redacted. The Ticket waits for a new message, a retry or a stop."


class Consequences(NamedTuple):
    interrupted: list[str]
    held: list[str]


def redact(
    state: State, keys: Collection[str], texts: Iterable[int], readers: Iterable[str], person: Person
) -> Generator[events.Event, None, Consequences]:
    """`readers` are the Tickets that could have read the messages. The caller erases the texts."""
    triggers = [state.triggers[key] for key in keys]
    # A stop needs no text, and must not be lost with it.
    if any(trigger.stop and trigger.waiting for trigger in triggers):
        yield from decide_stops(state)
    yield events.TextsRedacted(triggers=tuple(keys), texts=tuple(sorted(texts)), by=actor_for(state, person))
    tickets = [state.tickets[id] for id in readers]
    # A running process has the words in its memory, and would write them to its transcript and its Reports.
    running = [ticket for ticket in tickets if ticket.turn]
    for ticket in running:
        yield from cancel_turn(ticket, redeliver=ticket.live)
        if ticket.live:
            yield assign(state, ticket, "recovered")
            yield events.InputAdded(ticket=ticket.id, kind="recovery")
    for trigger in triggers:
        yield from _withdraw(state, trigger)
    held = [ticket for ticket in tickets if ticket.turn_due and ticket.mandate.trigger in keys and not ticket.hold]
    for ticket in held:
        yield blocked_by_host(state, ticket, _REQUEST_GONE)
    return Consequences([ticket.id for ticket in running], [ticket.id for ticket in held])


def _withdraw(state: State, trigger: Trigger) -> Events:
    if trigger.waiting:
        yield decide(state, through_gate(state, trigger), "ignore", "withdrawn")
    if trigger.unscreened:
        yield events.TriggerScreened(trigger=trigger.key)
    for ticket, input in list(trigger.inputs.items()):
        if state.inputs[input].due:
            yield events.InputReleased(ticket=ticket, input=input, trigger=trigger.key)
