"""A worker: runs the turns that the service offers. It has no access to the log or to any Source."""

import asyncio
import hashlib
import logging
import shutil
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Final

import anyio
from filelock import FileLock, Timeout
from msgspec.structs import replace
from temporalio import activity

from eventlog.recording_file import transcripts_of
from executors.local import LocalExecutor
from executors.port import ExecutorError, TurnResult
from executors.remote.codec import shared_key
from executors.remote.messages import LAST_TURN, RUN_TURN, WORKER_FULL, Offer
from executors.remote.rpc import RpcClient
from executors.remote.service_session import ServiceSession
from executors.remote.temporal import HEARTBEAT_SECONDS, ActivityFailed, Temporal
from executors.remote.worker_session import WorkerSession, last_turn_file, worker_folder
from executors.sandbox.workspace import Workspace
from executors.settings import CommitSettings, ExecutorSettings

_CLEANUP_SECONDS: Final = 3600

logger: Final = logging.getLogger("mandated.workers")


@asynccontextmanager
async def running_worker(
    settings: ExecutorSettings, home: Path, environ: Mapping[str, str], min_free_bytes: int
) -> AsyncIterator[None]:
    """Run turns during the block, and interrupt them at its end. Raises ExecutorError if no turn could run here."""
    assert settings.temporal
    # A missing key is reported before the slower checks.
    shared_key(settings.temporal, environ)
    # The service sends the settings for commits with each turn, and only it has the signing key.
    local = LocalExecutor(replace(settings, commits=CommitSettings()), home, environ, list, min_free_bytes)
    for finding in await local.check():
        if finding.level == "problem":
            raise ExecutorError(finding.message)
        level = logging.INFO if finding.level == "ok" else logging.WARNING
        logger.log(level, "%s: %s", finding.subject, finding.message)
    worker_folder(home).mkdir(mode=0o700, exist_ok=True)
    try:
        lock = FileLock(worker_folder(home) / "lock", blocking=False).acquire()
    except Timeout:
        raise ExecutorError(f"a worker is already running in {home}; give each one a home of its own") from None
    name, queue = f"{socket.gethostname()}-{hashlib.sha256(bytes(home)).hexdigest()[:6]}", settings.temporal.task_queue
    with lock:
        temporal = await Temporal.connect(settings.temporal, home, environ, name)
        worker = Worker(local, temporal, name)
        own_turn = RUN_TURN.handled_by(partial(worker.run_turn, wait_for_slot=True))
        async with (
            temporal.polling(temporal.queue_of(name), own_turn, LAST_TURN.handled_by(worker.last_turn)),
            temporal.polling(queue, RUN_TURN.handled_by(worker.run_turn), slots=settings.slots),
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(worker.remove_old_workspaces)
            logger.info("%s takes turns from the task queue %s", name, queue)
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    await worker.shut_down()
            tasks.cancel_scope.cancel()


class Worker:
    def __init__(self, local: LocalExecutor, temporal: Temporal, name: str) -> None:
        self._local, self._temporal, self._name = local, temporal, name
        self._silence = temporal.settings.silence_seconds
        self._workspaces = worker_folder(local.home) / "workspaces"
        # The SDK limits each task queue separately, and turns come from two.
        self._slots = anyio.Semaphore(local.settings.slots)
        self._replica_locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._workspace_locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._turns: dict[anyio.CancelScope, str] = {}
        """The Ticket of each turn, by the scope that ends it."""
        self._shutting_down = False

    async def last_turn(self, ticket: str) -> int:
        last = last_turn_file(Workspace(self._workspaces / ticket)).read()
        return last.turn if last else 0

    async def run_turn(self, offer: Offer, *, wait_for_slot: bool = False) -> TurnResult:
        """If the activity is cancelled, this ends the agent and still returns a result."""
        has_room = shutil.disk_usage(self._local.home).free >= self._local.min_free_bytes
        if self._shutting_down or not has_room or not (wait_for_slot or self._slots.value):
            raise ActivityFailed(WORKER_FULL)
        work = anyio.CancelScope()
        self._turns[work] = offer.ticket
        # In its own task, because the SDK cancels with `Task.cancel`, which would also interrupt the clean-up.
        turn = asyncio.create_task(self._run_in_slot(offer, work))
        while not turn.done():
            activity.heartbeat()
            try:
                await asyncio.wait([turn], timeout=HEARTBEAT_SECONDS)
            except asyncio.CancelledError:
                work.cancel()
        del self._turns[work]
        return turn.result()

    async def shut_down(self) -> None:
        """Interrupt the running turns, and wait until they have sent their work."""
        self._shutting_down = True
        for work in self._turns:
            work.cancel()
        for _ in range(self._local.settings.slots):
            await self._slots.acquire()

    async def remove_old_workspaces(self) -> None:
        """A worker is not told when a Ticket ends, so it removes a workspace that has been unused for long enough."""
        while True:
            for folder in self._workspaces.glob("*/"):
                workspace, lock = Workspace(folder), self._workspace_locks[folder.name]
                if not lock.locked() and self._is_removable(workspace):
                    try:
                        async with lock:
                            last_turn_file(workspace).path.unlink()
                            await workspace.remove()
                            await Workspace(transcripts_of(worker_folder(self._local.home), folder.name)).remove()
                    except (ExecutorError, OSError) as error:
                        logger.warning("%s", error)
            await anyio.sleep(_CLEANUP_SECONDS)

    def _is_removable(self, workspace: Workspace) -> bool:
        file = last_turn_file(workspace)
        last, cutoff = file.read(), time.time() - max(self._local.settings.keep_days, 1) * 86_400
        return last is not None and last.handed_over and file.path.stat().st_mtime < cutoff

    async def _run_in_slot(self, offer: Offer, work: anyio.CancelScope) -> TurnResult:
        # Long enough for the turn of a service that died to free its slot.
        with anyio.move_on_after(self._silence) as waiting:
            await self._slots.acquire()
        if waiting.cancelled_caught:
            raise ActivityFailed(WORKER_FULL)
        try:
            return await self._claim_and_run(offer, work)
        finally:
            self._slots.release()

    async def _claim_and_run(self, offer: Offer, work: anyio.CancelScope) -> TurnResult:
        ticket, rpc, job = offer.ticket, RpcClient(self._temporal, offer.queue), None
        with rpc.lease:
            last_turn, agent = await self.last_turn(ticket), self._local.settings.agent()
            job = await rpc.call(ServiceSession.claim, self._name, last_turn, agent)
            # The service has given up any earlier turn of this Ticket that still runs here.
            for other, other_ticket in self._turns.items():
                if other_ticket == ticket and other is not work:
                    other.cancel()
            logger.info("%s: turn %d begins", ticket, job.turn.number)
            session = WorkerSession(self._local, rpc, job, self._replica_locks)
            result = await session.run_job(work, self._workspace_locks[ticket], self._silence)
            logger.info("%s: turn %d %s", ticket, job.turn.number, result.outcome.replace("_", " "))
            return result
        if job:
            kept = self._workspaces / ticket
            logger.warning("%s: the service fell silent, so the turn was ended; its work stays in %s", ticket, kept)
        raise ActivityFailed("ServiceSilent")
