"""An Intake in memory, and a way to run a Source against it."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime

import anyio

from eventlog.arrivals import Receipt
from sources.port import WatchedThread


class MemoryIntake:
    def __init__(self, clock=lambda: datetime.now(UTC)):
        self._clock = clock
        self.triggers = {}
        self.renames = []
        self.stored_cursor = None
        self.first = None
        self.last = None
        self.watching = {}
        self.standings = {}
        """By sender. Anyone else is listed."""
        self.catch_ups = 0
        self.failures = []
        self.healthy = False
        self.before_storing = None

    @property
    def texts(self):
        return [each.text for each in self.triggers.values()]

    def watch(self, thread, **details):
        self.watching[thread] = WatchedThread(
            thread=thread, since=self._clock(), **{"first_sent": self._clock()} | details
        )

    def store(self, arrival):
        self.first = self.first or datetime.now(UTC)
        self.triggers[arrival.key], self.last = arrival, arrival.sent_at or self._clock()

    async def receive(self, arrivals, cursor=None):
        if self.before_storing and arrivals:
            await self.before_storing()
        receipt = Receipt()
        for arrival in arrivals:
            if arrival.former_place:
                self.renames.append((arrival.former_place, arrival.place))
            elif arrival.is_sighting:
                receipt.dropped += 1
            elif arrival.key in self.triggers or self._has_copy(arrival):
                receipt.duplicates += 1
            elif arrival.only_if_watched and arrival.thread not in self.watching:
                receipt.dropped += 1
            else:
                self.store(arrival)
                receipt.stored += 1
        self.stored_cursor = cursor or self.stored_cursor
        return receipt

    def _has_copy(self, arrival):
        copies = [(self.triggers[key], earliest) for key, earliest in arrival.same_as.items() if key in self.triggers]
        return any(earliest is None or copy.sent_at >= earliest for copy, earliest in copies)

    async def cursor(self):
        return self.stored_cursor

    async def last_received(self):
        return self.last

    async def first_received(self):
        return self.first

    async def watched(self, candidates=(), place_id=None):
        return list(self.watching.values())

    async def standing(self, arrivals):
        return [self.standings.get(arrival.sender, "listed") for arrival in arrivals]

    async def caught_up(self):
        self.catch_ups += 1
        self.healthy = True

    async def failed(self, cause):
        self.failures.append(cause)
        self.healthy = False


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.005)


@asynccontextmanager
async def listening(source, intake, ready=True):
    """Listen for the length of the block which, if `ready`, starts once the Source has caught up."""
    intake.healthy = False
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(source.listen, intake)
        await until(lambda: intake.healthy or not ready)
        yield
        tasks.cancel_scope.cancel()
