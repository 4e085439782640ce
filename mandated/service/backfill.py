"""Judging backfilled history. The service's passes never see it, so it cannot change or delay live work."""

from collections.abc import Iterator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Final, Literal

import msgspec

from eventlog.instants import day_of
from mandated.assessment.routes import Card
from mandated.assessment.settings import ModelSettings
from mandated.engine.authority.names import unknown_teams
from mandated.engine.authority.places import settings_for
from mandated.engine.intake.cards import card_for
from mandated.engine.intake.evals import judge_history
from mandated.engine.intake.model_routes import apply_routing
from mandated.engine.teams import expire_teams
from mandated.home.installation import Installation
from mandated.home.teams import read_teams, teams_in
from mandated.service.effects.queue import OTHERS
from mandated.service.model_calls import fit_for_one_call, model_call
from mandated.service.teams import record_reading
from mandated.service.transaction import Transaction
from mandated.service.writer import Writer
from projections.folds.counts import expect_judging
from projections.queries import backlog
from projections.records import Trigger

if TYPE_CHECKING:
    from mandated.assessment.model import ModelRouter

_BATCH: Final = 500
"""A live command waits for one batch at most."""
_BATCHES_IN_A_STEP: Final = 20
_SHARE_OF_BUDGET: Final = 0.5
"""Backfilling stops once this share of the day's model calls has been used, by live work or by itself."""

Obstacle = Literal["paused", "daily_limit", "model", "team"]


class BackfillStep(msgspec.Struct, kw_only=True):
    decided: int = 0
    waiting: int = 0
    obstacle: Obstacle | None = None
    problem: str | None = None
    """How the model failed, or which team cannot be read."""
    rest: float = 0
    """Seconds to wait before the next step."""


async def refresh_teams(writer: Writer, installation: Installation) -> None:
    """No service may be running to read them."""
    teams = await writer.submit(lambda state: teams_in(installation, state.policy_in_force))
    for (source, team), found in (await read_teams(installation, teams)).items():
        await record_reading(writer, source, team, found)
    await writer.submit(lambda state: state.run(expire_teams(state)))


async def judge_some(writer: Writer, installation: Installation) -> BackfillStep:
    """A few thousand Triggers, or one call to the model. The caller repeats it until none is left."""
    step, settings = BackfillStep(), installation.config.model
    most = settings.candidates_per_call if settings else 0
    for _ in range(_BATCHES_IN_A_STEP):
        if isinstance(batch := await writer.submit(lambda state: _judge_batch(state, most)), BackfillStep):
            step.obstacle, step.problem = batch.obstacle, batch.problem
            break
        decided, cards = batch
        step.decided += decided
        if cards and settings:
            from mandated.assessment.model import ModelRouter

            async with aclosing(ModelRouter(settings, installation.environ)) as router:
                await _ask(writer, router, settings, router.pack(cards)[0], step)
        if cards or not decided:
            break
    step.waiting = await writer.submit(backlog.count_waiting_history)
    return step


def _judge_batch(state: Transaction, most: int) -> tuple[int, list[Card]] | BackfillStep:
    """The number of Decisions made and the cards for one call to the model, or else the obstacle."""
    if state.global_state.paused:
        return BackfillStep(obstacle="paused")
    before, waiting = state.global_state.decisions, backlog.waiting_history(state, _BATCH)
    if team := next(_unknown_teams_listed(state, waiting), None):
        return BackfillStep(obstacle="team", problem=team)
    state.prefetch_texts(trigger.text for trigger in waiting)
    expect_judging(state, waiting)
    for_model = state.run(judge_history(state, waiting))
    # One call holds candidates of one strength.
    alike = [candidate for candidate in for_model if candidate.gate.strength == for_model[0].gate.strength]
    cards = [card for candidate in alike[:most] if (card := card_for(state, candidate.trigger.key, 1))]
    return state.global_state.decisions - before, next(iter(fit_for_one_call(state, cards)), [])


def _unknown_teams_listed(state: Transaction, waiting: Sequence[Trigger]) -> Iterator[str]:
    """History is judged only once, so a team's members must not be taken for strangers."""
    policy = state.policy_in_force
    for source in policy.sources:
        if unknown := unknown_teams(state, policy, source):
            for settings in (settings_for(state, policy, each) for each in waiting if each.source == source):
                yield from sorted(unknown & settings.allow | unknown & settings.bots)


async def _ask(
    writer: Writer, router: "ModelRouter", settings: ModelSettings, cards: list[Card], step: BackfillStep
) -> None:
    spent, call = await writer.submit(
        lambda state: (state.global_state.model_requests.on(day_of(state.now)), model_call(state, cards))
    )
    if spent >= _SHARE_OF_BUDGET * settings.calls_per_day:
        step.obstacle = "daily_limit"
        return
    routing = await router.route(cards, call.prompts, call.policy, call.policy_hash)

    def apply(state: Transaction) -> int:
        before = state.global_state.decisions
        state.run(apply_routing(state, cards, routing, call.asked_under))
        return state.global_state.decisions - before

    step.decided += await writer.submit(apply)
    if routing.failure not in ("timeout", "model_error"):
        return
    # A third failure makes a Trigger `unavailable`. Stop here, or an outage would do that to all of the history.
    if any(candidate.last_problem for card in cards for candidate in card.candidates):
        step.obstacle, step.problem = "model", routing.problem
    else:
        step.rest = OTHERS.first if routing.retry_after is None else routing.retry_after
