"""Feishu's clock. Messages are dated by it, and this machine's clock can be wrong or jump."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime


def host_now() -> int:
    return time.time_ns() // 1_000_000


def ticks() -> int:
    """The monotonic clock, in milliseconds."""
    return time.monotonic_ns() // 1_000_000


class Clock:
    def __init__(self) -> None:
        self.is_set = False
        self._zero = host_now() - ticks()

    def now(self) -> int:
        return self.at(ticks())

    def at(self, tick: int) -> int:
        return self._zero + tick

    def from_host(self, host_time: int) -> int:
        """Convert a time from this machine's clock to Feishu's. Wrong if this machine's clock has jumped since."""
        return host_time + self.now() - host_now()

    def set(self, date: str, sent_at: int) -> None:
        """Set the clock from a response's `Date` header. `sent_at` is the tick at which the request was sent."""
        now = host_now()
        with suppress(ValueError, OverflowError):
            earliest = int(parsedate_to_datetime(date).timestamp()) * 1000
            # The header has only whole seconds. If this machine's clock agrees with it, use that: it is more exact.
            if not earliest <= now <= earliest + 1000 + ticks() - sent_at:
                now = earliest
        self._zero, self.is_set = now - ticks(), True
