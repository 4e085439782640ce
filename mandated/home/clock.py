"""The clock for events. It follows the host's clock, but never goes back before the latest event and never stops.

When the host's clock is behind the latest event, the log's time runs on from that event, a little slower than real
time. So waits still end, days still change, and the host's clock catches up.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Final

import sqlalchemy as sa

from eventlog.instants import Instant, after, instant, seconds_between
from eventlog.store import Log
from projections.queries.source_progress import cursor_of, replace_cursor

_PACE: Final = 0.9
_LONGEST_GAP_SECONDS: Final = 2 * 86_400
"""The most time that counts as passed between two processes. A longer gap may be another jump of the host's clock."""
_ROW: Final = "~clock"
"""A cursor that stores both clocks, so that the next process can tell how much time passed. No Source has this name."""


def wall_clock() -> Instant:
    return instant(datetime.now(UTC))


def log_time(connection: sa.Connection) -> Instant:
    """The log's current time, for code that has no Writer."""
    clock = LogClock(wall_clock)
    clock.load(connection)
    return clock.now()


class LogClock:
    def __init__(self, host: Callable[[], Instant]) -> None:
        self.ahead = 0.0
        """Seconds by which the log's time was ahead of the host's at the last reading."""
        self._host = host
        self._floor: tuple[Instant, float] | None = None
        self._saved = False

    def now(self) -> Instant:
        host = self._host()
        now = max(host, self._earliest())
        self.ahead = 0.0 if now == host else seconds_between(host, now)
        return now

    def load(self, connection: sa.Connection) -> None:
        """Continue from the times that other processes have written."""
        # An invalid time must not keep a stop from being recorded. `verify` reports it.
        with suppress(ValueError, TypeError, OverflowError):
            self.raise_to(after(Log(connection).last_time() or "", 0))
        if saved := cursor_of(connection, _ROW):
            (log_then, host_then), host = saved.split(), self._host()
            if host < log_then:
                gap = min(max(0, seconds_between(host_then, host)), _LONGEST_GAP_SECONDS)
                self.raise_to(after(log_then, gap * _PACE))

    def raise_to(self, moment: Instant) -> None:
        if moment > self._earliest():
            self._floor = moment, time.monotonic()

    def save(self, connection: sa.Connection, *, appended: bool) -> None:
        if self.ahead > 1 and (appended or not self._saved):
            replace_cursor(connection, _ROW, f"{self.now()} {self._host()}")
            self._saved = True

    def _earliest(self) -> Instant:
        return after(self._floor[0], (time.monotonic() - self._floor[1]) * _PACE) if self._floor else ""
