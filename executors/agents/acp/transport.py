"""Carries ACP messages over an agent's pipes, and picks out its session updates, model and token usage."""

from contextlib import suppress
from typing import Any

import anyio
import msgspec

from executors.agents.acp.updates import UpdateWriter
from executors.agents.turn_context import Quota
from executors.sandbox.processes import DISCONNECTED, Child
from executors.sandbox.transcript import Transcript, UnreadableLine


class _Usage(msgspec.Struct, rename="camel"):
    total_tokens: int
    cached_read_tokens: int | None = None
    output_tokens: int | None = None


class PipeTransport:
    """Replaces the protocol library's own transport, which would read lines of any length."""

    def __init__(self, agent: Child, transcript: Transcript) -> None:
        self.updates: UpdateWriter | None = None
        """None until the turn's prompt is sent, because loading a session replays all its earlier updates."""
        self.tokens = 0
        """The tokens that the agent reported with its answer."""
        self.output_tokens: int | None = None
        self.model: str | None = None
        """The one that the agent named for its session."""
        self._agent = agent
        self._transcript = transcript
        self._writing = anyio.Lock()
        self._to_inbox, self._inbox = anyio.create_memory_object_stream[dict[str, Any]]()

    async def listen(self) -> None:
        requests = Quota("requests to the host", 10_000)
        with self._to_inbox, suppress(*DISCONNECTED):
            async for message in self._transcript.json_lines(self._agent.stdout, "jsonrpc"):
                if isinstance(message, UnreadableLine):
                    continue
                if "id" in message:
                    requests.count()
                    self._record_usage(message.get("result"))
                    self.model = _model_in(message.get("result")) or self.model
                    await self._to_inbox.send(message)
                elif self.updates and message.get("method") == "session/update":
                    self.updates.add(message.get("params"))

    async def send(self, message: dict[str, Any]) -> None:
        try:
            async with self._writing:
                await self._agent.stdin.send(msgspec.json.encode(message) + b"\n")
        except DISCONNECTED:
            raise ConnectionError from None

    async def receive(self) -> dict[str, Any] | None:
        with suppress(*DISCONNECTED):
            return await self._inbox.receive()
        return None

    async def close(self) -> None:
        self._inbox.close()
        with suppress(*DISCONNECTED):
            await self._agent.stdin.aclose()

    def _record_usage(self, result: object) -> None:
        if isinstance(result, dict):
            with suppress(msgspec.ValidationError):
                usage = msgspec.convert(result.get("usage"), _Usage)
                self.tokens = min(usage.total_tokens - (usage.cached_read_tokens or 0), 10**12)
                self.output_tokens = usage.output_tokens


def _model_in(result: object) -> str | None:
    """The protocol has it among the session's options. Older agents use `models`."""
    match result:
        case {"models": {"currentModelId": str(model)}}:
            return model
        case {"configOptions": list(options)}:
            for option in options:
                match option:
                    case {"category": "model", "currentValue": str(model)}:
                        return model
    return None
