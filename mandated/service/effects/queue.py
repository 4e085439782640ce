"""Which effects are due, and when one that failed is tried again."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from eventlog.instants import after
from mandated.service.transaction import Transaction
from projections.queries import effect_queue
from projections.records import Effect, EffectKind


class BackOff(NamedTuple):
    first: float
    longest: float

    def seconds(self, failures: int) -> float:
        return float(min(self.first * 2 ** min(failures - 1, 16), self.longest))


REPLIES: Final = BackOff(5, 300)
OTHERS: Final = BackOff(2, 60)


def due(
    state: Transaction, kind: EffectKind, limit: int, *, source: str = "", executor: str = "", urgent: bool = False
) -> list[Effect]:
    if state.global_state.paused:
        return []
    return effect_queue.due(state, state.now, kind, limit, source, executor, urgent=urgent)


def count_failure(state: Transaction, effects: Iterable[Effect], cause: str) -> None:
    before = [effect_queue.tries_of(state, effect) for effect in effects]
    counted = [tries._replace(failures=tries.failures + 1, error=cause) for tries in before]
    effect_queue.save_tries(state, (_backed_off(state, tries) for tries in counted))


def defer(state: Transaction, effect: Effect, seconds: float) -> None:
    """Try it again later, without counting a failure."""
    effect_queue.save_tries(state, [effect_queue.tries_of(state, effect)._replace(next_try=after(state.now, seconds))])


def shorten_waits(state: Transaction) -> None:
    """The host's clock may have gone back. No effect waits longer than its back-off, counted from now."""
    for tries in effect_queue.backing_off(state, state.now):
        if (sooner := _backed_off(state, tries)).next_try < tries.next_try:
            effect_queue.save_tries(state, [sooner])


def _backed_off(state: Transaction, tries: effect_queue.Tries) -> effect_queue.Tries:
    back_off = REPLIES if tries.effect.startswith("reply") else OTHERS
    return tries._replace(next_try=after(state.now, back_off.seconds(max(tries.failures, 1))))
