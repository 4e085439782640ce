"""What an agent's driver gets for one turn."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import Final

import anyio

from executors.port import Host, Refusal, Turn
from executors.sandbox.launcher import Sandbox
from executors.sandbox.processes import Child
from executors.sandbox.transcript import Transcript, TurnFailed
from executors.sandbox.workspace import Workspace

MAX_CALLS_PER_TURN: Final = 200


@dataclass
class Allowance:
    what: str
    limit: int
    used: int = 0

    def take(self) -> None:
        self.used += 1
        if self.used > self.limit:
            raise TurnFailed(f"the agent made more than {self.limit} {self.what} in one turn")


@dataclass(frozen=True)
class Stage:
    turn: Turn
    host: Host
    transcript: Transcript
    workspace: Workspace
    sandbox: Sandbox
    command: list[str]
    env: Mapping[str, str]
    metered: bool
    """Whether the proxy counts this turn's tokens."""
    calls: Allowance = field(default_factory=lambda: Allowance("calls", MAX_CALLS_PER_TURN))
    """Each call, even a refused one, grows a log that never shrinks."""

    def start_agent(self) -> AbstractAsyncContextManager[Child]:
        return self.sandbox.start(self.command, self.env, configured=True)


Driver = Callable[[Stage], Awaitable[None]]
"""Runs the agent for one turn. Raises NotStarted or TurnFailed."""


async def spend(host: Host, tokens: int) -> None:
    if tokens > 0:
        # They are spent even if the turn is ending at this moment.
        with anyio.move_on_after(5, shield=True), suppress(Refusal):
            await host.spent(tokens)
