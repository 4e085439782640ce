"""Sums of tokens."""

from eventlog.instants import Instant
from projections.records.base import Record


class MonthlyTokens(Record):
    """What one requester used in one place in a month. Limits are summed from these, so a new one counts the past."""

    key: str
    month: str
    source: str
    sender: str | None
    sender_id: str | None
    places: tuple[str, ...]
    tokens: int = 0
    moved: int = 0
    """Tokens that were taken out of `tokens` because the host's clock went back to an earlier month."""


class TurnTokens(Record):
    """What one turn used within one hour of the clock, so no row spans two days or months."""

    key: str
    at: Instant
    """When the first of them were used."""
    ticket: str | None
    """None, like `turn`, for a Ticket that a restore left behind."""
    turn: int | None
    source: str
    requester: str | None
    place: str
    executor: str
    tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    """Both leave out the tokens of which that is not known."""
    cost: float | None = None
    """At the price of the time. None if there was none."""
