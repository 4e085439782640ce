"""Running due turns within the slots, and ending those that the log has called off."""

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import anyio
import anyio.lowlevel

from eventlog.arrivals import Arrival, source_of
from eventlog.vocabulary import TurnOutcome
from executors.masking import masked
from executors.port import Executor, Repository, Turn, TurnResult
from executors.settings import ExecutorSettings
from mandated.engine.tickets import ask_again
from mandated.engine.turns import end_turn, in_force, is_running, start_turn
from mandated.runtime import effects
from mandated.runtime.briefing import brief, executor_prompt
from mandated.runtime.exposure import exposure
from mandated.runtime.failures import logged
from mandated.runtime.health import free_bytes
from mandated.runtime.host import TurnHost, backstory_of
from mandated.runtime.installation import Installation
from mandated.runtime.jobs import Jobs
from mandated.runtime.repositories import destination_of
from mandated.runtime.transaction import Transaction
from mandated.runtime.writer import Writer
from projections.records import Effect, RunningTurn
from sources.port import CHANGED, Changed, Later, SourceError

_RETRY_SECONDS: Final = 2
_LAST_WORDS_SECONDS: Final = 10


class _Prepared(NamedTuple):
    repository: Repository | None
    backstory: Mapping[str, Sequence[Arrival]]
    problem: str | None = None


def disk_is_low(installation: Installation) -> bool:
    return free_bytes(installation) < installation.config.health.min_free_megabytes * 1024**2


class Turns:
    """A Ticket's id names its job, so its turns, its publishing and its clean-up never overlap."""

    def __init__(
        self, writer: Writer, installation: Installation, jobs: Jobs, executor: Executor, settings: ExecutorSettings
    ) -> None:
        self._writer, self._installation, self._jobs = writer, installation, jobs
        self._executor, self._settings = executor, settings
        self._slots_taken = self._taken_by_strangers = 0
        self._running: dict[str, tuple[int, anyio.CancelScope]] = {}

    def called_off(self, state: Transaction) -> list[tuple[anyio.CancelScope, float]]:
        """Each with the seconds that it has left: none, unless its own Report ended the Ticket."""
        return [
            (scope, _LAST_WORDS_SECONDS if is_running(state.tickets[id], turn) else 0)
            for id, (turn, scope) in self._running.copy().items()
            if not in_force(state.tickets[id], turn)
        ]

    def due(self, state: Transaction) -> list[Effect]:
        if self._slots_taken > self._settings.slots:
            return []
        limit = self._settings.slots + 1 + len(self._jobs)
        found = effects.due(state, "turn", limit, urgent=True) + effects.due(state, "turn", limit)
        return sorted(found, key=lambda effect: effect.place)

    def start(self, due: Sequence[Effect]) -> None:
        if due and disk_is_low(self._installation):
            return
        for effect in due:
            if effect.ticket and effect.ticket not in self._jobs and self._has_slot_for(effect):
                self._slots_taken += 1
                self._taken_by_strangers += effect.for_stranger
                self._jobs.start(effect.ticket, self._take, effect.ticket, effect)

    def _has_slot_for(self, effect: Effect) -> bool:
        slots = self._settings.slots
        if effect.for_stranger:
            return self._slots_taken < slots and self._taken_by_strangers < max(1, slots - 1)
        # One slot more is kept for a turn that a person is waiting for.
        return self._slots_taken < slots + effect.urgent

    async def _take(self, id: str, effect: Effect) -> None:
        try:
            prepared = await self._prepare(id, effect)
            if prepared and (started := await self._writer.submit(lambda state: self._begin(state, id, prepared))):
                await self._run(id, *started, prepared.problem)
        finally:
            self._slots_taken -= 1
            self._taken_by_strangers -= effect.for_stranger

    async def _prepare(self, id: str, effect: Effect) -> _Prepared | None:
        """Ask the Sources for what the turn needs. None: it is tried again later, if it is still due."""
        destination, source, threads, own_threads, failures = await self._writer.submit(
            lambda state: (
                destination_of(self._installation, ticket := state.tickets[id], state.triggers[ticket.mandate.trigger]),
                source_of(ticket.thread),
                list(ticket.threads),
                {name: state.thread(name).public for name in ticket.threads if ticket.owns_thread(name)},
                effects.failures_of(state, effect),
            )
        )
        if CHANGED in destination.request.facts:
            await self._writer.decide(ask_again, id)
            return None
        try:
            if refusal := await exposure(self._installation, source, own_threads):
                return _Prepared(None, {}, refusal)
            repository = await destination.repository()
            return _Prepared(repository, {name: await backstory_of(self._installation, name) for name in threads})
        except Changed:
            await self._writer.decide(ask_again, id)
        except Later as later:
            seconds = later.seconds
            await self._writer.submit(lambda state: effects.defer(state, effect, seconds))
        except Exception as error:
            cause = masked(logged(f"preparing {id}", error), self._installation.secrets())
            if failures + 1 >= effects.SHOWS_IN_HEALTH or not isinstance(error, SourceError):
                return _Prepared(None, {}, f"its repository could not be reached: {cause}")
            await self._writer.submit(lambda state: effects.note_failure(state, [effect], cause))
        return None

    def _begin(self, state: Transaction, id: str, prepared: _Prepared) -> tuple[RunningTurn, Turn] | None:
        ticket = state.tickets[id]
        refusals = ticket.refusals
        running = state.run(start_turn(state, id, state.prompts_in_force().revisions))
        if running is None:
            return None
        state.flush_log()
        prompt = executor_prompt(
            state,
            ticket,
            has_repository=prepared.repository is not None,
            tools="mcp" if self._settings.kind == "acp" else "stdout",
        )
        return running, Turn(
            number=running.number,
            briefing=brief(state, ticket, running, prompt, refusals, prepared.backstory),
            repository=prepared.repository,
            seconds=self._installation.budgets.minutes_per_turn * 60,
        )

    async def _run(self, id: str, running: RunningTurn, turn: Turn, problem: str | None) -> None:
        result, cancelled = TurnResult("not_started", problem), False
        if problem is None:
            with self._writer.stops.cancelling(id) as scope:
                self._running[id] = running.number, scope
                try:
                    result = await self._execute(id, running, turn)
                finally:
                    del self._running[id]
            cancelled = scope.cancelled_caught
        cause = masked(result.cause, self._installation.secrets()) if result.cause else None
        outcome: TurnOutcome = "cancelled" if cancelled else result.outcome
        # Until its end is recorded the Ticket can have no other turn, so a full disk is waited out.
        while True:
            try:
                return await self._writer.decide(end_turn, id, running.number, outcome, cause)
            except Exception as error:
                logged(f"recording the end of {id}'s turn", error)
                self._jobs.fail(error)
                await anyio.sleep(_RETRY_SECONDS)

    async def _execute(self, id: str, running: RunningTurn, turn: Turn) -> TurnResult:
        try:
            # A stop may have been committed with the start, before this turn could be called off.
            if not await self._writer.insist(lambda state: is_running(state.tickets[id], running.number)):
                return TurnResult("finished")
            await anyio.lowlevel.checkpoint_if_cancelled()
            return await self._executor.run(turn, TurnHost(self._writer, self._installation, id, running))
        except Exception as error:
            logged(f"the turn of {id}", error)
            return TurnResult("failed", "The host could not carry the turn through; an operator can see why.")
