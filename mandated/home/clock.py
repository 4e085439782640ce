"""The log's time: the host's, except that it never goes back before the latest event and never stands still.

When the host's clock is behind the latest event, the log's time runs on from that event, a little slower than real
time. So waits still end, days still change, and the host's clock catches up.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Final

import sqlalchemy as sa

from eventlog.database import upsert_rows
from eventlog.instants import Instant, after, instant
from eventlog.schema import events
from projections.bookkeeping import cursors

_PACE: Final = 0.9
_LONGEST_GAP_SECONDS: Final = 2 * 86_400
"""The most that is counted between two processes. More may be another step of the host's clock."""
_ROW: Final = "~clock"
"""Holds both times as last seen, so that the next process can tell how long ago that was. No Source has this name."""

_LATEST: Final = sa.select(events.c.at).order_by(events.c.position.desc()).limit(1)
_SAVED: Final = sa.select(cursors.c.cursor).where(cursors.c.source == _ROW)


def wall_clock() -> Instant:
    return instant(datetime.now(UTC))


def seconds_between(start: Instant, end: Instant) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def log_time(connection: sa.Connection) -> Instant:
    """The time now, for whoever has no Writer."""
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
        """Go on from what other processes have written."""
        # A time that was tampered with is for `verify` to name, and must not keep a stop from being recorded.
        with suppress(ValueError, TypeError, OverflowError):
            self.raise_to(after(connection.scalar(_LATEST), 0))
        if saved := connection.scalar(_SAVED):
            (log_then, host_then), host = saved.split(), self._host()
            if host < log_then:
                gap = min(max(0, seconds_between(host_then, host)), _LONGEST_GAP_SECONDS)
                self.raise_to(after(log_then, gap * _PACE))

    def raise_to(self, moment: Instant) -> None:
        if moment > self._earliest():
            self._floor = moment, time.monotonic()

    def save(self, connection: sa.Connection, *, appended: bool) -> None:
        if self.ahead > 1 and (appended or not self._saved):
            upsert_rows(connection, cursors, [(_ROW, f"{self.now()} {self._host()}", None, None)])
            self._saved = True

    def _earliest(self) -> Instant:
        return after(self._floor[0], (time.monotonic() - self._floor[1]) * _PACE) if self._floor else ""
