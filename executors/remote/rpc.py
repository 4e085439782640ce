"""One turn's line: a worker's requests, of any size, each answered once however often a frame is lost or repeated.

A lane has one request at a time, so its requests keep their order and a slow one holds up no other lane.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Final, Literal
from uuid import uuid4

import anyio
import msgspec
from anyio.abc import TaskGroup
from msgspec import msgpack

from executors.remote.codec import BrokenSeal, Seal

# Temporal warns of a payload above 512 KiB, and refuses one above 2 MiB.
FRAME_BYTES: Final = 500_000
_RESEND_SECONDS: Final = 0.2

Lane = Literal["beats", "calls", "files"]


class Taken(Exception):
    """Another worker was first."""


class _Frame(msgspec.Struct, frozen=True):
    caller: str
    lane: Lane
    number: int
    size: int
    offset: int
    data: bytes
    received: int
    """How much of the answer the caller has."""


class _Reply(msgspec.Struct, frozen=True):
    size: int | None = None
    """That of the whole answer, once there is one."""
    data: bytes = b""
    taken: bool = False


class Caller:
    """The worker's end. It tries for ever, so its user gives up when `heard` has not been called for too long."""

    def __init__(
        self, seal: Seal, carry: Callable[[bytes], Awaitable[bytes | None]], heard: Callable[[], None]
    ) -> None:
        self._seal, self._carry, self._heard = seal, carry, heard
        self._id = uuid4().hex
        self._numbers = count()
        self._lanes: dict[Lane, anyio.Lock] = defaultdict(anyio.Lock)

    async def ask(self, lane: Lane, request: bytes) -> bytes:
        """Raises Taken or BrokenSeal."""
        async with self._lanes[lane]:
            number, offset, answer = next(self._numbers), 0, bytearray()
            while True:
                data = request[offset : offset + FRAME_BYTES]
                reply = await self._send(_Frame(self._id, lane, number, len(request), offset, data, len(answer)))
                offset += len(data)
                answer += reply.data
                if len(answer) == reply.size:
                    return bytes(answer)

    async def _send(self, frame: _Frame) -> _Reply:
        sealed = self._seal.close(msgpack.encode(frame))
        while (answer := await self._carry(sealed)) is None:
            await anyio.sleep(_RESEND_SECONDS)
        reply = msgpack.decode(self._seal.open(answer, answering=sealed), type=_Reply)
        if reply.taken:
            raise Taken
        self._heard()
        return reply


@dataclass
class _Exchange:
    number: int
    request: bytearray = field(default_factory=bytearray)
    answer: bytes | None = None
    settled: anyio.Event = field(default_factory=anyio.Event)


class Answerer:
    """The service's end. It belongs to the first worker that speaks, and replies to a frame within `hold` seconds."""

    def __init__(
        self,
        seal: Seal,
        handle: Callable[[bytes], Awaitable[bytes]],
        heard: Callable[[], None],
        tasks: TaskGroup,
        hold: float,
    ) -> None:
        self._seal, self._handle, self._heard, self._tasks, self._hold = seal, handle, heard, tasks, hold
        self._caller: str | None = None
        self._latest: dict[Lane, _Exchange] = {}
        self._lanes: dict[Lane, anyio.Lock] = defaultdict(anyio.Lock)

    async def receive(self, sealed: bytes) -> bytes:
        try:
            frame = msgpack.decode(self._seal.open(sealed), type=_Frame)
        except BrokenSeal:
            return b""
        self._caller = self._caller or frame.caller
        reply = await self._reply(frame) if frame.caller == self._caller else _Reply(taken=True)
        return self._seal.close(msgpack.encode(reply), answering=sealed)

    async def _reply(self, frame: _Frame) -> _Reply:
        exchange = self._latest.get(frame.lane)
        if exchange is None or exchange.number < frame.number:
            exchange = self._latest[frame.lane] = _Exchange(frame.number)
        if exchange.number > frame.number:
            return _Reply()
        if not self._tasks.cancel_scope.cancel_called:
            self._heard()
            if frame.data and frame.offset == len(exchange.request):
                exchange.request += frame.data
                if len(exchange.request) == frame.size:
                    self._tasks.start_soon(self._settle, frame.lane, exchange)
            if len(exchange.request) == frame.size:
                with anyio.move_on_after(self._hold):
                    await exchange.settled.wait()
        if exchange.answer is None:
            return _Reply()
        return _Reply(len(exchange.answer), exchange.answer[frame.received : frame.received + FRAME_BYTES])

    async def _settle(self, lane: Lane, exchange: _Exchange) -> None:
        try:
            # The caller may have stopped waiting for the request before this one.
            async with self._lanes[lane]:
                exchange.answer = await self._handle(bytes(exchange.request))
        finally:
            exchange.settled.set()
