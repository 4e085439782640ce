"""The real service on a machine that crashes, restarts and runs out of disk."""

import errno
import json
import logging
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple
from unittest import mock

import anyio
import anyio.lowlevel
import msgspec
import sqlalchemy as sa

from eventlog.store import Log
from mandated.commands import requests
from mandated.engine.state import Refused
from mandated.home.clock import log_time
from mandated.home.config import Config
from mandated.home.folder import Home, LockLost
from mandated.home.installation import Installation
from mandated.maintenance.restore.carry_over import carry_over
from mandated.maintenance.restore.replaced_log import ReplacedLog, read_replaced
from mandated.service.passes import running
from mandated.service.stopping import NotRecorded
from mandated.service.transaction import Transaction
from mandated.service.writer import Unwritable, Writer
from tests.simulation.outside import SimulatedSource, WilfulExecutor, WilfulModel
from tests.simulation.people import OPERATOR, SOURCES
from tests.simulation.promises import REBUILT, SOUND

_READERS_OF_THE_CLOCK = (
    "home.clock",
    *(f"service.{name}" for name in ("passes", "model_calls", "writer", "jobs", "watchdog", "pending_stops")),
    "service.teams",
    "service.effects.runner",
)


class Limits(NamedTuple):
    slots: int
    calls_per_day: int
    candidates_per_call: int
    turns_per_ticket: int
    tokens_per_ticket: int
    unattended_turns: int
    inferred_tickets_per_day: int
    stranger_megabytes_per_day: float


class _AskForPass:
    async def perform(self, context):
        context.writer.ask_for_pass()


class Machine:
    def __init__(self, world, has_model, *, perfect_disk=False):
        """A perfect disk never fails and takes no time."""
        self.world, self.has_model, self._perfect_disk = world, has_model, perfect_disk
        self._context = self._life = self._connection = None
        self._while_down = []
        self.executor_class = WilfulExecutor

    async def perform(self, request):
        """Tries until the service takes or refuses it."""
        for _ in range(100):
            try:
                if self._context:
                    return await request.perform(self._context)
            except Refused:
                return None
            except (LockLost, Unwritable, NotRecorded):
                pass
            await anyio.sleep(0.3)
        raise AssertionError(f"the service never took {request}")

    async def wake(self):
        """When a message would: if the service is down, at the first retry that finds it up."""
        await self.perform(_AskForPass())

    def end_life(self, *, crash):
        if self._context:
            self._context.writer.lost |= crash
            self._life.cancel()

    async def restore(self, backup, *, lost):
        """Ends the service, and does what `mandated restore` does with the log."""
        self._while_down.append((backup, lost, done := anyio.Event()))
        self.end_life(crash=self.world.dice.random() < 0.7)
        await done.wait()

    def _restore(self, backup, lost):
        world, disk = self.world, self.world.disk
        # Nobody restores a backup within a minute.
        world.clock.seconds += 60
        disk.put_back(backup.database)
        with disk.log.connect() as connection, disk.replaced.connect() as replaced:
            old = ReplacedLog() if lost else read_replaced(Log(replaced), Log(connection))
            state = Transaction(connection, self._install())
            state.now = log_time(connection)
            carry_over(state, old, OPERATOR)
            connection.commit()
            world.was_restored(backup, _events(connection, after=0), lost=lost)

    async def supervise(self):
        world = self.world
        while True:
            while self._while_down:
                backup, lost, done = self._while_down.pop(0)
                self._restore(backup, lost)
                self.compare_with_a_rebuild()
                done.set()
            self.has_model ^= world.mishap(0.1)
            installation = self._install()
            with world.disk.log.connect() as self._connection:
                writer = Writer(self._connection, installation, world.clock.now)
                self._context = requests.Context(writer, installation)
                world.service_starts()
                with anyio.CancelScope() as self._life, suppress(LockLost, Unwritable):
                    async with running(writer, installation, patient=True) as service:
                        await service.run_forever()
                # Whoever is still inside the writer leaves before its connection goes.
                writer.lost = True
                with suppress(LockLost):
                    await writer.submit(lambda state: None)
            self._context = None
            await world.delay(2)
            self.compare_with_a_rebuild()

    def compare_with_a_rebuild(self):
        differing = self.world.disk.differences()
        self.world.referee.require(not differing, REBUILT, differing)

    def _install(self):
        world, home, budgets = self.world, Home(self.world.disk.folder), self.world.limits._asdict()
        model = {name: budgets.pop(name) for name in ("calls_per_day", "candidates_per_call")}
        config = {
            "sources": {name: {"kind": "inbox", "repository": "shop.git"} for name in SOURCES},
            "executor": {"kind": "command", "command": ["agent"], "slots": budgets.pop("slots")},
            "budgets": budgets,
            "health": {"min_free_megabytes": 0},
        }
        if self.has_model:
            config["model"] = {"base_url": "http://model.invalid", "name": "simulated", **model}
        home.config = msgspec.convert(config, Config)
        home.database, home._readers = world.disk.log.url, world.disk.readers
        installation = Installation(home, {})
        installation.sources = {name: SimulatedSource(world, name) for name in SOURCES}
        installation._workplaces = world.witness.workplaces
        installation.executors = {"default": self.executor_class(world)}
        return installation

    async def _in_thread(self, work, *arguments, limiter=None, abandon_on_cancel=False):
        """In place of threads. The writer's is the one with a limiter, and a commit that appends takes time."""
        await anyio.lowlevel.checkpoint()
        if limiter is None:
            return work(*arguments)
        world, writer = self.world, self._context.writer
        self._connection.commit = self._commit
        try:
            result = work(*arguments)
        finally:
            del self._connection.commit
        appended = _events(self._connection, after=len(world.referee.events))
        world.committed(appended)
        if appended and not self._perfect_disk:
            with anyio.CancelScope(shield=True):
                await world.delay(0.15)
        if writer.lost:
            raise LockLost
        return result

    def _commit(self):
        """The disk may be full, and a crash may come just before or after."""
        world = self.world
        if not self._perfect_disk and Log(self._connection).head().position > len(world.referee.events):
            if world.disk_is_full():
                world.referee.disturbed_at = world.clock.seconds
                raise OSError(errno.ENOSPC, "No space left on device")
            if world.mishap(0.005):
                self.end_life(crash=True)
            if self._context.writer.lost and world.dice.random() < 0.5:
                raise LockLost
        sa.Connection.commit(self._connection)

    @contextmanager
    def in_place_of_the_real_one(self):
        def logged(_, *parts, exc_info=None):
            trace = exc_info and logging.Formatter().formatException((type(exc_info), exc_info, exc_info.__traceback__))
            self.world.referee.require(not trace, SOUND, f"{parts}\n{trace}")

        stand_ins = {
            "anyio.to_thread.run_sync": self._in_thread,
            "mandated.assessment.model.ModelRouter": lambda settings, environ: WilfulModel(self.world, settings),
            "mandated.home.failures.logger.warning": logged,
            "mandated.home.clock.wall_clock": self.world.clock.now,
            **{f"mandated.{module}.time": self.world.clock for module in _READERS_OF_THE_CLOCK},
        }
        with ExitStack() as patches:
            for target, stand_in in stand_ins.items():
                patches.enter_context(mock.patch(target, stand_in))
            yield


def _events(connection, after):
    query = "SELECT position, at, type, data FROM events WHERE position > ?"
    rows = connection.connection.driver_connection.execute(query, [after])
    return [(*head, json.loads(data)) for *head, data in rows]
