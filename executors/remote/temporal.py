"""All that is asked of Temporal: to carry one payload to whoever polls a task queue, and one back.

Each trip is a Standalone Activity with a single attempt, so no history grows and Temporal repeats nothing.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, Final
from uuid import uuid4

import anyio
from temporalio import activity
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import ActivityFailureError, Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import GrpcCompression, RPCError, TLSConfig
from temporalio.worker import Worker

from executors.port import ExecutorError
from executors.settings import TemporalSettings

_FOREVER: Final = timedelta(days=365)
_PARTING_SECONDS: Final = 2

Handler = Callable[[bytes], Coroutine[Any, Any, bytes]]


class Unreachable(ExecutorError):
    """Temporal did not answer, or refused."""


class Temporal:
    def __init__(self, client: Client, settings: TemporalSettings) -> None:
        self._client = client
        self.settings = settings

    @classmethod
    async def connect(
        cls, settings: TemporalSettings, home: Path, environ: Mapping[str, str], identity: str | None = None
    ) -> "Temporal":
        """Raises Unreachable, or ExecutorError if trying again is of no use."""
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
                runtime=_runtime(),
                connect_timeout=timedelta(seconds=settings.silence_seconds),
                # Ciphertext does not shrink.
                grpc_compression=GrpcCompression.NONE,
            )
        except RuntimeError as error:
            raise Unreachable(f"Temporal at {settings.address} cannot be reached: {error}") from None
        temporal = cls(client, settings)
        await temporal.workers()
        return temporal

    def queue_of(self, worker: str) -> str:
        return f"{self.settings.task_queue}@{worker}"

    async def workers(self) -> list[str]:
        """Those that asked for work in the last five minutes. Raises Unreachable."""
        request = DescribeTaskQueueRequest(
            namespace=self.settings.namespace,
            task_queue=TaskQueue(name=self.settings.task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        patience = timedelta(seconds=self.settings.silence_seconds)
        try:
            described = await self._client.workflow_service.describe_task_queue(request, timeout=patience)
        except RPCError as error:
            raise self._unreachable(error) from None
        return sorted({poller.identity for poller in described.pollers})

    async def carry(self, name: str, payload: bytes, queue: str, seconds: float, *, long: bool = False) -> bytes | None:
        """None if nobody answered in time. `long` work has `seconds` to begin, and then for each `still_here`.

        Raises Unreachable.
        """
        patience = timedelta(seconds=seconds)
        try:
            with anyio.move_on_after(None if long else seconds):
                answer: bytes = await self._client.execute_activity(
                    name,
                    payload,
                    id=uuid4().hex,
                    task_queue=queue,
                    result_type=bytes,
                    schedule_to_start_timeout=patience,
                    schedule_to_close_timeout=_FOREVER if long else patience,
                    heartbeat_timeout=patience if long else None,
                    retry_policy=RetryPolicy(maximum_attempts=1),
                )
                return answer
        except ActivityFailureError:
            pass
        except RPCError as error:
            raise self._unreachable(error) from None
        except asyncio.CancelledError as error:
            # The SDK reports a request that the server dropped as if this task had been cancelled.
            if not isinstance(error.__cause__, RPCError):
                raise
            raise self._unreachable(error.__cause__) from None
        return None

    @asynccontextmanager
    async def answering(self, queue: str, handlers: Mapping[str, Handler], at_once: int) -> AsyncIterator[None]:
        """Poll the queue during the block. Raises Unreachable, in a group, if Temporal refuses that for good."""
        worker = Worker(
            self._client,
            task_queue=queue,
            activities=[_activity(name, handler) for name, handler in handlers.items()],
            max_concurrent_activities=at_once,
            # Each open poll of a process that hangs swallows one task.
            max_concurrent_activity_task_polls=1,
            graceful_shutdown_timeout=timedelta(seconds=_PARTING_SECONDS),
        )
        # Outside the task group, whose cancellation would break into the SDK's own shutdown.
        polling = asyncio.create_task(worker.run())

        async def watch() -> None:
            await asyncio.wait([polling])
            raise self._unreachable(polling.exception())

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch)
                yield
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                shutdown = asyncio.create_task(worker.shutdown())
                await asyncio.wait([polling], timeout=_PARTING_SECONDS)
                shutdown.cancel()

    def _unreachable(self, error: BaseException | None) -> Unreachable:
        return Unreachable(f"Temporal at {self.settings.address} failed: {error}")


def still_here() -> None:
    """From within a handler of long work."""
    activity.heartbeat()


@cache
def _runtime() -> Runtime:
    """By default the SDK's core writes to standard error in a format of its own, and warns of each late answer."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"))
    logs = LoggingConfig("WARN,temporalio_sdk_core::worker::activities=ERROR", forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=logs))


def _activity(name: str, handler: Handler) -> Handler:
    @activity.defn(name=name)
    async def handle(payload: bytes) -> bytes:
        try:
            return await handler(payload)
        except asyncio.CancelledError:
            # Temporal has timed it out. The SDK would log that as a fault, with a traceback.
            raise ApplicationError("given up", category=ApplicationErrorCategory.BENIGN) from None

    return handle
