"""Queuing, sending and withdrawing replies."""

from collections.abc import Iterable
from typing import Final

from eventlog.events import Actor, ReplyQueued, ReplySent, ReplyWithdrawn
from eventlog.texts import Text
from eventlog.vocabulary import ReplyPurpose
from mandated.engine.state import Events, State
from projections.records import Reply, Ticket, Trigger

HOLD_MESSAGES: Final = {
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


def earlier_answers(state: State, ticket: Ticket) -> list[tuple[str, str]]:
    """The Trigger and text of each answer from turns that were cut off. The agent may not remember giving them."""
    replies = [state.replies[id] for id in ticket.answers if ticket.turn is None or id < ticket.turn.position]
    return [
        (reply.trigger, state.text(text))
        for reply in replies
        if reply.trigger and reply.state != "withdrawn" and isinstance(text := reply.parts[0], int)
    ]


def withdrawal(reply: Reply, *, by: Actor | None = None, cause: str | None = None) -> ReplyWithdrawn:
    trigger = None if reply.ticket else reply.trigger
    return ReplyWithdrawn(ticket=reply.ticket, trigger=trigger, reply=reply.id, by=by, cause=cause)


def withdraw_replies(state: State, ids: Iterable[int], cause: str | None = None) -> Events:
    """`cause` is the Channel's reason why it can never send them."""
    for id in ids:
        reply = state.replies[id]
        if reply.state == "waiting":
            yield withdrawal(reply, cause=cause)


def record_sent(state: State, ids: Iterable[int]) -> Events:
    # A reply that was withdrawn while it was being sent did go out, so the log must say so.
    for id in ids:
        reply = state.replies[id]
        if reply.state != "sent":
            yield ReplySent(ticket=reply.ticket, trigger=None if reply.ticket else reply.trigger, reply=id)
