"""Outside work in flight, at most one job for each name."""

from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup

from mandated.runtime.failures import logged


class Jobs:
    def __init__(self, group: TaskGroup, wake: Callable[[], None]) -> None:
        self._group = group
        self.wake = wake
        """Asks for another pass."""
        self._running: set[str] = set()
        self.error: Exception | None = None
        """The latest failure that a job could not even record, such as a full disk."""

    def __contains__(self, name: str) -> bool:
        return name in self._running

    def __len__(self) -> int:
        return len(self._running)

    def fail(self, error: Exception) -> None:
        self.error = error
        self.wake()

    def start(self, name: str, job: Callable[..., Awaitable[None]], *arguments: object) -> None:
        async def run() -> None:
            try:
                await job(*arguments)
            except Exception as error:
                logged(name, error)
                self.fail(error)
                # The name stays taken for a moment, or the next pass would repeat the failure at once.
                await anyio.sleep(2)
            finally:
                self._running.discard(name)
                self.wake()

        self._running.add(name)
        self._group.start_soon(run, name=name)
