"""A worker: it takes offered turns while it has a free slot. It has no log, and nothing of a Source."""

import hashlib
import logging
import shutil
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import TaskGroup
from filelock import FileLock, Timeout

from executors.local import LocalExecutor
from executors.port import ExecutorError, transcripts_of
from executors.remote import messages
from executors.remote.codec import BrokenSeal, Seal, shared_key
from executors.remote.remote_host import ask
from executors.remote.rpc import Caller, Taken
from executors.remote.temporal import Handler, Temporal, Unreachable, still_here
from executors.remote.worker_session import Visit, stay_in, store_of
from executors.sandbox.workspace import Workspace
from executors.settings import ExecutorSettings

_TIDY_SECONDS: Final = 3600
_OWN_TASKS_AT_ONCE: Final = 100

logger: Final = logging.getLogger("mandated.workers")


@asynccontextmanager
async def working(
    settings: ExecutorSettings, home: Path, environ: Mapping[str, str], min_free_bytes: int
) -> AsyncIterator[None]:
    """Take turns during the block, and interrupt them after it. Raises ExecutorError if no turn could run here."""
    assert settings.temporal
    key, queue = shared_key(settings.temporal, environ), settings.temporal.task_queue
    for finding in await LocalExecutor(settings, home, environ, list).check():
        if finding.level == "problem":
            raise ExecutorError(finding.message)
        logger.log(
            logging.INFO if finding.level == "ok" else logging.WARNING, "%s: %s", finding.subject, finding.message
        )
    store_of(home).mkdir(mode=0o700, exist_ok=True)
    try:
        lock = FileLock(store_of(home) / "lock", blocking=False).acquire()
    except Timeout:
        raise ExecutorError(f"a worker is already running in {home}; give each one a home of its own") from None
    name = f"{socket.gethostname()}-{hashlib.sha256(bytes(home)).hexdigest()[:6]}"
    with lock:
        temporal = await Temporal.connect(settings.temporal, home, environ, name)
        async with anyio.create_task_group() as tasks:
            worker = Worker(settings, home, environ, temporal, key, name, tasks, min_free_bytes)
            own: dict[str, Handler] = {
                messages.OFFER: partial(worker.consider, patient=True),
                messages.ROLL_CALL: worker.answer_roll_call,
            }
            async with (
                temporal.answering(temporal.queue_of(name), own, _OWN_TASKS_AT_ONCE),
                temporal.answering(queue, {messages.OFFER: worker.consider}, settings.slots),
            ):
                tasks.start_soon(worker.tidy)
                logger.info("%s takes turns from the task queue %s", name, queue)
                yield
                await worker.wind_up()
            tasks.cancel_scope.cancel()


class Worker:
    def __init__(
        self,
        settings: ExecutorSettings,
        home: Path,
        environ: Mapping[str, str],
        temporal: Temporal,
        key: bytes,
        name: str,
        tasks: TaskGroup,
        min_free_bytes: int,
    ) -> None:
        self._settings, self._home, self._environ = settings, home, environ
        self._temporal, self._key, self._name, self._tasks = temporal, key, name, tasks
        self._min_free_bytes = min_free_bytes
        self._silence = temporal.settings.silence_seconds
        self._slots = anyio.Semaphore(settings.slots)
        self._mirrors: dict[str | None, anyio.Lock] = defaultdict(anyio.Lock)
        self._occupied: dict[str, tuple[anyio.CancelScope, anyio.Event]] = {}
        self._closing = False

    async def answer_roll_call(self, payload: bytes) -> bytes:
        ticket = messages.ticket_in(payload)
        return b"%d" % (self._held(ticket) if ticket else 0)

    async def consider(self, line: bytes, *, patient: bool = False) -> bytes:
        """Lasts as long as the turn, which keeps Temporal from offering more than there are slots."""
        if (ticket := messages.ticket_in(line)) is None:
            return messages.STRANGER
        send, outcome = anyio.create_memory_object_stream[bytes](1)

        async def take() -> None:
            with send, suppress(anyio.BrokenResourceError):
                send.send_nowait(await self._take(line.decode(), ticket, patient))

        # In a task of its own: the SDK cancels a handler in a way that would cut the clean-up short.
        self._tasks.start_soon(take)
        with outcome:
            while True:
                still_here()
                with anyio.move_on_after(self._silence / 10):
                    return await outcome.receive()

    async def wind_up(self) -> None:
        self._closing = True
        for work, _ in self._occupied.values():
            work.cancel()
        for _ in range(self._settings.slots):
            await self._slots.acquire()

    async def tidy(self) -> None:
        """A worker is not told when a Ticket ends, so a workspace goes when it has had no turn for long enough."""
        while True:
            for folder in store_of(self._home).glob("workspaces/*/"):
                if folder.name not in self._occupied and self._is_spare(Workspace(folder)):
                    try:
                        async with self._occupying(folder.name, anyio.CancelScope()):
                            stay_in(Workspace(folder)).path.unlink()
                            await Workspace(folder).remove()
                            await Workspace(transcripts_of(store_of(self._home), folder.name)).remove()
                    except (ExecutorError, OSError) as error:
                        logger.warning("%s", error)
            await anyio.sleep(_TIDY_SECONDS)

    def _is_spare(self, workspace: Workspace) -> bool:
        memo = stay_in(workspace)
        stay, cutoff = memo.read(), time.time() - max(self._settings.keep_days, 1) * 86_400
        return stay is not None and stay.handed_over and memo.path.stat().st_mtime < cutoff

    def _held(self, ticket: str) -> int:
        stay = stay_in(Workspace(store_of(self._home) / "workspaces" / ticket)).read()
        return stay.turn if stay else 0

    async def _take(self, line: str, ticket: str, patient: bool) -> bytes:
        has_room = shutil.disk_usage(self._home).free >= self._min_free_bytes
        if self._closing or not has_room or not (patient or self._slots.value):
            return messages.FULL
        # Long enough for a turn of a service that died to give its slot back.
        with anyio.move_on_after(self._silence) as waiting:
            await self._slots.acquire()
        if waiting.cancelled_caught:
            return messages.FULL
        outcome = messages.DONE
        try:
            await self._visit(line, ticket)
        except* Taken:
            pass
        except* BrokenSeal:
            logger.warning("%s: the service has another key, or is of another release", ticket)
            outcome = messages.STRANGER
        except* Exception:
            logger.exception("%s: the turn failed here", ticket)
        finally:
            self._slots.release()
        return outcome

    async def _visit(self, line: str, ticket: str) -> None:
        lease, work, visit = anyio.CancelScope(), anyio.CancelScope(), None

        def heard() -> None:
            lease.deadline = anyio.current_time() + self._silence

        async def carry(frame: bytes) -> bytes | None:
            with suppress(Unreachable):
                return await self._temporal.carry(messages.FRAME, frame, line, self._silence / 2)
            return None

        async def keep_beating() -> None:
            while True:
                if await (visit.beat() if visit else ask(caller, messages.Beat(0, b""), bool)):
                    work.cancel()

        caller = Caller(Seal(self._key, line), carry, heard)
        heard()
        with lease:
            job = await ask(caller, messages.Claim(self._name, self._held(ticket)), messages.Job)
            number, repository = job.turn.number, job.turn.repository
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(keep_beating)
                async with self._occupying(ticket, work):
                    logger.info("%s: turn %d begins", ticket, number)
                    mirror_lock = self._mirrors[repository.url if repository else None]
                    visit = Visit(
                        self._settings, self._home, self._environ, caller, job, mirror_lock, self._min_free_bytes
                    )
                    result = await visit.attend(work, save_seconds=self._silence)
                    logger.info("%s: turn %d %s", ticket, number, result.outcome.replace("_", " "))
                    tasks.cancel_scope.cancel()
        if lease.cancelled_caught and visit:
            kept = store_of(self._home) / "workspaces" / ticket
            logger.warning("%s: the service fell silent, so the turn was ended; its work stays in %s", ticket, kept)

    @asynccontextmanager
    async def _occupying(self, ticket: str, work: anyio.CancelScope) -> AsyncIterator[None]:
        """The service has given up any earlier turn of the Ticket that still runs here."""
        while earlier := self._occupied.get(ticket):
            earlier[0].cancel()
            await earlier[1].wait()
        if self._closing:
            work.cancel()
        self._occupied[ticket] = work, anyio.Event()
        try:
            yield
        finally:
            self._occupied.pop(ticket)[1].set()
