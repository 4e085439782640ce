"""A Ticket's Mandate, Subscriptions, Assignments and Inputs, and its start and end."""

from typing import ClassVar

from eventlog.events.base import Actor, Event, Value
from eventlog.events.triggers import ModelRecord
from eventlog.instants import Instant
from eventlog.texts import Text
from eventlog.vocabulary import (
    AssignmentCause,
    InputKind,
    PolicyReason,
    RevalidationReason,
    SenderKind,
    Strength,
    ThreadRole,
    TicketOutcome,
    Via,
)


class TicketEvent(Event, frozen=True, kw_only=True):
    ticket: str

    @property
    def subject(self) -> str:
        return self.ticket


class Mandate(Value, frozen=True, kw_only=True):
    policy: str
    decision: str
    trigger: str
    """The request, and so the scope. A Trigger never changes: an edit of the message is another Trigger."""
    strength: Strength
    via: Via
    rules: tuple[str, ...] = ()
    source: str
    scope: str
    row: str
    """The row of the Gate that let the sender in."""
    sender: str | None = None
    sender_id: str | None = None
    sender_kind: SenderKind
    listed: bool = False
    team: str | None = None
    place: str | None = None
    works_in: str | None = None
    table: str | None = None
    """These four are copied from the Decision."""


class MandateIssued(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "mandate.issued"

    mandate: Mandate


class MandateWithdrawn(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "mandate.withdrawn"


class MandateRevalidated(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "mandate.revalidated"
    version: ClassVar = 2

    rules_version: int
    trigger: str
    issued_under: str
    checked_against: str
    source_listens: bool
    failure: RevalidationReason | None = None


class TicketOpened(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "ticket.opened"

    thread: str
    note: Text | None = None


class TicketEnded(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "ticket.ended"

    outcome: TicketOutcome
    trigger: str | None = None
    by: Actor | None = None
    source_time: Instant | None = None
    """For a stop by command, what time it was by the Source's clock, if that could be told."""


class TicketResumed(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "ticket.resumed"

    trigger: str


class SubscriptionAdded(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "subscription.added"

    thread: str
    role: ThreadRole
    trigger: str | None = None
    """The message that made it one of the Ticket's own Threads."""
    model: ModelRecord | None = None


class SubscriptionRemoved(TicketEvent, frozen=True, kw_only=True):
    """The Executor called the Thread unrelated."""

    type: ClassVar = "subscription.removed"

    thread: str


class AssignmentMade(TicketEvent, frozen=True, kw_only=True):
    """It ends the Assignment before it."""

    type: ClassVar = "assignment.made"

    assignment: str
    cause: AssignmentCause
    not_before: Instant | None = None
    by: Actor | None = None
    executor: str | None = None
    """None in release 0.1, which had only the default one."""


class InputAdded(TicketEvent, frozen=True, kw_only=True):
    """The position of this event is the Input's id."""

    type: ClassVar = "input.added"

    kind: InputKind
    trigger: str | None = None
    reason: PolicyReason | None = None
    text: Text | None = None
    """Why work was refused, or a note on a message: the router's, or the host's on a rejection."""
    owned: bool = False
    listed: bool = False
    lifts_hold: bool = False
    """The Ticket owns it and its sender may direct the Ticket, or it rejects a held commit."""
    screen: bool = False
    """The router is to be asked whether it means "stop"."""
    not_before: Instant | None = None


class InputReleased(TicketEvent, frozen=True, kw_only=True):
    """The Ticket no longer owns the message, and will not be given it."""

    type: ClassVar = "input.released"

    input: int
    trigger: str
    handed_back: bool = False
