"""What an agent's driver gets for one turn."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Final

from executors.port import Host, Turn
from executors.processes import Child
from executors.transcript import Transcript, TurnFailed

MAX_CALLS_PER_TURN: Final = 200


@dataclass
class Stage:
    turn: Turn
    host: Host
    transcript: Transcript
    start_agent: Callable[[], AbstractAsyncContextManager[Child]]
    calls: int = 0

    def count_call(self) -> None:
        """Each call, even a refused one, grows a log that never shrinks."""
        self.calls += 1
        if self.calls > MAX_CALLS_PER_TURN:
            raise TurnFailed(f"the agent made more than {MAX_CALLS_PER_TURN} calls in one turn")


Driver = Callable[[Stage], Awaitable[None]]
"""Runs the agent for one turn. Raises NotStarted or TurnFailed."""
