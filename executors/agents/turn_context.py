"""What the driver of an agent needs to run one turn."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, Final

import anyio

from eventlog.events import Agent
from eventlog.masking import masked_json, pieces_of
from executors.port import Host, Refusal, Turn
from executors.sandbox.launcher import Sandbox
from executors.sandbox.processes import Child
from executors.sandbox.transcript import Transcript, TurnFailed
from executors.sandbox.workspace import Workspace

MAX_CALLS_PER_TURN: Final = 200


@dataclass
class Quota:
    """Fails the turn when the agent does something too often."""

    what: str
    limit: int
    used: int = 0

    def count(self) -> None:
        self.used += 1
        if self.used > self.limit:
            raise TurnFailed(f"the agent made more than {self.limit} {self.what} in one turn")


@dataclass(frozen=True)
class TurnContext:
    turn: Turn
    host: Host
    transcript: Transcript
    workspace: Workspace
    sandbox: Sandbox
    start_agent: Callable[[], AbstractAsyncContextManager[Child]]
    secrets: list[str]
    """Those that the agent was given."""
    calls: Quota = field(default_factory=lambda: Quota("calls", MAX_CALLS_PER_TURN))
    """Limited because every call, even a refused one, adds to the event log for good."""

    async def call_host(self, call: dict[str, Any]) -> None:
        await self.host.call(masked_json(call, pieces_of(self.secrets)))


Driver = Callable[[TurnContext], Awaitable[None]]
"""Runs the agent for one turn. Raises NotStarted or TurnFailed."""


@dataclass
class UsageRecorder:
    """Tells the host what one turn uses."""

    host: Host
    _model: str | None = None

    async def record(self, tokens: int, output: int | None, model: str | None = None) -> None:
        if tokens <= 0:
            return
        # Shielded, because the tokens were used even if the turn is being cancelled.
        with anyio.move_on_after(5, shield=True), suppress(Refusal):
            if model and model != self._model:
                self._model = model
                await self.host.identify(Agent(models=(model,)))
            await self.host.spent(tokens, output)
