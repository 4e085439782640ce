"""Replies: queued, and then sent or withdrawn."""

from typing import ClassVar

from eventlog.events.base import Actor, Event, Value
from eventlog.instants import Instant
from eventlog.texts import Text
from eventlog.vocabulary import ReplyPurpose


class ReplyEvent(Event, frozen=True, kw_only=True):
    ticket: str | None = None
    trigger: str | None = None
    """The message that it responds to. A reply without a Ticket has one."""

    @property
    def subject(self) -> str:
        return self.ticket or self.trigger or "reply"


class FirstQueued(Value, frozen=True, kw_only=True):
    position: int
    at: Instant


class ReplyQueued(ReplyEvent, frozen=True, kw_only=True):
    """The position of this event is the reply's id."""

    type: ClassVar = "reply.queued"

    thread: str
    purpose: ReplyPurpose
    parts: tuple[str | Text, ...]
    """Its paragraphs: the host's own words in place, and an Executor's by reference."""
    first_queued: FirstQueued | None = None
    """Its position and time in the original log, if a restore copied it. A Channel recognizes it by these."""


class ReplySent(ReplyEvent, frozen=True, kw_only=True):
    type: ClassVar = "reply.sent"

    reply: int


class ReplyWithdrawn(ReplyEvent, frozen=True, kw_only=True):
    type: ClassVar = "reply.withdrawn"

    reply: int
    by: Actor | None = None
    cause: str | None = None
    """Why its Channel could never send it."""
