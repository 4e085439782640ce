"""Finds a worker for one turn, and holds the line until the turn ends or the worker falls silent."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

import anyio

from executors.port import TurnResult, waiting_folder
from executors.remote import messages
from executors.remote.codec import Seal
from executors.remote.rpc import Answerer
from executors.remote.service_session import Attendance
from executors.remote.temporal import Temporal, Unreachable
from executors.settings import TemporalSettings

_PAUSE_SECONDS: Final = 1
_FRAMES_AT_ONCE: Final = 16
_CAUSES: Final = {
    messages.FULL: "the worker that was asked has no free slot, or too little disk space",
    messages.STRANGER: "a worker has another key, or is of another release",
}


class Dispatch:
    def __init__(
        self, settings: TemporalSettings, home: Path, environ: Mapping[str, str], key: bytes, attendance: Attendance
    ) -> None:
        self._settings, self._home, self._environ, self._attendance = settings, home, environ, attendance
        self._ticket = attendance.turn.briefing.ticket
        self._line = messages.new_line(settings.task_queue, self._ticket)
        self._seal = Seal(key, self._line)
        self._note = waiting_folder(home) / self._ticket
        self._causes: set[str] = set()
        self._seeking = anyio.CancelScope()
        self._lease = anyio.CancelScope()
        self._last_moment = math.inf

    async def run(self) -> TurnResult:
        """When cancelled, it stays for the worker to end the turn and hand over what it has."""
        attendance, closed = self._attendance, anyio.Event()
        try:
            temporal = await self._connect()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._hold_line, temporal, closed)
                try:
                    await closed.wait()
                finally:
                    self._call_off()
        finally:
            self._note.unlink(missing_ok=True)
        if attendance.result:
            return attendance.result
        cause = f"nothing was heard from {attendance.worker} for {self._settings.silence_seconds:g} seconds"
        attendance.remark(f"interrupted: {cause}")
        return TurnResult("interrupted", cause)

    async def _connect(self) -> Temporal:
        while True:
            try:
                return await Temporal.connect(self._settings, self._home, self._environ)
            except Unreachable as error:
                await self._wait(str(error))

    async def _hold_line(self, temporal: Temporal, closed: anyio.Event) -> None:
        hold = self._settings.silence_seconds / 4
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                answerer = Answerer(self._seal, self._attendance.handle, self._heard, tasks, hold)
                async with temporal.answering(self._line, {messages.FRAME: answerer.receive}, _FRAMES_AT_ONCE):
                    tasks.start_soon(self._seek, temporal)
                    with self._lease:
                        await self._attendance.ended.wait()
                    tasks.cancel_scope.cancel()
        closed.set()

    def _heard(self) -> None:
        if not self._seeking.cancel_called:
            self._seeking.cancel()
            self._note.unlink(missing_ok=True)
        self._lease.deadline = min(anyio.current_time() + self._settings.silence_seconds, self._last_moment)

    def _call_off(self) -> None:
        self._attendance.called_off.set()
        self._last_moment = anyio.current_time() + (
            self._settings.silence_seconds if self._seeking.cancel_called else 0
        )
        self._lease.deadline = min(self._lease.deadline, self._last_moment)

    async def _seek(self, temporal: Temporal) -> None:
        with self._seeking:
            while True:
                try:
                    cause = await self._offer(temporal)
                except Unreachable as error:
                    cause = str(error)
                await self._wait(cause)

    async def _offer(self, temporal: Temporal) -> str:
        """Returns why nobody took the turn. Offers may overlap, since the line belongs to whoever speaks first."""
        line, seconds, last = self._line.encode(), self._settings.silence_seconds, self._attendance.turn.number - 1
        held = await roll_call(temporal, self._ticket, enough=last) if last else {}
        if any(held.values()):
            holder = max(held, key=held.__getitem__)
            await temporal.carry(messages.OFFER, line, temporal.queue_of(holder), seconds, long=True)
            if held[holder] > await self._attendance.saved_turn():
                return f"only {holder} has the latest work, and it is busy"
        answer = await temporal.carry(messages.OFFER, line, self._settings.task_queue, seconds, long=True)
        return _CAUSES.get(
            answer or b"", f"none with a free slot listens to the task queue {self._settings.task_queue}"
        )

    async def _wait(self, cause: str) -> None:
        cause = self._attendance.secrets.mask(cause)
        if cause not in self._causes:
            self._causes.add(cause)
            self._attendance.remark(f"waiting for a worker: {cause}")
        with suppress(OSError):
            self._note.parent.mkdir(exist_ok=True)
            self._note.write_text(cause, "utf-8")
        await anyio.sleep(_PAUSE_SECONDS)


async def roll_call(temporal: Temporal, ticket: str, enough: int | None = None) -> dict[str, int]:
    """The Ticket's last turn on each worker that answers. The workers know, whichever service was active then."""
    held: dict[str, int] = {}
    workers, seconds = await temporal.workers(), temporal.settings.silence_seconds / 2

    async def ask(worker: str) -> None:
        with suppress(Unreachable, ValueError):
            answer = await temporal.carry(messages.ROLL_CALL, ticket.encode(), temporal.queue_of(worker), seconds)
            held[worker] = int(answer or b"")
            if held[worker] == enough:
                tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for worker in workers:
            tasks.start_soon(ask, worker)
    return held


async def living_workers(temporal: Temporal) -> list[str]:
    return sorted(await roll_call(temporal, "T-0"))
