"""Running totals for each week and place, so that the Overview need not read their rows."""

from datetime import date, timedelta
from functools import lru_cache

import msgspec

from projections.records.base import Record


class WeekTotals(Record):
    week: str
    """Its Monday, in UTC."""
    place: str
    requests: int = 0
    tickets: int = 0
    merges: int = 0
    tokens: int = 0
    waits: dict[int, int] = msgspec.field(default_factory=dict)
    """How many of its Tickets took so many seconds, to three digits, from the request to their first pull request."""
    cost: float | None = None
    """Of the tokens that had a price when they were used."""
    unpriced: dict[str, tuple[int, int, int]] = msgspec.field(default_factory=dict)
    """The others, by executor: all of them, those known to be input, and those known to be output."""

    @property
    def key(self) -> str:
        return f"{self.week} {self.place}"


class SeenPlace(Record):
    """A place that a message came from, in the form in which places compare."""

    place: str


@lru_cache(64)
def monday_of(day: str) -> str:
    parsed = date.fromisoformat(day)
    return (parsed - timedelta(days=parsed.weekday())).isoformat()
