"""Replies, and the queue of effects: turns, publishing and messages that are still to be done."""

from typing import Literal

from eventlog.events import FirstQueued
from eventlog.instants import Instant
from eventlog.vocabulary import ReplyPurpose, ReplyState
from projections.records.base import Record

EffectKind = Literal["turn", "publish", "reply", "resolve"]


class Reply(Record):
    id: int
    at: Instant
    thread: str
    purpose: ReplyPurpose
    parts: tuple[str | int, ...]
    state: ReplyState
    ticket: str | None = None
    trigger: str | None = None
    first_queued: FirstQueued | None = None


class Effect(Record):
    """Something that the log asks for, and that has not been done yet."""

    key: str
    kind: EffectKind
    place: int
    """Its place in the queue, which enqueuing again keeps."""
    revision: int
    """The position that last enqueued it. Failures of an earlier revision delay nothing."""
    source: str
    """The Source whose Channel does it, or empty for an Executor's work."""
    lane: str
    """Effects in one lane keep their order."""
    ticket: str | None = None
    trigger: str | None = None
    urgent: bool = False
    not_before: Instant | None = None
    for_stranger: bool = False
    """It is a turn of a Ticket that a stranger started, so it waits behind the others."""
    executor: str = ""
    """For a turn, the executor in whose queue it waits."""


def effect_key(kind: EffectKind, name: str | int) -> str:
    return f"{kind} {name}"
