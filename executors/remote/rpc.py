"""Lets a worker call the service's methods during one turn, as activities on a task queue of that turn.

Temporal delivers and retries. This module adds the two things that it lacks: arguments and results larger than its
payload limit, and a number on each request, so that a retried or replayed request does not run twice.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from typing import Any, Final, TypeVar, TypeVarTuple, get_type_hints
from uuid import uuid4

import anyio
import msgspec
from anyio.abc import TaskGroup, TaskStatus
from msgspec import Raw, msgpack
from temporalio.common import RetryPolicy

from eventlog.masking import Secrets
from executors.port import ExecutorError, Refusal
from executors.remote.temporal import ActivityFailed, ActivityKind, Temporal, TemporalUnavailable

# Temporal warns about a payload above 512 KiB, and refuses one above 2 MiB.
CHUNK_BYTES: Final = 500_000
_RETRIES: Final = RetryPolicy(initial_interval=timedelta(seconds=0.2), backoff_coefficient=1)

Args = TypeVarTuple("Args")
T = TypeVar("T")


class RpcRequest(msgspec.Struct, frozen=True):
    """Sends one chunk of a call's arguments, or asks for the next chunk of its result."""

    queue: str
    """Repeated inside the encryption, so that the request is of no use in another turn."""
    client: str
    method: str
    number: int
    size: int
    offset: int
    chunk: bytes
    result_offset: int


class RpcResponse(msgspec.Struct, frozen=True):
    size: int | None
    """The size of the whole result. None until there is one."""
    chunk: bytes


class _Result(msgspec.Struct, frozen=True):
    value: Raw = Raw(msgpack.encode(None))
    error: str | None = None
    is_refusal: bool = False


REQUEST: Final = ActivityKind("request", RpcRequest, RpcResponse)


class RpcClient:
    """The worker's end. Use it inside `lease`, which is cancelled if the service is silent or rejects this client."""

    def __init__(self, temporal: Temporal, queue: str) -> None:
        self._temporal, self._queue = temporal, queue
        self._id = uuid4().hex
        self._numbers = count()
        self._locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self.lease = anyio.move_on_after(temporal.settings.silence_seconds)

    async def call(self, method: Callable[[Any, *Args], Awaitable[T]], *args: *Args) -> T:
        """Run `method` on the service. Raises its Refusal or ExecutorError."""
        name, data, received = method.__name__, msgpack.encode(args), bytearray()
        # The server remembers only the latest call of each method.
        async with self._locks[name]:
            number, offset, size = next(self._numbers), 0, None
            while len(received) != size:
                chunk = data[offset : offset + CHUNK_BYTES]
                request = RpcRequest(self._queue, self._id, name, number, len(data), offset, chunk, len(received))
                response = await self._send(request)
                offset, size = offset + len(chunk), response.size
                received += response.chunk
        result = msgpack.decode(received, type=_Result)
        if result.error is not None:
            raise (Refusal if result.is_refusal else ExecutorError)(result.error)
        value: T = msgpack.decode(result.value, type=get_type_hints(method)["return"])
        return value

    async def _send(self, request: RpcRequest) -> RpcResponse:
        temporal = self._temporal
        timeouts = {"schedule_to_close_timeout": temporal.silence, "start_to_close_timeout": temporal.silence / 2}
        while True:
            try:
                handle = await temporal.start(REQUEST, request, self._queue, retry_policy=_RETRIES, **timeouts)
                response = await temporal.result(REQUEST, handle)
                self.lease.deadline = anyio.current_time() + temporal.settings.silence_seconds
                return response
            except ActivityFailed:
                self.lease.cancel()
                await anyio.sleep_forever()
            except TemporalUnavailable:
                await anyio.sleep(_RETRIES.initial_interval.total_seconds())


@dataclass
class _OpenRequest:
    number: int
    arguments: bytearray = field(default_factory=bytearray)
    result: bytes | None = None
    done: anyio.Event = field(default_factory=anyio.Event)


class RpcServer:
    """The service's end. It serves only the first client that calls, and cancels `lease` when that one is silent."""

    def __init__(self, queue: str, methods: Sequence[Callable[..., Any]], secrets: Secrets, silence: float) -> None:
        self.queue, self._secrets, self._silence = queue, secrets, silence
        self.lease = anyio.CancelScope()
        self._methods = {method.__name__: method for method in methods}
        self._client: str | None = None
        self._latest: dict[str, _OpenRequest] = {}
        self._locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Calls run until the block is left, even if it was cancelled: a stopped turn still sends in its work."""

        async def shielded_tasks(task_status: TaskStatus[TaskGroup]) -> None:
            async with anyio.create_task_group() as tasks:
                tasks.cancel_scope.shield = True
                task_status.started(tasks)
                await anyio.sleep_forever()

        async with anyio.create_task_group() as outer:
            self._tasks: TaskGroup = await outer.start(shielded_tasks)
            try:
                yield
            finally:
                self._tasks.cancel_scope.cancel()

    async def respond(self, request: RpcRequest) -> RpcResponse:
        if request.queue != self.queue or self._client not in (None, request.client):
            raise ActivityFailed("NotYourTurn")
        call = self._latest.get(request.method)
        if self._tasks.cancel_scope.cancel_called or (call and call.number > request.number):
            raise ActivityFailed("TooLate")
        if call is None or call.number < request.number:
            call = self._latest[request.method] = _OpenRequest(request.number)
        self._client, self.lease.deadline = request.client, anyio.current_time() + self._silence
        if request.chunk and request.offset == len(call.arguments):
            call.arguments += request.chunk
            if len(call.arguments) == request.size:
                self._tasks.start_soon(self._run, request.method, call)
        if len(call.arguments) == request.size:
            # A slow method outlasts the activity, and the client asks again.
            with anyio.move_on_after(self._silence / 4):
                await call.done.wait()
        if call.result is None:
            return RpcResponse(None, b"")
        return RpcResponse(len(call.result), call.result[request.result_offset : request.result_offset + CHUNK_BYTES])

    async def _run(self, name: str, call: _OpenRequest) -> None:
        method = self._methods[name]
        *parameters, _ = get_type_hints(method).values()
        arguments = msgpack.decode(call.arguments, type=tuple[*parameters])  # type: ignore[valid-type]
        # The client may have stopped waiting for the previous call, which then still runs.
        async with self._locks[name]:
            try:
                result = _Result(Raw(msgpack.encode(await method(*arguments))))
            except (Refusal, ExecutorError) as error:
                result = _Result(error=self._secrets.mask(str(error)), is_refusal=isinstance(error, Refusal))
        call.result = msgpack.encode(result)
        call.done.set()
