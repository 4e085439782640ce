"""The connection to Temporal: starts Standalone Activities, and polls task queues for them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, Final, Generic, Self, TypeVar
from uuid import uuid4

import anyio
import msgspec
from msgspec import msgpack
from temporalio import activity
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import ActivityFailureError, ActivityHandle, Client
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, TemporalError
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import GrpcCompression, RetryConfig, RPCError, TLSConfig
from temporalio.worker import Worker

from executors.port import ExecutorError
from executors.remote.codec import EncryptionCodec, shared_key
from executors.settings import TemporalSettings

# Temporal delivers a cancellation in its answer to a heartbeat, so this is how long a stop can take to reach a worker.
HEARTBEAT_SECONDS: Final = 0.5
WRONG_KEY: Final = "WrongKey"
_SHUTDOWN_SECONDS: Final = 2

A = TypeVar("A")
R = TypeVar("R")

logger: Final = logging.getLogger("mandated.workers")


class TemporalUnavailable(ExecutorError):
    """Temporal did not answer, or refused."""


class ActivityFailed(ApplicationError):
    """An activity gave no result. A handler raises it to decline without a retry, and the SDK does not log that.

    Temporal can read and change `type`, the reason, so it may only choose the wording of a message.
    """

    def __init__(self, reason: str | None) -> None:
        super().__init__("no result", type=reason, non_retryable=True, category=ApplicationErrorCategory.BENIGN)


@dataclass(frozen=True)
class ActivityKind(Generic[A, R]):
    """An activity's name and types. Its argument and its result travel as MessagePack."""

    name: str
    argument: type[A]
    result: type[R]

    def handled_by(self, handler: Callable[[A], Awaitable[R]]) -> Callable[..., Any]:
        @activity.defn(name=self.name)
        async def handle(data: bytes | None) -> bytes:
            try:
                return msgpack.encode(await handler(_decode(data, self.argument)))
            except asyncio.CancelledError:
                # The attempt timed out. Left alone, the SDK would log that with a traceback.
                raise ApplicationError("timed out", category=ApplicationErrorCategory.BENIGN) from None

        return handle


class Temporal:
    """Every method that talks to the server raises TemporalUnavailable."""

    def __init__(self, client: Client, settings: TemporalSettings) -> None:
        self._client = client
        self.settings = settings
        self.silence = timedelta(seconds=settings.silence_seconds)

    @classmethod
    async def connect(
        cls, settings: TemporalSettings, home: Path, environ: Mapping[str, str], identity: str | None = None
    ) -> Self:
        """Raises a plain ExecutorError if a retry would not help."""
        converter = DataConverter(
            payload_codec=EncryptionCodec(shared_key(settings, environ)),
            failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
        )
        api_key = environ.get(settings.api_key_env, "").strip() if settings.api_key_env else None
        if api_key == "":
            raise ExecutorError(f"{settings.api_key_env}, named under [executor.temporal], is not set")
        names = (settings.ca_file, settings.certificate_file, settings.private_key_file)
        ca, certificate, key = ((home / Path(name).expanduser()).read_bytes() if name else None for name in names)
        tls = TLSConfig(server_root_ca_cert=ca, client_cert=certificate, client_private_key=key)
        try:
            client = await Client.connect(
                settings.address,
                namespace=settings.namespace,
                api_key=api_key,
                tls=tls if settings.tls or api_key or any(names) else False,
                identity=identity,
                data_converter=converter,
                runtime=_runtime(),
                connect_timeout=timedelta(seconds=settings.silence_seconds),
                retry_config=RetryConfig(max_interval_millis=500),
                # Encrypted data does not compress.
                grpc_compression=GrpcCompression.NONE,
            )
        except RuntimeError as error:
            raise TemporalUnavailable(f"Temporal at {settings.address} cannot be reached: {error}") from None
        temporal = cls(client, settings)
        # This checks the namespace and the credentials.
        await temporal.workers()
        return temporal

    def queue_of(self, worker: str) -> str:
        """The task queue that only this worker polls."""
        return f"{self.settings.task_queue}@{worker}"

    async def workers(self) -> list[str]:
        """The workers that polled the shared task queue in the last five minutes."""
        request = DescribeTaskQueueRequest(
            namespace=self.settings.namespace,
            task_queue=TaskQueue(name=self.settings.task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        with self._translating_errors():
            described = await self._client.workflow_service.describe_task_queue(request, timeout=self.silence)
        return sorted({poller.identity for poller in described.pollers})

    async def start(self, kind: ActivityKind[A, R], argument: A, queue: str, **options: Any) -> ActivityHandle[bytes]:
        """`options` are the timeouts and the retry policy, as the SDK names them."""
        with self._translating_errors():
            return await self._client.start_activity(
                kind.name, msgpack.encode(argument), id=uuid4().hex, task_queue=queue, **options
            )

    async def result(self, kind: ActivityKind[A, R], handle: ActivityHandle[bytes]) -> R:
        """Raises ActivityFailed."""
        with self._translating_errors():
            data = await handle.result()
        return _decode(data, kind.result)

    async def cancel(self, handle: ActivityHandle[bytes]) -> None:
        with self._translating_errors():
            await handle.cancel()

    @asynccontextmanager
    async def polling(self, queue: str, *activities: Callable[..., Any], slots: int = 100) -> AsyncIterator[None]:
        """Run the queue's activities during the block. If polling fails for good, the error comes in a group."""
        worker = Worker(
            self._client,
            task_queue=queue,
            activities=activities,
            max_concurrent_activities=slots,
            # If this process hangs, each of its open polls still takes a task away from the others.
            max_concurrent_activity_task_polls=1,
            max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
        )
        # Not in the task group, because cancelling that would interrupt the SDK's own shutdown.
        running = asyncio.create_task(worker.run())

        async def watch() -> None:
            await asyncio.wait([running])
            raise TemporalUnavailable(f"Temporal at {self.settings.address} failed: {running.exception()}")

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch)
                yield
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                shutdown = asyncio.create_task(worker.shutdown())
                await asyncio.wait([running], timeout=_SHUTDOWN_SECONDS)
                shutdown.cancel()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except ActivityFailureError as error:
            raise ActivityFailed(error.cause.type if isinstance(error.cause, ApplicationError) else None) from None
        except TemporalError as error:
            raise TemporalUnavailable(f"Temporal at {self.settings.address} failed: {error}") from None
        except asyncio.CancelledError as error:
            # The SDK reports a request that the server dropped as if this task had been cancelled.
            if not isinstance(error.__cause__, RPCError):
                raise
            raise TemporalUnavailable(f"Temporal at {self.settings.address} failed: {error.__cause__}") from None


def _decode(data: bytes | None, kind: type[A]) -> A:
    try:
        return msgpack.decode(data or b"", type=kind)
    except msgspec.DecodeError:
        logger.warning("ignored a message from a machine that has another key, or runs another release")
        raise ActivityFailed(WRONG_KEY) from None


@cache
def _runtime() -> Runtime:
    """By default the SDK's core writes to standard error in its own format, and warns about each late result."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"))
    logs = LoggingConfig("WARN,temporalio_sdk_core::worker::activities=ERROR", forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=logs))
