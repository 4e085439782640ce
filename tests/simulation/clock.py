"""An event loop whose time passes only when every task waits for it."""

import asyncio
import selectors
from datetime import UTC, datetime, timedelta
from itertools import count

from eventlog.instants import instant

# Shortly before midnight, so that the daily budgets start again in mid-run.
_START = datetime(2026, 3, 1, 23, 59, 40, tzinfo=UTC)
_MOST_SPINS = 5_000
_SOURCES_AHEAD = {"near": 40, "far": -90}


class Stuck(Exception):
    """No time can pass."""


class _Deadline(float):
    """Of two equal ones, the one that was set first comes first.

    A real clock moves on between the two. Here it does not, and their order would depend on unrelated timers.
    """

    _numbers = count()

    def __init__(self, seconds):
        self.order = seconds, next(self._numbers)

    def __lt__(self, other):
        return self.order < other.order if isinstance(other, _Deadline) else super().__lt__(other)


class Clock(selectors.SelectSelector):
    """Stands in for the module `time` too."""

    seconds = 0.0
    error = 0
    """The seconds by which the host's clock is wrong."""
    _spins = _messages = 0

    def select(self, timeout=None):
        if timeout is None:
            raise Stuck("deadlock: every task waits for another")
        self._spins = 0 if timeout else (self._spins + 1) % _MOST_SPINS
        if not (timeout or self._spins):
            raise Stuck("livelock: the tasks keep each other busy")
        self.seconds += timeout
        return []

    def monotonic(self):
        return self.seconds

    def now(self):
        return instant(_START + timedelta(seconds=self.seconds + self.error))

    def at_source(self, source):
        """No two messages are written in the same instant."""
        self._messages += 1
        return _START + timedelta(seconds=self.seconds + _SOURCES_AHEAD[source], microseconds=self._messages)

    def loop(self):
        loop = asyncio.SelectorEventLoop(self)
        call_at = loop.call_at
        loop.time = self.monotonic
        loop.call_at = lambda when, *call, **context: call_at(_Deadline(when), *call, **context)
        return loop
