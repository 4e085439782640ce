"""Finds a worker for one turn, and serves that worker until the turn ends or the worker goes silent."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Final, TypeVar
from uuid import uuid4

import anyio
from temporalio.client import ActivityHandle
from temporalio.common import RetryPolicy

from eventlog.masking import Secrets
from executors.port import TurnResult
from executors.remote.messages import LAST_TURN, RUN_TURN, WORKER_FULL, Offer
from executors.remote.rpc import REQUEST, RpcServer
from executors.remote.service_session import ServiceSession
from executors.remote.temporal import WRONG_KEY, ActivityFailed, Temporal, TemporalUnavailable
from executors.settings import TemporalSettings

T = TypeVar("T")

_RETRY_SECONDS: Final = 1
# Temporal requires a limit. The worker enforces the turn's real deadline.
_LONGEST_TURN: Final = timedelta(days=365)
# A turn is never repeated: the Engine gives an interrupted Ticket a new Assignment.
_ONE_ATTEMPT: Final = RetryPolicy(maximum_attempts=1)
_OTHER_KEY: Final = "a worker has another key, or runs another release"
_WAITING_CAUSES: Final[dict[str | None, str]] = {
    WORKER_FULL: "the worker that was asked has no free slot, or too little disk space",
    WRONG_KEY: _OTHER_KEY,
    # The SDK's answer for an activity that the worker does not know.
    "NotFoundError": _OTHER_KEY,
}


class _NoWorker(Exception):
    """No worker took the turn. The message says why."""


class Dispatch:
    def __init__(self, settings: TemporalSettings, home: Path, session: ServiceSession, secrets: Secrets) -> None:
        self._settings, self._home, self._session, self._secrets = settings, home, session, secrets
        ticket = session.turn.briefing.ticket
        self._offer = Offer(ticket, f"{settings.task_queue}/{ticket}/{uuid4().hex}")
        self._activity: ActivityHandle[bytes] | None = None

    async def run(self, environ: Mapping[str, str]) -> TurnResult:
        """If cancelled, it first waits for the worker to end the turn and send its transcript and commits."""
        session, silence = self._session, self._settings.silence_seconds
        server = RpcServer(self._offer.queue, session.remote_methods(), self._secrets, silence)
        temporal = await self._keep_trying(lambda: Temporal.connect(self._settings, self._home, environ))
        async with temporal.polling(server.queue, REQUEST.handled_by(server.respond)), server.running():
            try:
                with server.lease:
                    result = await self._keep_trying(lambda: self._offer_turn(temporal))
                    if result.outcome == "interrupted":
                        session.transcript.note(f"interrupted: {result.cause}")
                    return result
            except anyio.get_cancelled_exc_class():
                with anyio.move_on_after(silence, shield=True):
                    await self._stop(temporal)
                raise
        cause = f"nothing was heard from {session.worker} for {silence:g} seconds"
        session.warn(f"interrupted: {cause}")
        return TurnResult("interrupted", cause)

    async def _keep_trying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except (TemporalUnavailable, _NoWorker) as cause:
                self._session.report_waiting(self._secrets.mask(str(cause)))
            await anyio.sleep(_RETRY_SECONDS)

    async def _offer_turn(self, temporal: Temporal) -> TurnResult:
        """Try the worker that has the Ticket's workspace, then any."""
        previous, shared_queue = self._session.turn.number - 1, self._settings.task_queue
        last_turns = await ask_workers(temporal, self._offer.ticket, stop_at=previous) if previous else {}
        if any(last_turns.values()):
            owner = max(last_turns, key=last_turns.__getitem__)
            with suppress(ActivityFailed):
                return await self._run_on(temporal, temporal.queue_of(owner))
            if last_turns[owner] > (await self._session.commits.read()).turn:
                raise _NoWorker(f"only {owner} has the latest work, and it is busy")
        try:
            return await self._run_on(temporal, shared_queue)
        except ActivityFailed as failure:
            unanswered = f"none with a free slot listens to the task queue {shared_queue}"
            raise _NoWorker(_WAITING_CAUSES.get(failure.type, unanswered)) from None

    async def _run_on(self, temporal: Temporal, queue: str) -> TurnResult:
        self._activity = await temporal.start(
            RUN_TURN,
            self._offer,
            queue,
            schedule_to_start_timeout=temporal.silence,
            start_to_close_timeout=_LONGEST_TURN,
            heartbeat_timeout=temporal.silence,
            retry_policy=_ONE_ATTEMPT,
        )
        while True:
            try:
                return await temporal.result(RUN_TURN, self._activity)
            except (ActivityFailed, TemporalUnavailable):
                if not self._session.worker:
                    raise
            # The turn has begun, so no other worker may get it. Only a result or the end of the lease ends the wait.
            await anyio.sleep(_RETRY_SECONDS)

    async def _stop(self, temporal: Temporal) -> None:
        if self._activity and self._session.worker:
            with suppress(ActivityFailed, TemporalUnavailable):
                await temporal.cancel(self._activity)
                await temporal.result(RUN_TURN, self._activity)
            self._session.transcript.note("stopped by the service")


async def ask_workers(temporal: Temporal, ticket: str = "T-0", stop_at: int | None = None) -> dict[str, int]:
    """The Ticket's last turn on each worker that answers. A standby that has taken over cannot know it otherwise."""
    last_turns: dict[str, int] = {}
    workers, timeout = await temporal.workers(), temporal.silence / 2

    async def ask(worker: str) -> None:
        with suppress(ActivityFailed, TemporalUnavailable):
            handle = await temporal.start(
                LAST_TURN, ticket, temporal.queue_of(worker), schedule_to_close_timeout=timeout
            )
            last_turns[worker] = await temporal.result(LAST_TURN, handle)
            if last_turns[worker] == stop_at:
                tasks.cancel_scope.cancel()

    with anyio.move_on_after(timeout.total_seconds()):
        async with anyio.create_task_group() as tasks:
            for worker in workers:
                tasks.start_soon(ask, worker)
    return last_turns
