"""Judging backfilled history. The service's passes never see it, so it can neither touch nor hold up live work."""

from collections.abc import Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Final, Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from eventlog.instants import day_of
from mandated.assessment.prompts import Prompts
from mandated.assessment.routes import Card
from mandated.assessment.settings import ModelSettings
from mandated.engine.intake.cards import card_for
from mandated.engine.intake.evals import judge_history
from mandated.engine.intake.model_routes import apply_routing
from mandated.home.installation import Installation
from mandated.service.effects.queue import OTHERS
from mandated.service.transaction import Transaction
from mandated.service.writer import Writer
from projections.tables import LIVE

if TYPE_CHECKING:
    from mandated.assessment.model import ModelRouter

_BATCH: Final = 500
"""A live command waits for one batch at most."""
_BATCHES_IN_A_STEP: Final = 20
_SHARE_OF_BUDGET: Final = 0.5
"""History waits once this much of the day's model calls is spent, by whomever."""

_unjudged = LIVE.triggers.c.unjudged_history == sa.true()
_NEXT: Final = LIVE.triggers.select.where(_unjudged).order_by(LIVE.triggers.c.position).limit(_BATCH)
_COUNT: Final = sa.select(sa.func.count()).where(_unjudged)

Obstacle = Literal["paused", "daily_limit", "model"]


class Step(msgspec.Struct, kw_only=True):
    decided: int = 0
    waiting: int = 0
    obstacle: Obstacle | None = None
    problem: str | None = None
    """How the model failed."""
    rest: float = 0
    """Seconds to wait before the next step."""


class _Batch(NamedTuple):
    decided: int
    cards: Sequence[Card]
    paused: bool = False


async def judge_some(writer: Writer, installation: Installation) -> Step:
    """A few thousand Triggers, or one call to the model. Whoever backfills repeats it until none waits."""
    step, settings = Step(), installation.config.model
    most = settings.candidates_per_call if settings else 0
    for _ in range(_BATCHES_IN_A_STEP):
        decided, cards, paused = await writer.submit(lambda state: _judge_batch(state, most))
        step.decided += decided
        if paused:
            step.obstacle = "paused"
        elif cards and settings:
            from mandated.assessment.model import ModelRouter

            async with aclosing(ModelRouter(settings, installation.environ)) as router:
                await _ask(writer, router, settings, router.pack(cards)[0], step)
        if cards or not decided:
            break
    step.waiting = await writer.submit(_waiting)
    return step


def _judge_batch(state: Transaction, most: int) -> _Batch:
    if state.global_state.paused:
        return _Batch(0, (), paused=True)
    before, waiting = state.global_state.decisions, state.triggers.find(_NEXT)
    state.prefetch_texts(trigger.text for trigger in waiting)
    for_model = state.run(judge_history(state, waiting))
    # One call holds candidates of one strength.
    alike = [candidate for candidate in for_model if candidate.gate.strength == for_model[0].gate.strength]
    cards = [card for candidate in alike[:most] if (card := card_for(state, candidate.trigger.key, 1))]
    return _Batch(state.global_state.decisions - before, cards)


async def _ask(writer: Writer, router: "ModelRouter", settings: ModelSettings, cards: list[Card], step: Step) -> None:
    spent, prompts, policy, hash, asked_under = await writer.submit(
        lambda state: (
            state.global_state.model_requests.on(day_of(state.now)),
            Prompts(state.saved_prompts()),
            state.policy(state.global_state.policy),
            state.global_state.policy or "",
            state.global_state.policy_position,
        )
    )
    if spent >= _SHARE_OF_BUDGET * settings.calls_per_day:
        step.obstacle = "daily_limit"
        return
    routing = await router.route(cards, prompts, policy, hash)

    def apply(state: Transaction) -> int:
        before = state.global_state.decisions
        state.run(apply_routing(state, cards, routing, asked_under))
        return state.global_state.decisions - before

    step.decided += await writer.submit(apply)
    if routing.failure not in ("timeout", "model_error"):
        return
    # A third failure makes a Trigger `unavailable`. An outage ends the job, or it would do that to all of history.
    if any(candidate.last_problem for card in cards for candidate in card.candidates):
        step.obstacle, step.problem = "model", routing.problem
    else:
        step.rest = OTHERS.first if routing.retry_after is None else routing.retry_after


def _waiting(state: Transaction) -> int:
    state.triggers.flush()
    return state.connection.scalar(_COUNT) or 0
