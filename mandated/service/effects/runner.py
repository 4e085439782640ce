"""The one runner of effects. A handler says what to do; the runner retries, defers and gives up."""

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final, Generic, NamedTuple, TypeVar

import anyio

from eventlog.instants import seconds_between
from eventlog.masking import masked
from mandated.home.failures import log_failure
from mandated.home.installation import Installation
from mandated.service.effects import queue
from mandated.service.jobs import Jobs
from mandated.service.stops_first import StopsFirstWriter
from mandated.service.transaction import Transaction
from mandated.service.writer import Unwritable
from projections.queries import effect_queue
from projections.records import Effect, EffectKind
from sources.port import Later

R = TypeVar("R")

_REPLIES_FIRST_SECONDS: Final = 0.25


@dataclass(kw_only=True)
class Attempt(Generic[R]):
    """One try at an effect, or at a batch of them."""

    effects: Sequence[Effect]
    doing: str
    """For the service's output, as in "publishing T-1 failed"."""
    perform: Callable[[], Awaitable[R]]
    """The part that can fail outside, and is then retried."""
    finish: Callable[[R], Awaitable[None]] | None = None
    """Gets the result of `perform`."""
    give_up: Callable[[str], Awaitable[None]]
    """Gets the cause, with secrets masked, and records that the effect will not happen."""


@dataclass
class Handler(ABC):
    """One kind of effect."""

    kind: ClassVar[EffectKind]
    refusals: ClassVar[tuple[type[Exception], ...]] = ()
    """Errors that mean "never". The runner gives up at once, and their message is the cause."""
    writer: StopsFirstWriter
    installation: Installation
    jobs: Jobs
    running: list[Effect] = field(default_factory=list, init=False)
    """Kept up to date by the runner."""

    @abstractmethod
    def due(self, state: Transaction) -> list[Effect]:
        """The effects to start, in order."""

    @abstractmethod
    def attempt(self, state: Transaction, effect: Effect) -> Attempt[Any] | None:
        """Read what the next try needs. None if there is nothing left to do."""

    def has_room(self, effect: Effect) -> bool:
        return True

    def is_hopeless(self, state: Transaction, effect: Effect, error: Exception, failures: int) -> bool:
        """Whether to give up after this failure, which `failures` includes."""
        return False

    def called_off(self, state: Transaction) -> list[tuple[str, float]]:
        """The Tickets whose running work must be cancelled, each with the seconds that it has left."""
        return []

    def mask(self, text: str) -> str:
        return masked(text, self.installation.secrets())


class Plan(NamedTuple):
    called_off: list[tuple[str, float]]
    due: list[tuple[Handler, Effect]]
    next_turn_in: float | None
    """The seconds until the next turn that waits for a burst of messages to end."""


class Runner:
    """Effects that share a job run one after another: the writes to one Channel, or all work on one Ticket."""

    def __init__(self, writer: StopsFirstWriter, jobs: Jobs, handlers: Sequence[Handler]) -> None:
        """If two handlers want the same job, the earlier one gets it."""
        self._writer, self._jobs, self._handlers = writer, jobs, handlers
        self._quiet_until: dict[str, float] = {}
        """By Source: its Channel has asked for a pause until then."""
        self._cancelled = frozenset[tuple[str, float]]()

    def plan(self, state: Transaction) -> Plan:
        # Most passes find every queue empty, and then need only this one query.
        kinds = effect_queue.waiting_kinds(state)
        busy = [handler for handler in self._handlers if handler.kind in kinds]
        delayed = effect_queue.next_delayed(state, state.now) if any(each.kind == "turn" for each in busy) else None
        return Plan(
            self._called_off(state),
            [(handler, effect) for handler in busy for effect in handler.due(state)],
            max(0, seconds_between(state.now, delayed)) if delayed else None,
        )

    def must_cancel(self, state: Transaction) -> bool:
        """Whether running work has been called off since the last plan."""
        return not self._cancelled.issuperset(self._called_off(state))

    def _called_off(self, state: Transaction) -> list[tuple[str, float]]:
        return [each for handler in self._handlers for each in handler.called_off(state)]

    def cancel(self, plan: Plan) -> None:
        self._cancelled = frozenset(plan.called_off)
        for ticket, seconds in plan.called_off:
            self._writer.stops.cancel(ticket, seconds)

    def start(self, plan: Plan) -> None:
        sending: list[anyio.Event] = []
        for handler, effect in plan.due:
            job = effect.ticket if effect.ticket and not effect.source else f"channel {effect.source}"
            quiet = self._quiet_until.get(effect.source, 0) > time.monotonic()
            if job not in self._jobs and not quiet and handler.has_room(effect):
                handler.running.append(effect)
                if effect.kind == "reply":
                    sending.append(self._jobs.start(job, self._run, handler, effect))
                elif effect.kind == "turn":
                    self._jobs.start(job, self._run_after, sending, handler, effect)
                else:
                    self._jobs.start(job, self._run, handler, effect)

    async def _run_after(self, replies: Sequence[anyio.Event], handler: Handler, effect: Effect) -> None:
        """A person is waiting for the acknowledgement, and a turn's requests to the forge would slow it down."""
        with anyio.move_on_after(_REPLIES_FIRST_SECONDS):
            for sent in replies:
                await sent.wait()
        await self._run(handler, effect)

    async def _run(self, handler: Handler, effect: Effect) -> None:
        try:
            if attempt := await self._writer.submit(lambda state: handler.attempt(state, effect)):
                await self._try(handler, attempt)
        finally:
            handler.running.remove(effect)

    async def _try(self, handler: Handler, attempt: Attempt[R]) -> None:
        try:
            result = await attempt.perform()
        except Unwritable:
            raise
        except Later as later:
            await self._defer(attempt.effects[0], later.seconds)
        except handler.refusals as refusal:
            await attempt.give_up(handler.mask(str(refusal)))
        except Exception as error:
            await self._retry_or_give_up(handler, attempt, error)
        else:
            if attempt.finish:
                await attempt.finish(result)

    async def _defer(self, effect: Effect, seconds: float) -> None:
        if effect.source:
            # A rate limit holds for the whole Channel.
            self._quiet_until[effect.source] = time.monotonic() + seconds
        else:
            await self._writer.submit(lambda state: queue.defer(state, effect, seconds))

    async def _retry_or_give_up(self, handler: Handler, attempt: Attempt[R], error: Exception) -> None:
        first, cause = attempt.effects[0], handler.mask(log_failure(attempt.doing, error))

        def schedule_retry(state: Transaction) -> bool:
            if handler.is_hopeless(state, first, error, effect_queue.tries_of(state, first).failures + 1):
                return False
            queue.count_failure(state, attempt.effects, cause)
            return True

        if not await self._writer.submit(schedule_retry):
            await attempt.give_up(cause)
