"""Tokens, and the monthly limits on them."""

from typing import ClassVar

from eventlog.events.agents import Price
from eventlog.events.base import Event, Value
from eventlog.events.tickets import TicketEvent
from eventlog.instants import Instant


class Charge(Value, frozen=True, kw_only=True):
    """Whose tokens they are. It is complete in itself, because the tokens outlive a Ticket that a restore drops."""

    source: str
    sender: str | None = None
    sender_id: str | None = None
    place: str
    """Where the Ticket works. A repository has its id here and in `also` if its Threads have it."""
    also: tuple[str, ...] = ()
    """The other places whose limits count them, such as that of the request."""
    executor: str
    price: Price | None = None


class TokensSpent(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "tokens.spent"

    tokens: int
    output: int | None = None
    """How many of them the model wrote. None if that is not known."""
    charge: Charge | None = None
    """None in release 0.1."""
    spent_at: Instant | None = None
    """In a restore's copy, the time of the original. If the log has run into a later month, the host's time."""


class TokensCarried(Event, frozen=True, kw_only=True):
    """Tokens from the log that a restore replaced, where the Ticket's own events could not be copied."""

    type: ClassVar = "tokens.carried"

    tokens: int
    output: int | None = None
    charge: Charge
    spent_at: Instant


class TokensMoved(Event, frozen=True, kw_only=True):
    """One requester's tokens were used while the host's clock was in a later month. They count in `to` instead."""

    type: ClassVar = "tokens.moved"

    source: str
    sender: str | None = None
    sender_id: str | None = None
    places: tuple[str, ...]
    tokens: int
    month: str
    to: str


class SpendingHeld(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "spending.held"

    limit: str
    """Its key in the policy."""
    month: str
    tokens_per_month: int
    used: int


class SpendingReleased(TicketEvent, frozen=True, kw_only=True):
    type: ClassVar = "spending.released"

    new_month: bool = False
    """Otherwise the policy or a team has changed."""
