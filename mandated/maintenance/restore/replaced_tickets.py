"""Tickets of the replaced log whose events cannot be copied, because the backup lacks them or they are damaged."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final

from eventlog import events
from eventlog.vocabulary import TicketOutcome
from mandated.engine.state import Events, Person, actor_for
from mandated.engine.work.tickets import blocked_by_host, cancel_turn, end_ticket, stop_ticket
from mandated.maintenance.restore.left_work import left_work
from mandated.maintenance.restore.on_disk import ticket_of
from mandated.maintenance.restore.replaced_log import ReplacedLog
from mandated.service.transaction import Transaction
from projections.records import Ticket

_WORK_CONTINUED: Final = (
    "Work on this Ticket continued after the restored backup was made. It waits for a new message, a retry or a stop."
)
_MAY_BE_DONE: Final = "This work may have been done after the backup was made. Check, then retry or stop it."


@dataclass
class OldTicket:
    """How far a Ticket got in the replaced log."""

    id: str
    request: str | None = None
    outcome: TicketOutcome | None = None
    turns: int = 0
    """The number of the last turn that ended."""
    pull_request: str | None = None
    url: str | None = None
    owned: set[str] = field(default_factory=set)
    served: set[str] = field(default_factory=set)
    """The messages that were given to a turn which then finished."""
    is_summary: bool = False
    """An earlier restore left it behind, so a `ticket.left_behind` event is all that is known of it."""
    work: events.LeftWork | None = None
    """Only for a summary."""
    stop: events.LeftStop | None = None
    has_story: bool = False
    """The replaced log has events of it after the backup, and is not damaged."""
    _threads: set[str] = field(default_factory=set)
    _inputs: dict[int, str] = field(default_factory=dict)
    _in_turn: list[str] | None = None

    def apply(self, position: int, event: events.Event, last_message: str | None = None) -> None:
        match event:
            case events.MandateIssued():
                self.request = event.mandate.trigger
            case events.InputAdded(trigger=str(key)):
                self._inputs[position] = key
                self.owned.update([key] * event.owned)
            case events.InputReleased():
                self.owned.discard(event.trigger)
            case events.SubscriptionAdded() if event.role != "followed":
                self._threads.add(event.thread)
            case events.SubscriptionRemoved():
                self._threads.discard(event.thread)
            case events.TurnStarted():
                self._in_turn = [self._inputs[id] for id in event.inputs if id in self._inputs]
            case events.TurnEnded():
                if not event.redeliver:
                    # If the turn's start is damaged, it may have been given any of the messages.
                    self._mark_served(self._inputs.values() if self._in_turn is None else self._in_turn)
                self.turns, self._in_turn = event.turn, None
            case events.TicketEnded():
                self.outcome = event.outcome
                self._mark_served(self._in_turn or ())
                if event.outcome == "stopped":
                    self.stop = events.LeftStop(
                        threads=tuple(sorted(self._threads)),
                        trigger=event.trigger,
                        source_time=event.source_time,
                        after=last_message,
                    )
            case events.MandateWithdrawn():
                self.outcome = "stopped"
            case events.TicketResumed():
                self.outcome = None
            case events.PullRequestPublished():
                self.pull_request, self.url = event.thread, event.url

    def _mark_served(self, keys: Iterable[str]) -> None:
        self.served.update(keys, filter(None, [self.request]))


def old_tickets(state: Transaction, old: ReplacedLog) -> list[OldTicket]:
    """Every Ticket that the replaced log mentions after the backup. Call it before anything is appended."""
    found: dict[str, OldTicket] = {}
    earlier: list[OldTicket] = []

    def ticket_for(id: str) -> OldTicket:
        if id not in found:
            found[id] = OldTicket(id)
            for position, _, event in state.log.about(id):
                if position <= old.shared:
                    found[id].apply(position, event)
        return found[id]

    last_message = None
    for position, _, event in old.since:
        if isinstance(event, events.TriggerReceived):
            last_message = event.trigger
        elif id := ticket_of(event):
            ticket_for(id).apply(position, event, last_message)
            found[id].has_story = old.damaged_at is None
        elif isinstance(event, events.DecisionMade):
            # A Decision names the request too, in case the Ticket's own events are damaged.
            for ticket in map(ticket_for, event.tickets):
                if event.outcome == "accept":
                    ticket.request = event.trigger
        elif isinstance(event, events.TicketLeftBehind):
            summary = (event.outcome, event.turns, event.pull_request, event.url, set(event.owned), set(event.served))
            earlier.append(
                OldTicket(event.was, event.trigger, *summary, is_summary=True, work=event.work, stop=event.stop)
            )
    for id in old.pending_stops & found.keys():
        found[id].outcome = found[id].outcome or "stopped"
    return [*earlier, *found.values()]


def same_ticket(state: Transaction, old: OldTicket) -> Ticket | None:
    """The same Ticket in the restored log. Ids are reused after a restore, so it is found by its request."""
    request = state.triggers.get(old.request) if old.request else None
    decision = state.decisions[request.decision] if request and request.decision else None
    return state.tickets[decision.tickets[0]] if decision and decision.outcome == "accept" else None


def left_behind(state: Transaction, replaced: ReplacedLog, old: OldTicket) -> events.TicketLeftBehind | None:
    """The event that sums up the Ticket, or None if even its request is lost."""
    if not (old.request and state.triggers.get(old.request)):
        return None
    return events.TicketLeftBehind(
        trigger=old.request,
        was=old.id,
        outcome=old.outcome,
        turns=old.turns,
        pull_request=old.pull_request,
        url=old.url,
        owned=tuple(sorted(filter(state.triggers.get, old.owned))),
        served=tuple(sorted(old.served)),
        work=old.work or left_work(state, replaced.since.of_ticket(old.id) if old.has_story else []),
        stop=old.stop,
    )


def catch_up(state: Transaction, ticket: Ticket, old: OldTicket, person: Person) -> Events:
    """End the Ticket if it had ended, and put it on hold if it would repeat work."""
    if old.outcome == "stopped":
        if ticket.outcome != "stopped":
            why = person.because("It had been stopped in the log that a restore replaced.")
            yield from stop_ticket(state, ticket, by=actor_for(state, why))
        return
    if not ticket.live:
        return
    if old.pull_request and old.pull_request != ticket.last_pull_request:
        yield events.PullRequestPublished(ticket=ticket.id, thread=old.pull_request, url=old.url)
        yield events.SubscriptionAdded(ticket=ticket.id, thread=old.pull_request, role="pull_request")
    continued = old.turns > ticket.usage.turns - ticket.running
    # An earlier restore left its request to a person, perhaps because a lost log had already served it.
    in_doubt = old.is_summary and (ticket.turn_due or ticket.running)
    if not (old.outcome or continued or in_doubt):
        return
    yield from cancel_turn(ticket, redeliver=True)
    for input in state.due_inputs(ticket):
        if input.trigger and input.trigger in old.served:
            yield events.InputReleased(ticket=ticket.id, input=input.id, trigger=input.trigger)
    if old.outcome:
        yield from end_ticket(state, ticket, old.outcome)
    else:
        yield blocked_by_host(state, ticket, _WORK_CONTINUED if continued else _MAY_BE_DONE)


def hold_unfinished_work(state: Transaction) -> Events:
    """Without the old log, nobody knows whether a turn that was running or due has been done since."""
    for ticket in state.live_tickets():
        waits_for_a_limit = ticket.spending_hold and (ticket.fresh or ticket.due_inputs)
        if ticket.running or ticket.turn_due or waits_for_a_limit:
            yield from cancel_turn(ticket, redeliver=True)
            # A message that is due would lift the hold, so it waits for a person as well.
            for input in state.due_inputs(ticket):
                if input.owned and input.trigger:
                    yield events.InputReleased(ticket=ticket.id, input=input.id, trigger=input.trigger)
                    if not state.triggers[input.trigger].owners:
                        yield events.TriggerRequeued(trigger=input.trigger)
            yield blocked_by_host(state, ticket, _MAY_BE_DONE)
