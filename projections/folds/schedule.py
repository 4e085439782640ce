"""Keeping a Ticket's turn and its publishing in or out of the effects queue."""

from typing import Final

from projections.records import Effect, Ticket, Trigger, effect_key
from projections.working_set import WorkingSet

_BACK_OF_THE_QUEUE: Final = 2**60


def schedule_turn(state: WorkingSet, ticket: Ticket, position: int) -> None:
    if not (state.keeps_all and (ticket.turn_due or ticket.due_since)):
        return
    key, effect = effect_key("turn", ticket.id), None
    ticket.due_since = (ticket.due_since or position) if ticket.turn_due else None
    if ticket.due_since:
        for_stranger = ticket.for_stranger and not ticket.urgent_from_listed
        effect = Effect(
            key=key,
            kind="turn",
            place=ticket.due_since + _BACK_OF_THE_QUEUE * for_stranger,
            revision=position,
            source="",
            lane=key,
            ticket=ticket.id,
            urgent=ticket.urgent_inputs > 0,
            not_before=ticket.not_before,
            for_stranger=for_stranger,
            executor=ticket.executor,
        )
    state.effects.put(key, effect)


def schedule_publishing(state: WorkingSet, ticket: Ticket) -> None:
    """Work waits while one of the Ticket's messages may still turn out to be a stop."""
    key, effect = effect_key("publish", ticket.id), None
    if ticket.publishing and not ticket.screening:
        waiting = state.effects.get(key)
        place = waiting.place if waiting else ticket.publishing
        effect = Effect(
            key=key, kind="publish", place=place, revision=ticket.publishing, source="", lane=key, ticket=ticket.id
        )
    state.effects.put(key, effect)


def end_screening(state: WorkingSet, trigger: Trigger, position: int) -> None:
    if trigger.unscreened:
        trigger.unscreened = False
        for id in trigger.owners:
            ticket = state.tickets.edit(id)
            stop_waiting_for(state, ticket, trigger)
            schedule_turn(state, ticket, position)


def stop_waiting_for(state: WorkingSet, ticket: Ticket, trigger: Trigger) -> None:
    if trigger.key in ticket.screening:
        ticket.screening = tuple(key for key in ticket.screening if key != trigger.key)
        if ticket.publishing:
            schedule_publishing(state, ticket)
