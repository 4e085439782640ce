"""An event loop whose time passes only when every task waits for it."""

import asyncio
import selectors
from datetime import UTC, datetime, timedelta

from eventlog.instants import instant

# Shortly before midnight, so that the daily budgets start again in mid-run.
_START = datetime(2026, 3, 1, 23, 59, 40, tzinfo=UTC)
_MOST_SPINS = 5_000


class Clock(selectors.SelectSelector):
    """Stands in for the module `time` too."""

    seconds = 0.0
    _spins = 0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task waits for another"
        self._spins = 0 if timeout else (self._spins + 1) % _MOST_SPINS
        assert timeout or self._spins, "livelock: the tasks keep each other busy, and no time passes"
        self.seconds += timeout
        return []

    def monotonic(self):
        return self.seconds

    def now(self):
        return instant(_START + timedelta(seconds=self.seconds))

    def loop(self):
        loop = asyncio.SelectorEventLoop(self)
        loop.time = self.monotonic
        return loop
