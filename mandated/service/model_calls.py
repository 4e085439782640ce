"""Sends cards to the model, and passes its answers to the Engine."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, groupby, islice
from typing import TYPE_CHECKING, Final, NamedTuple

import anyio
from msgspec.structs import replace

from eventlog.instants import day_of
from eventlog.places import settings_at
from eventlog.policy import Policy
from eventlog.vocabulary import Strength
from mandated.assessment.prompts import Prompts
from mandated.assessment.routes import Card, CardCandidate
from mandated.assessment.settings import ModelSettings
from mandated.engine.intake.cards import card_for
from mandated.engine.intake.model_routes import apply_routing, give_up
from mandated.engine.intake.strangers import has_calls_left
from mandated.service.effects.queue import OTHERS
from mandated.service.evals import Evals
from mandated.service.jobs import Jobs
from mandated.service.stops_first import StopsFirstWriter
from mandated.service.transaction import Transaction
from projections.records import ALL_STRANGERS

if TYPE_CHECKING:
    from mandated.assessment.model import ModelRouter

_CALLS_AT_ONCE: Final = 4
"""For each strength, so that a flood of one cannot crowd out the other."""
_SHARE_OF_BUDGET: Final[dict[Strength, float]] = {"explicit": 1.0, "inferred": 0.8}


class ModelCall(NamedTuple):
    cards: Sequence[Card]
    prompts: Prompts
    policy: Policy
    policy_hash: str
    asked_under: int
    """The position of that policy in the log."""


def model_call(state: Transaction, cards: Sequence[Card]) -> ModelCall:
    hash, position = state.global_state.policy, state.global_state.policy_position
    policy = settings_at(state.policy(hash), cards[0].place).policy
    return ModelCall(cards, Prompts(state.saved_prompts()), policy, hash or "", position)


def fit_for_one_call(state: Transaction, cards: Sequence[Card]) -> list[list[Card]]:
    """A call has one prompt, so its cards must be from places with the same mode and rules."""
    groups: dict[object, list[Card]] = {}
    for card in cards:
        policy = settings_at(state.policy_in_force, card.place).policy
        # Text from outside could talk the model into misrouting the other cards of its call.
        groups.setdefault((card.from_outside, policy.mode, *policy.enabled_rules), []).append(card)
    return sorted(groups.values(), key=lambda group: group[0].from_outside)


@dataclass
class ModelCalls:
    """No call happens inside a transaction: cards are made in one, and the answer is applied in another."""

    writer: StopsFirstWriter
    jobs: Jobs
    evals: Evals
    router: "ModelRouter"
    settings: ModelSettings
    patient: bool

    def __post_init__(self) -> None:
        self._in_flight: dict[int, ModelCall] = {}
        self._recorded_at: dict[int, int] = {}
        """For a call in flight, the position by which the log has it. A rollback puts the log before that again."""
        self._numbers = count(1)
        self._not_before: dict[str, float] = {}
        self._paused_until = 0.0

    async def start(self) -> None:
        if not self.evals.for_model or self._paused_until > time.monotonic():
            return
        calls, done = await self.writer.submit(self._plan)
        for lane in done:
            self.evals.release(lane)
        for call in calls:
            self._in_flight[number := next(self._numbers)] = call
            self.jobs.start(f"model call {number}", self._ask, number, call)
        if done:
            self.jobs.wake()

    def _plan(self, state: Transaction) -> tuple[list[ModelCall], list[str]]:
        """The calls to make, and the lanes that turned out to need none."""
        global_state, now = state.global_state, time.monotonic()
        if global_state.paused or global_state.policy is None or self.evals.is_held(state):
            return [], []
        recorded_at, in_flight = self._recorded_at.copy(), self._in_flight.copy()
        # Answers under an older policy are discarded, so those calls block no lane and do not count.
        valid = [call for call in in_flight.values() if call.asked_under == global_state.policy_position]
        busy = {card.thread for call in valid for card in call.cards}
        taken = Counter(call.cards[0].strength for call in valid)
        # An earlier command of this transaction may have recorded an answer, and the log's counts then include it.
        unrecorded = [call for number, call in in_flight.items() if recorded_at.get(number, math.inf) > state.position]
        spent = global_state.model_requests.on(day_of(state.now)) + len(unrecorded)
        strangers = Counter(account for call in unrecorded for account in _strangers_charged(call.cards))
        calls: list[ModelCall] = []
        done: list[str] = []
        for strength, share in _SHARE_OF_BUDGET.items():
            free = _CALLS_AT_ONCE - taken[strength]
            ready = (
                lane
                for only_strangers in (False, True)
                for lane, next_eval in self.evals.for_model.items()
                if next_eval[:2] == (strength, only_strangers)
                and lane not in busy
                and self._not_before.get(lane, 0) <= now
            )
            cards = []
            for lane in islice(ready, free * self.settings.candidates_per_call):
                card = card_for(state, lane, self.settings.candidates_per_call)
                if card and card.strength == strength:
                    cards.append(card)
                else:
                    done.append(lane)
            groups = fit_for_one_call(state, cards)
            for packed in [packed for group in groups for packed in self.router.pack(group)][:free]:
                in_budget = spent + len(calls) < max(1, share * self.settings.calls_per_day)
                allowed = []
                for card in packed:
                    part, affordable = self._affordable_part(state, card, strangers) if in_budget else (card, False)
                    if affordable:
                        allowed.append(part)
                    else:
                        state.run(give_up(state, part, "daily_limit"))
                        done.append(card.thread)
                if allowed:
                    calls.append(model_call(state, allowed))
                    strangers.update(_strangers_charged(allowed))
        return calls, done

    def _affordable_part(self, state: Transaction, card: Card, under_way: Counter[str]) -> tuple[Card, bool]:
        """The card's first candidates whose senders all have calls left today, or all have none; and which it is."""

        def allowed(candidate: CardCandidate) -> bool:
            account = card.accounts.get(candidate.message.trigger)
            return account is None or has_calls_left(state, account, self.settings.calls_per_day, under_way)

        affordable, candidates = next(groupby(card.candidates, allowed))
        return replace(card, candidates=tuple(candidates)), affordable

    async def _ask(self, number: int, call: ModelCall) -> None:
        def apply(state: Transaction) -> dict[str, int]:
            state.run(apply_routing(state, call.cards, routing, call.asked_under))
            self._recorded_at[number] = state.position
            return {
                card.thread: max(state.triggers[each.message.trigger].failures for each in card.candidates)
                for card in call.cards
            }

        try:
            routing = await self.router.route(call.cards, call.prompts, call.policy, call.policy_hash)
            asked_to_wait = min(routing.retry_after or 0, math.inf if self.patient else OTHERS.longest)
            self._pause_calls(asked_to_wait)
            failures = await self.writer.submit(apply)
        except Exception:
            self._pause_calls(OTHERS.longest)
            raise
        finally:
            del self._in_flight[number]
            self._recorded_at.pop(number, None)
        for lane, failed in failures.items():
            self.evals.release(lane)
            self._not_before.pop(lane, None)
            if failed and self.patient:
                self._not_before[lane] = time.monotonic() + OTHERS.seconds(failed)
        if not self.patient:
            await anyio.sleep(asked_to_wait)  # `run` does not exit while this job lasts.

    def _pause_calls(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)


def _strangers_charged(cards: Sequence[Card]) -> set[str]:
    """The strangers whose shares a call with these cards uses."""
    accounts = {account for card in cards for account in card.strangers}
    return accounts | {ALL_STRANGERS} if accounts else accounts
