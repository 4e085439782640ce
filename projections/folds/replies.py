"""Replies, and their place in the effects queue."""

from typing import Final

from eventlog import events
from eventlog.arrivals import source_of
from eventlog.instants import Instant
from eventlog.vocabulary import ReplyState
from projections.folds.registry import folds
from projections.folds.tickets import without
from projections.records import Effect, Reply, effect_key
from projections.working_set import WorkingSet

_ANSWERS_KEPT: Final = 200


@folds(events.ReplyQueued)
def _queued(state: WorkingSet, event: events.ReplyQueued, position: int, at: Instant) -> None:
    reply = Reply(
        id=position,
        at=at,
        thread=event.thread,
        purpose=event.purpose,
        parts=tuple(part if isinstance(part, str) else part.id for part in event.parts),
        state="waiting",
        ticket=event.ticket,
        trigger=event.trigger,
        first_queued=event.first_queued,
    )
    state.replies.add(position, reply)
    if state.keeps_all:
        key, lane, source = effect_key("reply", position), _lane(state, event), source_of(event.thread)
        state.effects.add(
            key, Effect(key=key, kind="reply", place=position, revision=position, source=source, lane=lane)
        )
    if event.ticket:
        ticket = state.tickets.edit(event.ticket)
        ticket.unsent += (position,)
        ticket.replies_this_turn += ticket.running
        ticket.owes_reply &= not ticket.running
        if event.purpose == "answer":
            ticket.answers = (*ticket.answers, position)[-_ANSWERS_KEPT:]


def _lane(state: WorkingSet, event: events.ReplyQueued) -> str:
    """It stays behind the Ticket's replies that still wait under a former name of the Thread."""
    unsent = state.tickets[event.ticket].unsent if event.ticket else ()
    if unsent and (thread := state.thread(event.thread)).former_names:
        for id in reversed(unsent):
            if state.replies[id].thread in thread.names:
                return state.effects[effect_key("reply", id)].lane
    return f"{event.ticket} {event.thread}"


@folds(events.ReplySent)
def _sent(state: WorkingSet, event: events.ReplySent, position: int, at: Instant) -> None:
    _finish(state, event.reply, "sent")


@folds(events.ReplyWithdrawn)
def _withdrawn(state: WorkingSet, event: events.ReplyWithdrawn, position: int, at: Instant) -> None:
    _finish(state, event.reply, "withdrawn")


def _finish(state: WorkingSet, id: int, outcome: ReplyState) -> None:
    reply = state.replies.edit(id)
    reply.state = outcome
    if state.keeps_all:
        state.effects.put(effect_key("reply", id), None)
    if reply.ticket:
        ticket = state.tickets.edit(reply.ticket)
        ticket.unsent = without(ticket.unsent, id)
