"""Feishu's time. Messages are dated by it, and this machine's clock can be wrong or jump."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime


def host_now() -> int:
    return time.time_ns() // 1_000_000


def ticks() -> int:
    """Milliseconds that only count up."""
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
        """Feishu's time for a time by this machine's clock, unless that clock has jumped since."""
        return host_time + self.now() - host_now()

    def set(self, date: str, asked: int) -> None:
        """From the `Date` header of the answer to a request that was sent at the tick `asked`."""
        now = host_now()
        with suppress(ValueError, OverflowError):
            earliest = int(parsedate_to_datetime(date).timestamp()) * 1000
            # The header has whole seconds. Where this machine's clock agrees with it, that is the more exact one.
            if not earliest <= now <= earliest + 1000 + ticks() - asked:
                now = earliest
        self._zero, self.is_set = now - ticks(), True
