"""Queuing, sending and withdrawing replies."""

from collections.abc import Iterable
from typing import Final

from eventlog.events import ReplyQueued, ReplySent, ReplyWithdrawn
from eventlog.texts import Text
from eventlog.vocabulary import ReplyPurpose
from mandated.engine.state import Events, State
from projections.records import Ticket, Trigger

HOLD_WORDS: Final = {
    "blocked": "{} is blocked, and waits for a reply.",
    "failed": "{} failed, and waits for a reply or a retry.",
}


def tell_requester(ticket: Ticket, purpose: ReplyPurpose, *parts: str | Text) -> ReplyQueued:
    """A reply on the Thread that the Ticket was accepted on."""
    request = ticket.mandate.trigger
    return ReplyQueued(ticket=ticket.id, trigger=request, thread=ticket.thread, purpose=purpose, parts=parts)


def respond(
    state: State, ticket: Ticket | None, trigger: Trigger, purpose: ReplyPurpose, *parts: str | Text
) -> ReplyQueued:
    """A reply on the message's own Thread."""
    thread, id = state.thread(trigger.thread).key, ticket.id if ticket else None
    return ReplyQueued(ticket=id, trigger=trigger.key, thread=thread, purpose=purpose, parts=parts)


def withdraw_replies(state: State, ids: Iterable[int]) -> Events:
    for id in ids:
        reply = state.replies[id]
        if reply.state == "waiting":
            yield ReplyWithdrawn(ticket=reply.ticket, reply=id)


def record_sent(state: State, ids: Iterable[int]) -> Events:
    # One that was withdrawn while on its way was sent all the same, and the log says what happened.
    for id in ids:
        reply = state.replies[id]
        if reply.state != "sent":
            yield ReplySent(ticket=reply.ticket, trigger=None if reply.ticket else reply.trigger, reply=id)


def record_undeliverable(state: State, ids: Iterable[int], cause: str) -> Events:
    for id in ids:
        reply = state.replies[id]
        if reply.state == "waiting":
            trigger = None if reply.ticket else reply.trigger
            yield ReplyWithdrawn(ticket=reply.ticket, trigger=trigger, reply=id, cause=cause)
