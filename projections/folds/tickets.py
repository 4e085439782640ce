"""A Ticket's start and end, Subscriptions and Inputs."""

from collections.abc import Callable
from typing import Final, TypeVar

from msgspec.structs import replace

from eventlog import events
from eventlog.arrivals import source_of
from eventlog.instants import Instant, after, day_of
from eventlog.vocabulary import DEFAULT_EXECUTOR
from projections.folds.counts import note_day
from projections.folds.places import note_use
from projections.folds.registry import changes_nothing, folds
from projections.folds.schedule import schedule_publishing, schedule_turn, stop_waiting_for
from projections.folds.triggers import note_earlier_stop, note_stopped_ticket, set_waiting
from projections.folds.weeks import week_of_ticket
from projections.records import Input, Ticket, number_of
from projections.thread_keys import names_behind, spelled, spelled_for
from projections.working_set import WorkingSet

E = TypeVar("E", bound=events.TicketEvent)
T = TypeVar("T")
TicketFold = Callable[[WorkingSet, Ticket, E, int, Instant], None]

_LONGEST_SETTLE: Final = 30


def folds_ticket(kind: type[E]) -> Callable[[TicketFold[E]], TicketFold[E]]:
    """Register a fold that changes a Ticket, and after it keep the Ticket's turn in or out of the effects queue."""

    def register(change: TicketFold[E]) -> TicketFold[E]:
        @folds(kind)
        def fold(state: WorkingSet, event: E, position: int, at: Instant) -> None:
            ticket = state.tickets.edit(event.ticket)
            change(state, ticket, event, position, at)
            schedule_turn(state, ticket, position)

        return change

    return register


def without(items: tuple[T, ...], item: T) -> tuple[T, ...]:
    return tuple(other for other in items if other != item)


def change_input(state: WorkingSet, ticket: Ticket, id: int, **changes: bool) -> None:
    input = state.inputs.edit(id)
    _count(ticket, input, -1)
    for name, value in changes.items():
        setattr(input, name, value)
    _count(ticket, input, +1)


def _count(ticket: Ticket, input: Input, sign: int) -> None:
    ticket.due_inputs += sign * input.due
    ticket.urgent_inputs += sign * input.urgent
    ticket.urgent_from_listed += sign * (input.urgent and input.listed)


def lift_hold(ticket: Ticket) -> None:
    if ticket.budget:
        ticket.usage_at_renewal = replace(ticket.usage)
    ticket.hold = ticket.budget = None


changes_nothing(events.MandateRevalidated)


@folds(events.MandateIssued)
def _mandate_issued(state: WorkingSet, event: events.MandateIssued, position: int, at: Instant) -> None:
    mandate = _with_spellings(state, event.mandate)
    ticket = Ticket(id=event.ticket, mandate=mandate, mandate_position=position, accepted_at=at)
    state.tickets.add(ticket.id, ticket)
    if mandate.works_in:
        note_use(state, mandate.works_in)


def _with_spellings(state: WorkingSet, mandate: events.Mandate) -> events.Mandate:
    """Other repositories may later take the names of its places."""
    request = state.triggers.get(mandate.trigger) if mandate.place else None
    place = mandate.place and spelled_for(state, mandate.place, state.thread(request.thread).key if request else "")
    works_in = mandate.works_in and spelled(state, mandate.works_in)
    is_same = (place, works_in) == (mandate.place, mandate.works_in)
    return mandate if is_same else replace(mandate, place=place, works_in=works_in)


@folds_ticket(events.MandateWithdrawn)
def _withdrawn(state: WorkingSet, ticket: Ticket, event: events.MandateWithdrawn, position: int, at: Instant) -> None:
    ticket.withdrawn = True


@folds_ticket(events.TicketOpened)
def _opened(state: WorkingSet, ticket: Ticket, event: events.TicketOpened, position: int, at: Instant) -> None:
    ticket.thread = event.thread
    ticket.note = event.note.id if event.note else None
    global_state, mandate = state.edit_global_state(), ticket.mandate
    global_state.tickets = ticket.number
    if state.keeps_all:
        note_day(state, "ticket_accepted", ticket.accepted_at, ticket.number)
        note_day(state, "ticket_sent", state.triggers[mandate.trigger].sent_at, ticket.number)
        week_of_ticket(state, ticket).tickets += 1
    global_state.live_tickets += 1
    if not mandate.listed and mandate.sender_kind != "ci":
        ticket.for_stranger = mandate.strength == "inferred" or state.triggers[mandate.trigger].public
    if mandate.strength == "inferred":
        global_state.inferred_tickets = global_state.inferred_tickets.plus(day_of(at), 1)
        global_state.strangers_tickets = global_state.strangers_tickets.plus(day_of(at), ticket.for_stranger)


@folds_ticket(events.TicketEnded)
def _ended(state: WorkingSet, ticket: Ticket, event: events.TicketEnded, position: int, at: Instant) -> None:
    # A restore stops a Ticket that has ended, if it was resumed and stopped after the backup.
    state.edit_global_state().live_tickets -= ticket.live
    ticket.outcome, ticket.ended_at, ticket.question = event.outcome, at, None
    ticket.unscreened = ticket.spending_hold = None
    if event.outcome == "stopped" and event.trigger and (stop := state.triggers[event.trigger]).dated:
        ticket.stop_written = stop.thread, stop.sent_at
    elif event.source_time:
        ticket.stop_written = ticket.thread, event.source_time
    for name in ticket.threads:
        thread = state.edit_thread(name)
        thread.subscribers = without(thread.subscribers, ticket.id)
        if event.outcome == "stopped" and ticket.owns_thread(name):
            message = state.triggers[event.trigger] if event.trigger else None
            note_stopped_ticket(thread, message, event.source_time, ticket.mandate.source)
            if not message:
                thread.last_stop = position


@folds_ticket(events.TicketResumed)
def _resumed(state: WorkingSet, ticket: Ticket, event: events.TicketResumed, position: int, at: Instant) -> None:
    ticket.outcome = ticket.ended_at = None
    state.edit_global_state().live_tickets += 1
    threads, ticket.threads = ticket.threads, {}
    for name, role in threads.items():
        # A followed Thread may have moved while the Ticket was not among its subscribers.
        thread = state.edit_thread(name)
        thread.subscribers = (*without(thread.subscribers, ticket.id), ticket.id)
        note_earlier_stop(ticket, thread)
        if not ticket.owns_thread(thread.key):
            ticket.threads[thread.key] = role
        if role != "followed":
            thread.last_ticket = position


@folds_ticket(events.SubscriptionAdded)
def _subscribed(state: WorkingSet, ticket: Ticket, event: events.SubscriptionAdded, position: int, at: Instant) -> None:
    thread = state.edit_thread(event.thread)
    thread.since = thread.since or at
    if event.role == "pull_request" and thread.key == f"{ticket.mandate.source}:{ticket.id}/pr":
        # It is only a record, so no forge says where it is. Its senders are accounts of the request's Source.
        works_in = ticket.mandate.works_in and names_behind(state, ticket.mandate.works_in).then
        same_source = works_in is not None and source_of(works_in) == ticket.mandate.source
        thread.place = works_in if same_source else state.thread(ticket.thread).place
    if thread.key not in ticket.threads:
        thread.subscribers += (ticket.id,)
    if not ticket.owns_thread(thread.key):
        note_earlier_stop(ticket, thread)
    if event.role != "followed" and not ticket.owns_thread(thread.key):
        thread.owners = tuple(sorted((*thread.owners, ticket.id), key=number_of))
        cause = state.triggers[event.trigger].position if event.trigger else position
        thread.owned_since = min(thread.owned_since or cause, cause)
        thread.last_ticket = position
        if event.role == "attached":
            ticket.attached_by[thread.key] = cause
    ticket.threads[thread.key] = event.role


@folds_ticket(events.SubscriptionRemoved)
def _left(state: WorkingSet, ticket: Ticket, event: events.SubscriptionRemoved, position: int, at: Instant) -> None:
    thread = state.edit_thread(event.thread)
    thread.subscribers = without(thread.subscribers, ticket.id)
    thread.owners = without(thread.owners, ticket.id)
    del ticket.threads[thread.key]
    ticket.unrelated = (*without(ticket.unrelated, thread.key), thread.key)


@folds_ticket(events.AssignmentMade)
def _assigned(state: WorkingSet, ticket: Ticket, event: events.AssignmentMade, position: int, at: Instant) -> None:
    state.edit_global_state().assignments = number_of(event.assignment)
    ticket.assignment, ticket.fresh, ticket.not_before = event.assignment, event.cause, event.not_before
    ticket.assignments += 1
    ticket.executor = event.executor or DEFAULT_EXECUTOR
    if ticket.executor not in state.global_state.executors:
        state.edit_global_state().executors += (ticket.executor,)
    ticket.start_failure = None
    if event.cause == "retried":
        ticket.unscreened = None
    # Anyone who may direct a Ticket can resume it, but only a listed sender renews its budget.
    if event.cause == "retried" or (event.cause == "resumed" and not ticket.budget):
        lift_hold(ticket)


@folds_ticket(events.InputAdded)
def _input_added(state: WorkingSet, ticket: Ticket, event: events.InputAdded, position: int, at: Instant) -> None:
    input = Input(
        id=position,
        ticket=ticket.id,
        kind=event.kind,
        trigger=event.trigger,
        reason=event.reason,
        text=event.text.id if event.text else None,
        owned=event.owned,
        listed=event.listed,
        lifts_hold=event.lifts_hold,
    )
    state.inputs.add(position, input)
    _count(ticket, input, +1)
    if event.reason == "requester_removed":
        ticket.removed_under = state.global_state.policy
    if event.not_before:
        # Each message of a burst extends the wait, but a steady stream must not put the turn off for ever.
        ticket.settling_since = ticket.settling_since or at
        ticket.not_before = min(event.not_before, after(ticket.settling_since, _LONGEST_SETTLE))
    if event.trigger:
        trigger = state.triggers.edit(event.trigger)
        trigger.inputs[ticket.id] = position
        if event.owned:
            trigger.owners += (ticket.id,)
            if ticket.turn:
                ticket.heard_in_turn[trigger.account] = trigger.key
            trigger.unscreened |= event.screen
            set_waiting(state, trigger, False)
            if event.screen:
                ticket.screening += (trigger.key,)
                schedule_publishing(state, ticket)


@folds_ticket(events.InputReleased)
def _released(state: WorkingSet, ticket: Ticket, event: events.InputReleased, position: int, at: Instant) -> None:
    change_input(state, ticket, event.input, owned=False, released=True)
    state.edit_global_state().releases += 1
    trigger = state.triggers.edit(event.trigger)
    trigger.owners = without(trigger.owners, ticket.id)
    stop_waiting_for(state, ticket, trigger)
    ticket.owes_reply &= not event.handed_back
    if event.handed_back:
        trigger.handed_back_by += (ticket.id,)
    else:
        del trigger.inputs[ticket.id]
