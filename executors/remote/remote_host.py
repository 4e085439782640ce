"""The service, as a worker reaches it during one turn."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from msgspec import msgpack

from executors.port import ExecutorError, Refusal
from executors.remote import messages
from executors.remote.rpc import Caller

T = TypeVar("T")


async def ask(caller: Caller, request: messages.Request, kind: type[T]) -> T:
    """Raises Refusal for a call, and ExecutorError for any other request."""
    answer = await caller.ask(request.lane, msgpack.encode(request))
    if (cause := msgpack.decode(answer, type=messages.Declined).cause) is not None:
        raise Refusal(cause) if request.lane == "calls" else ExecutorError(cause)
    value: T = msgpack.decode(answer, type=messages.Answer[kind]).value  # type: ignore[valid-type]
    return value


class RemoteHost:
    def __init__(self, caller: Caller, save: Callable[[], Awaitable[None]]) -> None:
        self._caller, self._save = caller, save

    async def call(self, call: dict[str, Any]) -> None:
        # A Report in the log never speaks of commits that would be lost with this machine.
        if call.get("tool") == "report":
            await self._save()
        await ask(self._caller, messages.Call(msgspec.json.encode(call)), type(None))

    async def read(self, thread: str) -> list[dict[str, Any]]:
        return await ask(self._caller, messages.Read(thread), list[dict[str, Any]])

    async def skill(self, name: str) -> str:
        return await ask(self._caller, messages.Skill(name), str)

    async def spent(self, tokens: int) -> None:
        await ask(self._caller, messages.Spent(tokens), type(None))
