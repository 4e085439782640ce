"""Background tasks of the service. Only one job of a given name runs at a time."""

import time
from collections.abc import Awaitable, Callable
from typing import Final

import anyio
from anyio.abc import TaskGroup

from mandated.home.failures import log_failure

_FAILURES_TO_REPORT: Final = 3
_REMEMBERED_SECONDS: Final = 150
"""Longer than any job waits before its next try."""


class Jobs:
    def __init__(self, group: TaskGroup, wake: Callable[[], None]) -> None:
        self._group = group
        self.wake = wake
        """Asks for another pass."""
        self._running: set[str] = set()
        self.error: Exception | None = None
        """The latest failure that a job could not even record, such as a full disk."""
        self._failures: dict[str, tuple[int, float, str]] = {}
        """By kind of job: how many failed in a row, when the last one did, and why."""

    @property
    def repeated_failure(self) -> str | None:
        recent = time.monotonic() - _REMEMBERED_SECONDS
        return next(
            (cause for count, at, cause in self._failures.values() if count >= _FAILURES_TO_REPORT and at > recent),
            None,
        )

    def __contains__(self, name: str) -> bool:
        return name in self._running

    def __len__(self) -> int:
        return len(self._running)

    def fail(self, error: Exception) -> None:
        self.error = error
        self.wake()

    def start(self, name: str, job: Callable[..., Awaitable[None]], *arguments: object) -> anyio.Event:
        """Returns an event that is set when the job has ended."""

        async def run() -> None:
            try:
                await job(*arguments)
                self._failures.pop(kind, None)
            except Exception as error:
                count = self._failures.get(kind, (0,))[0] + 1
                self._failures[kind] = count, time.monotonic(), f"{name} failed: {log_failure(name, error)}"
                self.fail(error)
                # The name stays taken for a moment, or the next pass would repeat the failure at once.
                await anyio.sleep(2)
            finally:
                self._running.discard(name)
                ended.set()
                self.wake()

        kind = name.rstrip(" 0123456789") if " " in name else name
        ended = anyio.Event()
        self._running.add(name)
        self._group.start_soon(run, name=name)
        return ended
