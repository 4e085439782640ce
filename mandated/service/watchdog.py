"""What only a running service knows about itself: whether it can write, and whether its queues move."""

import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Final

import anyio
import anyio.to_thread

from mandated.home.failures import log_failure
from mandated.home.folder import LockLost
from mandated.home.installation import Installation
from mandated.queries.health import Condition, delayed
from mandated.service import saved_stops
from mandated.service.stopping import act_on_stop_messages
from mandated.service.transaction import Transaction
from mandated.service.writer import Unwritable, Writer
from projections.queries.backlog import Queue, oldest_waiting
from projections.queries.effect_queue import write_and_delete

_CHECK_SECONDS: Final = 2
_STOP_SECONDS: Final = 0.5
_TRIAL_BYTES: Final = 256 * 1024
"""If this much can be written, ordinary writes will work again."""


class ServiceWatchdog:
    def __init__(self, writer: Writer, installation: Installation) -> None:
        self._writer, self._installation = writer, installation
        self._disk_is_full = False
        self._oldest_since: dict[tuple[Queue, int], float] = {}
        """For each queue its oldest entry, and since when that has been the oldest."""

    @property
    def trouble(self) -> str | None:
        return self._writer.trouble or ("the log's disk is full" if self._disk_is_full else None)

    def conditions(self) -> Iterator[Condition]:
        if trouble := self.trouble:
            advice = "Free some space, or end the other program's lock. The service then continues by itself."
            yield Condition("log_unwritable", "service", "The log cannot be written.", advice, trouble)
            return
        for (queue, _), since in self._oldest_since.items():
            if (seconds := time.monotonic() - since) > self._installation.config.health.max_lag_minutes * 60:
                yield delayed(queue, seconds)

    async def run(self) -> None:
        # Each has a loop of its own, because any of them can hang on the database or the disk.
        async with anyio.create_task_group() as group:
            group.start_soon(_repeat, _CHECK_SECONDS, "checking the log", self._check)
            group.start_soon(_repeat, _CHECK_SECONDS, "reading saved stops", self._take_saved_stops)
            group.start_soon(_repeat, _STOP_SECONDS, "reading delayed messages", self._take_delayed_stops)

    async def _check(self) -> None:
        writer = self._writer
        if self._installation.home.database_file:
            self._disk_is_full = await anyio.to_thread.run_sync(writer.home.free_bytes) < _TRIAL_BYTES
        with suppress(Unwritable, LockLost):
            oldest = await writer.submit(self._oldest_waiting)
            self._oldest_since = {each: self._oldest_since.get(each, time.monotonic()) for each in oldest.items()}
            if writer.failure:
                await writer.submit(lambda state: write_and_delete(state, secrets.token_hex(_TRIAL_BYTES // 2)))
                writer.failure = None

    def _oldest_waiting(self, state: Transaction) -> dict[Queue, int]:
        # This takes the same lock as appending, so even an idle service notices if another program holds it.
        state.log.append_nothing()
        state.flush()
        installation = self._installation
        return oldest_waiting(state, installation.config.sources, has_executor=installation.has_executor, serving=True)

    async def _take_saved_stops(self) -> None:
        self._writer.stops.add_saved(await anyio.to_thread.run_sync(saved_stops.saved, self._writer.home.path))

    async def _take_delayed_stops(self) -> None:
        for arrivals, by in self._writer.stops.delayed_messages():
            await act_on_stop_messages(self._writer, arrivals, by)


async def _repeat(seconds: float, doing: str, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await anyio.sleep(seconds)
        try:
            await work()
        except Exception as error:
            log_failure(doing, error)
