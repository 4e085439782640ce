"""The effects that wait, and the table `attempts`, which counts their failures."""

from collections.abc import Collection, Iterable, Iterator
from typing import Final, NamedTuple, get_args

import sqlalchemy as sa

from eventlog.database.bulk import driver_rows, upsert_rows
from eventlog.instants import Instant
from eventlog.schema import attempts
from projections.records import Effect, EffectKind
from projections.snapshot import Snapshot
from projections.tables import LIVE


class Tries(NamedTuple):
    """A row of `attempts`."""

    effect: str
    revision: int
    failures: int
    next_try: Instant
    error: str | None


_effect, _tried = LIVE.effects.c, LIVE.effects.table.alias("tried")
_now = sa.bindparam("now", type_=sa.Text)
_LANES_BACKING_OFF: Final = (
    sa.select(_tried.c.lane)
    .join_from(attempts, _tried, sa.and_(_tried.c.key == attempts.c.effect, _tried.c.revision == attempts.c.revision))
    .where(attempts.c.next_try > _now)
)
_DUE: Final = (
    LIVE.effects.select.where(
        _effect.kind == sa.bindparam("kind"),
        _effect.source == sa.bindparam("source"),
        _effect.executor == sa.bindparam("executor"),
        _effect.urgent == sa.bindparam("urgent"),
        sa.or_(_effect.not_before.is_(None), _effect.not_before <= _now),
        _effect.lane.not_in(_LANES_BACKING_OFF),
    )
    .order_by(_effect.place)
    .limit(sa.bindparam("limit"))
)
_KINDS: Final[tuple[EffectKind, ...]] = get_args(EffectKind)
_ANY_OF_EACH_KIND: Final = sa.select(*(sa.exists().where(_effect.kind == kind) for kind in _KINDS))
_NEXT_DELAYED: Final = sa.select(sa.func.min(_effect.not_before)).where(_effect.not_before > _now)
_TRIES: Final = attempts.select().where(attempts.c.effect == sa.bindparam("key"))


def waiting_kinds(state: Snapshot) -> set[EffectKind]:
    state.effects.flush()
    (found,) = driver_rows(state.connection, _ANY_OF_EACH_KIND, {})
    return {kind for kind, is_waiting in zip(_KINDS, found, strict=True) if is_waiting}


def due(
    state: Snapshot, now: Instant, kind: EffectKind, limit: int, source: str, executor: str, *, urgent: bool
) -> list[Effect]:
    """In order. While one effect is backing off, nothing in its lane is due."""
    queue = {"kind": kind, "source": source, "executor": executor, "urgent": urgent}
    return state.effects.find(_DUE, {**queue, "now": now, "limit": limit})


def next_delayed(state: Snapshot, now: Instant) -> Instant | None:
    """When the next turn that waits for a burst of messages to end becomes due."""
    state.effects.flush()
    moment: Instant | None = state.connection.scalar(_NEXT_DELAYED, {"now": now})
    return moment


def of_other_sources(state: Snapshot, kind: EffectKind, sources: Collection[str]) -> list[Effect]:
    return state.effects.find(LIVE.effects.select.where(_effect.kind == kind, _effect.source.not_in(sources)))


def tries_of(state: Snapshot, effect: Effect) -> Tries:
    """The count starts again when the effect is queued again. The latest error is kept."""
    row = state.connection.execute(_TRIES, {"key": effect.key}).first()
    tries = Tries(*row) if row else Tries(effect.key, effect.revision, 0, "", None)
    return tries if tries.revision == effect.revision else tries._replace(revision=effect.revision, failures=0)


def backing_off(state: Snapshot, now: Instant) -> list[Tries]:
    return [Tries(*row) for row in state.connection.execute(attempts.select().where(attempts.c.next_try > now))]


def tried_effects(state: Snapshot, *, min_failures: int = 0, key_prefix: str = "") -> Iterator[tuple[Effect, Tries]]:
    """The waiting effects that have been tried since they were last queued."""
    where = attempts.c.failures >= min_failures, attempts.c.effect.startswith(key_prefix)
    rows = [Tries(*row) for row in state.connection.execute(attempts.select().where(*where))]
    state.effects.prefetch(tries.effect for tries in rows)
    for tries in rows:
        if (effect := state.effects.get(tries.effect)) and effect.revision == tries.revision:
            yield effect, tries


def save_tries(state: Snapshot, rows: Iterable[Tries]) -> None:
    upsert_rows(state.connection, attempts, list(map(tuple, rows)))


def delete_old_tries(state: Snapshot) -> None:
    """Those of effects that have left the queue."""
    state.effects.flush()
    state.connection.execute(attempts.delete().where(~sa.exists().where(_effect.key == attempts.c.effect)))


def write_and_delete(state: Snapshot, filling: str) -> None:
    """A trial write that leaves nothing behind."""
    state.connection.execute(attempts.insert().values(effect="", revision=0, failures=0, next_try="", error=filling))
    state.connection.execute(attempts.delete().where(attempts.c.effect == ""))


def delete_all_tries(state: Snapshot) -> None:
    state.connection.execute(attempts.delete())
