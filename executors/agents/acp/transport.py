"""Carries the protocol's messages over an agent's pipes, within limits, and watches them pass."""

from contextlib import suppress
from typing import Any

import anyio
import msgspec

from executors.agents.acp.updates import Narration
from executors.agents.turn_context import Allowance
from executors.network.listening import HUNG_UP
from executors.sandbox.processes import Child
from executors.sandbox.transcript import Transcript, Unreadable


class _Usage(msgspec.Struct, rename="camel"):
    total_tokens: int
    cached_read_tokens: int | None = None


class Wire:
    """A transport for the protocol library, which on its own would read lines of any length."""

    def __init__(self, agent: Child, transcript: Transcript) -> None:
        self.narration: Narration | None = None
        """None until the turn's prompt, since loading a session replays all of its past."""
        self.tokens = 0
        """As the agent reported them with its answer."""
        self._agent = agent
        self._transcript = transcript
        self._writing = anyio.Lock()
        self._arrived, self._inbox = anyio.create_memory_object_stream[dict[str, Any]]()

    async def listen(self) -> None:
        requests = Allowance("requests to the host", 10_000)
        with self._arrived, suppress(*HUNG_UP):
            async for message in self._transcript.sift(self._agent.stdout, "jsonrpc"):
                if isinstance(message, Unreadable):
                    continue
                if "id" in message:
                    requests.take()
                    self._note_usage(message.get("result"))
                    await self._arrived.send(message)
                elif self.narration and message.get("method") == "session/update":
                    self.narration.add(message.get("params"))

    async def send(self, message: dict[str, Any]) -> None:
        try:
            async with self._writing:
                await self._agent.stdin.send(msgspec.json.encode(message) + b"\n")
        except HUNG_UP:
            raise ConnectionError from None

    async def receive(self) -> dict[str, Any] | None:
        with suppress(*HUNG_UP):
            return await self._inbox.receive()
        return None

    async def close(self) -> None:
        self._inbox.close()
        with suppress(*HUNG_UP):
            await self._agent.stdin.aclose()

    def _note_usage(self, result: object) -> None:
        if isinstance(result, dict):
            with suppress(msgspec.ValidationError):
                usage = msgspec.convert(result.get("usage"), _Usage)
                self.tokens = min(usage.total_tokens - (usage.cached_read_tokens or 0), 10**12)
