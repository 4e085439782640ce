"""One seed's run: the real service and store among simulated people, in simulated time. All chance is the seed's."""

import errno
import json
import logging
import sqlite3
from contextlib import ExitStack, closing, contextmanager, suppress
from random import Random
from unittest import mock

import anyio
import anyio.lowlevel
import msgspec
import sqlalchemy as sa

from eventlog.database import connect
from eventlog.store import Log
from mandated.audit.simulate.replay import simulate
from mandated.commands import requests
from mandated.engine.state import Refused
from mandated.home.config import Config
from mandated.home.folder import Home, LockLost
from mandated.home.init import create_home
from mandated.home.installation import Installation
from mandated.service.passes import running
from mandated.service.stopping import NotRecorded
from mandated.service.writer import Unwritable, Writer
from projections.folds import fold_page
from projections.snapshot import Snapshot
from projections.tables import LIVE
from projections.working_set import WorkingSet
from tests.simulation import people
from tests.simulation.clock import Clock
from tests.simulation.outside import Place, WilfulExecutor, WilfulModel
from tests.simulation.referee import NOT_LOST, REBUILT, SIMULATED, SOUND, Referee

STEPS = 24
_READERS_OF_THE_CLOCK = (
    "home.clock",
    *(f"service.{name}" for name in ("passes", "model_calls", "writer", "jobs", "watchdog", "pending_stops")),
    "service.effects.runner",
)


class Disk:
    """Two real SQLite files, emptied for each seed: the log, and one to rebuild its projections in."""

    def __init__(self, folder):
        self.folder, home = folder, Home(folder)
        create_home(home, "", "")
        self._empty = sqlite3.connect(":memory:")
        with closing(sqlite3.connect(home.database_file)) as new:
            new.backup(self._empty)
        self.log, self.spare = (connect(sa.make_url(f"sqlite:///{folder}/{name}"), writer=True) for name in "ab")
        for engine in (self.log, self.spare):
            # A crash here is of the process, never of the machine, so a real sync would only cost time.
            sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = OFF"))
            self.empty(engine)
        self.readers = connect(self.log.url)

    def empty(self, engine):
        with engine.connect() as connection:
            self._empty.backup(connection.connection.driver_connection)

    def differences(self):
        """The tables that folding the log afresh would fill otherwise."""
        with self.log.connect() as live, self.spare.connect() as fresh:
            state = WorkingSet(fresh, LIVE)
            for page in Log(live).pages():
                fold_page(state, page)
            return [each.name for each in LIVE if _rows(live, each.name) != _rows(fresh, each.name)]

    def close(self):
        self._empty.close()
        self.log.dispose()
        self.spare.dispose()
        self.readers.dispose()


def _rows(connection, table):
    return connection.connection.driver_connection.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall()


class World:
    def __init__(self, disk, seed):
        self.disk, self.dice, self.clock = disk, Random(seed), Clock()
        self.referee = Referee(self.clock)
        self.calm = False
        self._has_model = self.dice.random() < 0.5
        self._context = self._life = self._connection = None

    def run(self):
        """Returns the referee."""
        self.disk.empty(self.disk.log)
        for saved in self.disk.folder.glob("pending-stop.*"):
            saved.unlink()
        with self._in_place_of_the_real_world():
            anyio.run(self._main, backend_options={"loop_factory": self.clock.loop})
        if not self.referee.broken:
            self._inspect()
        return self.referee

    def mishap(self, chance):
        return not self.calm and self.dice.random() < chance

    async def delay(self, longest):
        await anyio.sleep(longest * self.dice.random() ** 2 + 0.001)

    def some_ticket(self):
        return f"T-{self.dice.randint(1, max(1, len(self.referee.tickets)))}"

    def some_thread(self):
        usual = ["near:1", "near:1", "near:1", "near:2", "near:2", "near:3", "near:1-moved", "far:1"]
        return self.dice.choice([*usual, *self.pull_requests() * 3])

    def pull_requests(self):
        return [name for name in self.referee.threads if name.endswith("/pr")]

    async def _main(self):
        async with anyio.create_task_group() as machine:
            machine.start_soon(self._supervise)
            await self._insist(
                requests.ApplyPolicy(policy=people.some_policy(self.dice), origin="", person=people.OPERATOR)
            )
            async with anyio.create_task_group() as errands:
                for _ in range(STEPS):
                    await self.delay(2)
                    errands.start_soon(self._step)
            await self._come_to_rest()
            self._end_life(crash=True)
            machine.cancel_scope.cancel()

    async def _step(self):
        roll = self.dice.random()
        if roll < 0.72:
            await self._post()
        elif roll < 0.92:
            await self._insist(people.some_command(self))
        elif roll < 0.95:
            await self._insist(requests.SetPaused(paused=True, person=people.OPERATOR))
            await self.delay(10)
            await self._insist(requests.SetPaused(paused=False, person=people.OPERATOR))
        else:
            self._end_life(crash=self.dice.random() < 0.8)

    async def _post(self):
        """Late, and so out of order; perhaps twice; and again for as long as it is not acknowledged."""
        arrivals = [people.some_arrival(self) for _ in range(self.dice.choice([1, 1, 1, 2]))]
        for history in self.dice.choices([(False,), (False, False), (True, False)], [8, 1.5, 0.5])[0]:
            await self.delay(2)
            for source in people.SOURCES:
                if batch := [arrival for arrival in arrivals if arrival.key.startswith(source)]:
                    receive = requests.Receive(source=source, arrivals=batch, history=history, person=people.OPERATOR)
                    await self._insist(receive)
                    self.referee.acknowledged.update(() if history else (arrival.key for arrival in batch))

    async def _insist(self, request):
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

    async def _come_to_rest(self):
        self.calm = True
        events = self.referee.events
        for _ in range(25):
            before = len(events)
            await anyio.sleep(4)
            if len(events) == before:
                # Past every back-off, and into another day's budgets.
                self.clock.seconds += 86_400
                await self._insist(requests.JudgeHistory())
                await anyio.sleep(4)
                if len(events) == before:
                    return
        self.referee.require(False, SOUND, "it never comes to rest")

    async def _supervise(self):
        while True:
            self._has_model ^= self.mishap(0.1)
            installation = self._install()
            with self.disk.log.connect() as self._connection:
                writer = Writer(self._connection, installation, self.clock.now)
                self._context = requests.Context(writer, installation)
                with anyio.CancelScope() as self._life, suppress(LockLost, Unwritable):
                    async with running(writer, installation, patient=True) as service:
                        await service.run_forever()
                # Whoever is still inside the writer leaves before its connection goes.
                writer.lost = True
                with suppress(LockLost):
                    await writer.submit(lambda state: None)
            self._context = None
            await self.delay(2)
            self._compare_with_a_rebuild()

    def _end_life(self, *, crash):
        if self._context:
            self._context.writer.lost |= crash
            self._life.cancel()

    def _install(self):
        dice, home = self.dice, Home(self.disk.folder)
        tight = {"turns_per_ticket": 3, "tokens_per_ticket": 1000, "unattended_turns": 1, "inferred_tickets_per_day": 1}
        config = {
            "sources": {name: {"kind": "inbox", "repository": "shop.git"} for name in people.SOURCES},
            "executor": {"kind": "command", "command": ["agent"], "slots": dice.choice([1, 4])},
            "budgets": {name: limit for name, limit in tight.items() if dice.random() < 0.3},
            "health": {"min_free_megabytes": 0},
        }
        if self._has_model:
            limits = {"calls_per_day": dice.choice([8, 2000, 2000]), "candidates_per_call": dice.choice([2, 20])}
            config["model"] = {"base_url": "http://model.invalid", "name": "simulated", **limits}
        home.config = msgspec.convert(config, Config)
        home.database, home._readers = self.disk.log.url, self.disk.readers
        installation = Installation(home, {})
        installation.sources = {name: Place(self, name) for name in people.SOURCES}
        installation.executor = WilfulExecutor(self)
        return installation

    async def _in_thread(self, work, *arguments, limiter=None, abandon_on_cancel=False):
        """In place of threads. The writer's is the one with a limiter, and a commit that appends takes time."""
        await anyio.lowlevel.checkpoint()
        if limiter is None:
            return work(*arguments)
        writer, raw = self._context.writer, self._connection.connection.driver_connection
        with mock.patch.object(self._connection, "commit", self._commit):
            result = work(*arguments)
        rows = raw.execute("SELECT position, type, data FROM events WHERE position > ?", [len(self.referee.events)])
        if appended := [(position, kind, json.loads(data)) for position, kind, data in rows]:
            self.referee.committed(appended)
            with anyio.CancelScope(shield=True):
                await self.delay(0.15)
        if writer.lost:
            raise LockLost
        return result

    def _commit(self):
        """The disk may be full, and a crash may come just before or after."""
        if Log(self._connection).head().position > len(self.referee.events):
            if self.mishap(0.015):
                raise OSError(errno.ENOSPC, "No space left on device")
            if self.mishap(0.005):
                self._end_life(crash=True)
            if self._context.writer.lost and self.dice.random() < 0.5:
                raise LockLost
        sa.Connection.commit(self._connection)

    def _compare_with_a_rebuild(self):
        differing = self.disk.differences()
        self.referee.require(not differing, REBUILT, differing)

    def _inspect(self):
        referee = self.referee
        self._compare_with_a_rebuild()
        referee.at_rest()
        with self.disk.log.connect() as connection:
            state = Snapshot(connection)
            busy = [ticket.id for ticket in state.live_tickets() if ticket.turn_due or ticket.turn or ticket.publishing]
            referee.require(not busy, NOT_LOST, f"{busy} never got on")
            result = simulate(state, state.policy(referee.hash))
        differing = [row.id for row in (*result.flips, *result.needs_assessment, *result.redacted)]
        differing = [id for id in differing if referee.decided_under[id] == referee.hash]
        referee.require(not differing and not result.tickets, SIMULATED, differing)

    @contextmanager
    def _in_place_of_the_real_world(self):
        def logged(_, *parts, exc_info=None):
            trace = exc_info and logging.Formatter().formatException((type(exc_info), exc_info, exc_info.__traceback__))
            self.referee.require(not trace, SOUND, f"{parts}\n{trace}")

        stand_ins = {
            "anyio.to_thread.run_sync": self._in_thread,
            "mandated.assessment.model.ModelRouter": lambda settings, environ: WilfulModel(self, settings),
            "mandated.home.failures.logger.warning": logged,
            **{f"mandated.{module}.time": self.clock for module in _READERS_OF_THE_CLOCK},
        }
        with ExitStack() as patches:
            for target, stand_in in stand_ins.items():
                patches.enter_context(mock.patch(target, stand_in))
            yield
