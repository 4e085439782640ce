"""The service's main loop. Each pass decides stops, judges new Triggers, and starts the effects that are due."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Final

import anyio
from anyio.abc import TaskGroup

from eventlog.instants import Instant, after, month_of
from mandated.engine.settings import record_configuration
from mandated.engine.work.spending import review_spending
from mandated.engine.work.spending_month import host_time
from mandated.engine.work.turns import recover
from mandated.home.failures import log_failure
from mandated.home.installation import Installation
from mandated.home.recorded_config import recorded_settings, release
from mandated.queries.health import Condition
from mandated.service.after_upgrade import finish_upgrade
from mandated.service.effects import queue
from mandated.service.effects.deliveries import Replies, Resolutions
from mandated.service.effects.publishing import Publishing
from mandated.service.effects.runner import Handler, Plan, Runner
from mandated.service.effects.turns import Turns
from mandated.service.evals import Evals, Judged
from mandated.service.indexing import Indexer, catch_up_index
from mandated.service.jobs import Jobs
from mandated.service.model_calls import ModelCalls
from mandated.service.recording import erase_old_transcripts, store_left_recordings
from mandated.service.source_intake import SourceIntake
from mandated.service.stops_first import StopsFirstWriter
from mandated.service.teams import TeamReader
from mandated.service.transaction import Transaction
from mandated.service.watchdog import ServiceWatchdog
from mandated.service.watches import SourceWatch
from mandated.service.writer import Unwritable, Writer
from projections.queries import effect_queue
from projections.records import Ticket
from sources.port import Source

_PASS_SECONDS: Final = 2
_FLOOD: Final = 8
"""After a pass that judged this many Triggers, the loop pauses. A larger batch costs less for each."""
_LONGEST_PAUSE_SECONDS: Final = 0.03
_CLEAN_UP_SECONDS: Final = 3600
_LISTEN_RETRY_SECONDS: Final = 30


class Service:
    def __init__(
        self, writer: Writer, installation: Installation, group: TaskGroup, start: int, *, patient: bool
    ) -> None:
        self.writer, self.installation = writer, installation
        self.last_error: str | None = None
        """Why the latest pass failed."""
        self._woken, self._hurried = anyio.Event(), anyio.Event()
        self._wakings = 0
        self._planned_through = 0
        """The latest pass has seen the events up to this position, so they need no other."""
        self._pause_seconds = 0.0
        self._watches: list[SourceWatch] = []
        self._cleaned_up_at: float | None = None
        self._last_pass: Instant | None = None
        self._spending_basis: object = None
        """What the spending limits depended on at the latest pass."""
        self._spending_reviewed: object = None
        self._jobs = jobs = Jobs(group, self._wake)
        self._watchdog = ServiceWatchdog(writer, installation)
        group.start_soon(self._watchdog.run)
        writer.on_append, writer.background = self._on_append, group
        writer.ask_for_pass, writer.end_pause = self._wake, lambda: self._hurried.set()
        self._stops_first = stops_first = StopsFirstWriter(writer)
        self._indexer = Indexer(writer, jobs)
        self._teams = TeamReader(writer, installation, jobs)
        self._evals = Evals(self._teams.holds_judging)
        self._resolutions = Resolutions(stops_first, installation, jobs)
        handlers: list[Handler] = [Replies(stops_first, installation, jobs, start), self._resolutions]
        config, router = installation.config, installation.router
        if installation.executors:
            handlers += [Publishing(stops_first, installation, jobs), Turns(stops_first, installation, jobs)]
        self._effects = Runner(stops_first, jobs, handlers)
        self._model = None
        if router and config.model:
            self._model = ModelCalls(stops_first, jobs, self._evals, router, config.model, patient=patient)

    @property
    def working(self) -> bool:
        return not (self.last_error or self._watchdog.trouble)

    def conditions(self) -> list[Condition]:
        """What needs a person and cannot be read from the log."""
        found = [*self._watchdog.conditions(), *(each for watch in self._watches for each in watch.conditions())]
        if (cause := self.last_error or self._jobs.repeated_failure) and not self._watchdog.trouble:
            advice = "It keeps trying. See the service's output, and `mandated doctor`."
            found.append(Condition("service_failing", "service", "The service's work keeps failing.", advice, cause))
        return found

    async def run_until_idle(self, progress: Callable[[], Awaitable[None]] | None = None) -> None:
        """Run until nothing is left to do. It waits for delayed turns, but not for retries."""
        while True:
            next_turn_in = await self._pass()
            if progress:
                await progress()
            if self._jobs.error:
                raise self._jobs.error
            if self.writer.failure:
                raise Unwritable(self.writer.failure)
            if not (self._woken.is_set() or self._jobs or next_turn_in is not None):
                for watch in self._open_watches(status_only=True):
                    await watch.run_once()
                if not self._woken.is_set():
                    return await catch_up_index(self.writer)
            await self._sleep(next_turn_in)

    async def run_forever(self) -> None:
        async with anyio.create_task_group() as listeners:
            for source in self.installation.sources.values():
                listeners.start_soon(self._listen, source)
            self._watches = self._open_watches(status_only=False)
            for watch in self._watches:
                listeners.start_soon(watch.run_forever)
            while True:
                try:
                    next_turn_in, self.last_error = await self._pass(), None
                except Exception as error:
                    self.last_error = log_failure("a pass", error)
                    await self._pause(_PASS_SECONDS)
                else:
                    if self._pause_seconds:
                        await self._pause(self._pause_seconds)
                    await self._sleep(next_turn_in)

    def intake(self, source: str) -> SourceIntake:
        return SourceIntake(self.writer, self.installation, source)

    def _open_watches(self, *, status_only: bool) -> list[SourceWatch]:
        installation = self.installation
        names = [name for name, each in installation.config.sources.items() if each.keeps_status or not status_only]
        watches = {name: installation.sources[name].watch for name in names}
        return [
            SourceWatch(self.writer, installation, name, watch, lambda: self._wakings)
            for name, watch in watches.items()
            if watch
        ]

    def _wake(self) -> None:
        self._wakings += 1
        self._woken.set()

    def _on_append(self, position: int) -> None:
        self._wakings += 1
        if position > self._planned_through:
            self._woken.set()

    async def _pause(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await self._hurried.wait()

    async def _sleep(self, next_turn_in: float | None) -> None:
        with anyio.move_on_after(_PASS_SECONDS if next_turn_in is None else min(next_turn_in, _PASS_SECONDS)):
            await self._woken.wait()

    async def _pass(self) -> float | None:
        """Returns the seconds until the next turn that waits for a burst of messages to end."""
        self._woken, self._hurried = anyio.Event(), anyio.Event()
        try:
            plan = await self._plan(may_judge=not self.writer.failure)
        except Exception:
            # A Trigger that cannot be judged must hold up neither stops nor effects.
            await self._act(await self._plan(may_judge=False))
            raise
        return await self._act(plan)

    async def _plan(self, *, may_judge: bool) -> Plan:
        """Judges and plans in one command, so that a reply is on its way after one sync."""

        def command(state: Transaction) -> tuple[Judged | None, Plan, Instant]:
            if self._last_pass is None or state.now < self._last_pass:
                queue.shorten_waits(state)
            self._teams.plan(state)
            # Neither recording a stop nor ending its agent may wait for a batch to be judged.
            is_stopping = self.writer.stops.waiting or self._effects.must_cancel(state)
            judged = self._evals.judge(state) if may_judge and not is_stopping else None
            self._indexer.plan(state)
            months = month_of(state.now), month_of(host_time(state))
            self._spending_basis = months, state.global_state.policy, state.global_state.teams_position
            plan = self._effects.plan(state)
            if self._teams.holds_judging(state):
                # An approver or a requester may have left their team while the service was down.
                plan = plan._replace(due=[each for each in plan.due if each[1].kind not in ("turn", "publish")])
            self._planned_through = state.position
            return judged, plan, state.now

        began = time.monotonic()
        judged, plan, self._last_pass = await self._stops_first.submit(command)
        more = self._evals.committed(judged) if judged else not self.writer.failure
        if more:
            self._wake()
        flooded = judged and judged.size >= _FLOOD and not more
        self._pause_seconds = min(3 * (time.monotonic() - began), _LONGEST_PAUSE_SECONDS) if flooded else 0
        return plan

    async def _act(self, plan: Plan) -> float | None:
        self._effects.cancel(plan)
        if self.writer.failure:
            # Whatever was started now could not be recorded, and would be done again.
            return None
        await self._review_spending()
        self._effects.start(plan)
        self._teams.start()
        self._indexer.start_if_due()
        if self._model:
            await self._model.start()
        if self._cleaned_up_at is None or time.monotonic() - self._cleaned_up_at > _CLEAN_UP_SECONDS:
            self._cleaned_up_at = time.monotonic()
            self._jobs.start("clean-up", self._clean_up)
        return plan.next_turn_in

    async def _review_spending(self) -> None:
        if (basis := self._spending_basis) != self._spending_reviewed:
            await self._stops_first.decide(review_spending)
            self._spending_reviewed = basis

    async def _listen(self, source: Source) -> None:
        intake = self.intake(source.name)
        await self._teams.wait_for_first_reads(source.name)
        while True:
            try:
                await intake.forget_health("error")
                await source.listen(intake)
                return await intake.forget_health("caught_up_at")
            except Exception as error:
                cause = log_failure(f"listening to {source.name}", error)
            try:
                await intake.failed(cause)
            except Exception as error:
                log_failure(f"recording the health of {source.name}", error)
            await anyio.sleep(_LISTEN_RETRY_SECONDS)

    async def _clean_up(self) -> None:
        await self.writer.submit(effect_queue.delete_old_tries)
        await self.writer.submit(self._resolutions.withdraw_orphans)
        await finish_upgrade(self.writer)
        if days := self.installation.config.keep_transcripts_days:
            while await self._stops_first.submit(partial(erase_old_transcripts, days)):
                pass
        # The executors share the folder of workspaces, so any of them can clean it.
        if not (executor := next(iter(self.installation.executors.values()), None)):
            return
        ids = await executor.workspaces()
        keep_days = {name: each.keep_days for name, each in self.installation.config.all_executors.items()}

        def is_expired(ticket: Ticket, now: Instant) -> bool:
            days = keep_days.get(ticket.last_executor, max(keep_days.values()))
            return ticket.ended_at is not None and ticket.ended_at <= after(now, -days * 86_400)

        def expired(state: Transaction) -> list[str]:
            return [each.id for each in filter(None, map(state.tickets.get, ids)) if is_expired(each, state.now)]

        for id in await self.writer.submit(expired):
            if id not in self._jobs:
                self._jobs.start(id, executor.discard, id)


@asynccontextmanager
async def running(writer: Writer, installation: Installation, *, patient: bool) -> AsyncIterator[Service]:
    """With `patient`, a failed model call is retried after a back-off. On exit, running turns are interrupted."""
    await store_left_recordings(writer, installation.home.path)
    await writer.submit(lambda state: state.run(recover(state)))
    settings = recorded_settings(installation.config)
    await writer.submit(lambda state: state.run(record_configuration(state, release(), settings)))
    start = await writer.submit(lambda state: state.position)
    try:
        async with anyio.create_task_group() as jobs:
            try:
                yield Service(writer, installation, jobs, start, patient=patient)
            finally:
                writer.background = None
                jobs.cancel_scope.cancel()
    finally:
        # The next start does this too, so a shutdown need not wait for a log that cannot be written.
        if not writer.trouble:
            await store_left_recordings(writer, installation.home.path)
            await writer.submit(lambda state: state.run(recover(state)))
