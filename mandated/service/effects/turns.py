"""Running agents' turns, as many at once as each executor has slots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import anyio
import anyio.lowlevel

from eventlog.arrivals import Arrival, source_of
from eventlog.events import Agent
from eventlog.vocabulary import DEFAULT_EXECUTOR, TurnOutcome
from executors.port import Repository, Turn, TurnResult
from mandated.assessment.prompts import Prompts
from mandated.engine.work.tickets import ask_again
from mandated.engine.work.turns import end_turn, in_force, is_running, start_turn
from mandated.home.exposure import exposure
from mandated.home.failures import log_failure
from mandated.home.installation import missing_executor
from mandated.home.repositories import destination_of
from mandated.queries.health import SHOWS_IN_HEALTH
from mandated.service.briefing import brief, executor_prompt
from mandated.service.effects import queue
from mandated.service.effects.runner import Attempt, Handler
from mandated.service.host import TurnHost, backstory_of
from mandated.service.images import read_messages, with_images
from mandated.service.recording import recording
from mandated.service.transaction import Transaction
from projections.records import Effect, RunningTurn
from projections.thread_keys import place_id_of
from sources.port import CHANGED, Changed, ReadMessage, SourceError

_RETRY_SECONDS: Final = 2
_EXIT_SECONDS: Final = 10


class _Prepared(NamedTuple):
    repository: Repository | None
    backstory: Mapping[str, Sequence[Arrival]]
    problem: str | None = None


@dataclass
class Turns(Handler):
    """The part of a turn that is retried is asking the Sources for what it needs. The agent runs only after that."""

    kind = "turn"
    _agents: dict[str, int] = field(default_factory=dict, init=False)
    """By Ticket, the number of the turn whose agent is running."""

    def due(self, state: Transaction) -> list[Effect]:
        found = []
        for name in state.global_state.executors:
            if (slots := self._slots(name)) and len(self._running_on(name)) <= slots:
                for urgent in (True, False):
                    found += queue.due(state, "turn", slots + 1 + len(self.jobs), executor=name, urgent=urgent)
        if found and self.installation.home.free_bytes() < self.installation.config.health.min_free_megabytes * 1024**2:
            return []
        return sorted(found, key=lambda effect: effect.place)

    def has_room(self, effect: Effect) -> bool:
        running = self._running_on(effect.executor)
        slots, taken = self._slots(effect.executor), len(running)
        if effect.for_stranger:
            return taken < slots and sum(each.for_stranger for each in running) < max(1, slots - 1)
        # One extra slot is kept for a turn that a person is waiting for.
        return taken < slots + effect.urgent

    def _slots(self, executor: str) -> int:
        """Tickets wait for a missing `[executor]`. Those of any other missing executor get a slot to fail in."""
        settings = self.installation.config.all_executors.get(executor)
        return settings.slots if settings else int(executor != DEFAULT_EXECUTOR)

    def _running_on(self, executor: str) -> list[Effect]:
        return [each for each in self.running.copy() if each.executor == executor]

    def called_off(self, state: Transaction) -> list[tuple[str, float]]:
        """An agent gets a few seconds to exit only if its own Report ended the Ticket."""
        return [
            (id, _EXIT_SECONDS if is_running(state.tickets[id], turn) else 0)
            for id, turn in self._agents.copy().items()
            if not in_force(state.tickets[id], turn)
        ]

    def attempt(self, state: Transaction, effect: Effect) -> Attempt[_Prepared | None]:
        installation, ticket = self.installation, state.tickets[effect.ticket or ""]
        destination = destination_of(installation, state, ticket)
        source, threads = source_of(ticket.thread), {name: place_id_of(state, name) for name in ticket.threads}
        missing = None if effect.executor in installation.config.all_executors else missing_executor(ticket)
        own_threads = {name: state.thread(name).public for name in threads if ticket.owns_thread(name)}

        async def prepare() -> _Prepared | None:
            """None if what the request was about has changed since it was written."""
            if CHANGED in destination.request.facts:
                return None
            if refusal := missing or await exposure(installation, source, own_threads):
                return _Prepared(None, {}, refusal)
            try:
                repository = await destination.repository()
            except Changed:
                return None
            backstory = {name: await backstory_of(installation, name, place_id) for name, place_id in threads.items()}
            return _Prepared(repository, backstory)

        async def take_turn(prepared: _Prepared | None) -> None:
            if prepared is None:
                await self.writer.decide(ask_again, ticket.id)
            elif started := await self.writer.submit(lambda state: self._begin(state, effect, prepared)):
                await self._run(ticket.id, *started, prepared.problem)

        return Attempt(
            effects=[effect],
            doing=f"preparing {ticket.id}",
            perform=prepare,
            finish=take_turn,
            give_up=lambda cause: take_turn(_Prepared(None, {}, f"its repository could not be reached: {cause}")),
        )

    def is_hopeless(self, state: Transaction, effect: Effect, error: Exception, failures: int) -> bool:
        return failures >= SHOWS_IN_HEALTH or not isinstance(error, SourceError)

    def _begin(self, state: Transaction, effect: Effect, prepared: _Prepared) -> tuple[RunningTurn, Turn] | None:
        ticket = state.tickets[effect.ticket or ""]
        # A retry has moved it to another executor's queue.
        if ticket.executor != effect.executor:
            return None
        refusals, settings = ticket.refusals, self.installation.config.all_executors.get(ticket.executor)
        # A worker runs the turn with its own settings, and reports them.
        agent = (Agent(price=settings.price) if settings.temporal else settings.agent()) if settings else None
        running = state.run(start_turn(state, ticket.id, Prompts(state.saved_prompts()).revisions, agent))
        if running is None:
            return None
        state.flush_log()
        prompt = executor_prompt(state, ticket, settings, has_repository=prepared.repository is not None)
        return running, Turn(
            number=running.number,
            briefing=brief(state, ticket, running, prompt, refusals, prepared.backstory),
            repository=prepared.repository,
            seconds=self.installation.budgets.minutes_per_turn * 60,
            executor=ticket.executor,
        )

    async def _run(self, id: str, running: RunningTurn, turn: Turn, problem: str | None) -> None:
        result, cancelled = TurnResult("not_started", problem), False
        if problem is None:
            async with recording(self.writer, self.installation.home.path, id, running.number):
                with self.writer.stops.cancelling(id) as scope:
                    self._agents[id] = running.number
                    try:
                        result = await self._execute(id, running, turn)
                    finally:
                        del self._agents[id]
            cancelled = scope.cancelled_caught
        cause = self.mask(result.cause) if result.cause else None
        outcome: TurnOutcome = "cancelled" if cancelled else result.outcome
        # The Ticket gets no other turn until this is recorded, so keep trying, even while the disk is full.
        while True:
            try:
                return await self.writer.decide(end_turn, id, running.number, outcome, cause, result.is_public)
            except Exception as error:
                log_failure(f"recording the end of {id}'s turn", error)
                self.jobs.fail(error)
                await anyio.sleep(_RETRY_SECONDS)

    async def _execute(self, id: str, running: RunningTurn, turn: Turn) -> TurnResult:
        def messages_if_running(state: Transaction) -> list[ReadMessage] | None:
            ticket = state.tickets[id]
            return read_messages(state, ticket, turn.briefing) if is_running(ticket, running.number) else None

        try:
            # A stop may have been committed with the start, before this turn could be cancelled.
            if (messages := await self.writer.submit_with_retry(messages_if_running)) is None:
                return TurnResult("finished")
            await anyio.lowlevel.checkpoint_if_cancelled()
            turn = await with_images(turn, messages, self.installation.sources)
            host = TurnHost(self.writer, self.installation, id, running)
            return await self.installation.executors[turn.executor].run(turn, host)
        except Exception as error:
            log_failure(f"the turn of {id}", error)
            return TurnResult("failed", "The turn failed because of an error on the host. An operator can see why.")
