"""The effects queue: what is due, and when to try again what failed."""

from collections.abc import Iterable
from typing import Final, NamedTuple

import sqlalchemy as sa

from eventlog.database import upsert_rows
from eventlog.instants import Instant, after
from mandated.service.transaction import Transaction
from projections.bookkeeping import attempts
from projections.records import Effect, EffectKind
from projections.tables import LIVE

SHOWS_IN_HEALTH: Final = 3
"""The failure from which an effect needs a person."""


class BackOff(NamedTuple):
    first: float
    longest: float

    def seconds(self, failures: int) -> float:
        return float(min(self.first * 2 ** min(failures - 1, 16), self.longest))


REPLIES: Final = BackOff(5, 300)
OTHERS: Final = BackOff(2, 60)

_effect, _tried = LIVE.effects.c, LIVE.effects.table.alias("tried")
_now = sa.bindparam("now", type_=sa.Text)
_of_kind = sa.and_(_effect.kind == sa.bindparam("kind"), _effect.source == sa.bindparam("source"))
_RESTING_LANES: Final = (
    sa.select(_tried.c.lane)
    .join_from(attempts, _tried, sa.and_(_tried.c.key == attempts.c.effect, _tried.c.revision == attempts.c.revision))
    .where(attempts.c.next_try > _now)
)
_DUE: Final = (
    LIVE.effects.select.where(
        _of_kind,
        _effect.urgent == sa.bindparam("urgent"),
        sa.or_(_effect.not_before.is_(None), _effect.not_before <= _now),
        _effect.lane.not_in(_RESTING_LANES),
    )
    .order_by(_effect.place)
    .limit(sa.bindparam("limit"))
)
_SETTLING: Final = sa.select(sa.func.min(_effect.not_before)).where(_effect.not_before > _now)
_FAILURES: Final = sa.select(attempts.c.failures).where(
    attempts.c.effect == sa.bindparam("key"), attempts.c.revision == sa.bindparam("revision")
)


def due(state: Transaction, kind: EffectKind, limit: int, *, source: str = "", urgent: bool = False) -> list[Effect]:
    """In order. A lane in which one effect is backing off gives none."""
    if state.global_state.paused:
        return []
    return state.effects.find(
        _DUE, {"kind": kind, "source": source, "urgent": urgent, "now": state.now, "limit": limit}
    )


def next_settled(state: Transaction) -> Instant | None:
    """When the next turn that waits for a burst to settle falls due."""
    state.effects.flush()
    moment: Instant | None = state.connection.scalar(_SETTLING, {"now": state.now})
    return moment


def failures_of(state: Transaction, effect: Effect) -> int:
    return state.connection.scalar(_FAILURES, {"key": effect.key, "revision": effect.revision}) or 0


def note_failure(state: Transaction, effects: Iterable[Effect], cause: str) -> None:
    rows = []
    for effect in effects:
        failures = failures_of(state, effect) + 1
        wait = (REPLIES if effect.kind == "reply" else OTHERS).seconds(failures)
        rows.append((effect.key, effect.revision, failures, after(state.now, wait), cause))
    upsert_rows(state.connection, attempts, rows)


def defer(state: Transaction, effect: Effect, seconds: float) -> None:
    """Put it off without counting a failure."""
    error = state.connection.scalar(sa.select(attempts.c.error).where(attempts.c.effect == effect.key))
    row = (effect.key, effect.revision, failures_of(state, effect), after(state.now, seconds), error)
    upsert_rows(state.connection, attempts, [row])


def shorten_waits(state: Transaction) -> None:
    """After the host's clock may have gone back: nothing waits longer than its back-off, counted from now."""
    for row in state.connection.execute(attempts.select().where(attempts.c.next_try > state.now)).all():
        back_off = REPLIES if row.effect.startswith("reply") else OTHERS
        if row.next_try > (latest := after(state.now, back_off.seconds(max(row.failures, 1)))):
            state.connection.execute(attempts.update().where(attempts.c.effect == row.effect).values(next_try=latest))


def forget_attempts(state: Transaction) -> None:
    """Drop the counts of effects that are no longer waiting."""
    state.effects.flush()
    state.connection.execute(attempts.delete().where(~sa.exists().where(_effect.key == attempts.c.effect)))
