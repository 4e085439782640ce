"""The unlabelled Decisions, in one queue for each set of rules in force and each combination of rules that matched."""

import random
from collections.abc import Collection, Iterator, Sequence
from typing import Final, NamedTuple

import msgspec
import sqlalchemy as sa

from projections.snapshot import Snapshot

_PROBES: Final = 400


class LabelQueue(NamedTuple):
    key: str
    group: str
    rules: list[str]
    """Empty for the messages that matched none."""


def label_queues(state: Snapshot) -> Iterator[LabelQueue]:
    """Those that are not empty. Each takes one seek."""
    column, key = state.tables.decisions.c.label_queue, ""
    while key := state.connection.scalar(sa.select(sa.func.min(column)).where(column > key)):
        group, _, rules = key.partition(" ")
        yield LabelQueue(key, group, msgspec.json.decode(rules))


def draw(state: Snapshot, queues: Sequence[LabelQueue], but: Collection[int]) -> int | None:
    """A Decision's number, each as likely as any other. The queues are read whole only if they are sparse."""
    c, keys = state.tables.decisions.c, [queue.key for queue in queues]
    ends = [
        state.connection.scalar(sa.select(end(c.number)).where(c.label_queue == key))
        for key in keys
        for end in (sa.func.min, sa.func.max)
    ]
    if not ends:
        return None
    numbers, queued = range(min(ends), max(ends) + 1), sa.select(c.number).where(c.label_queue.in_(keys))
    probes = random.sample(numbers, min(len(numbers), _PROBES))
    for query in (queued.where(c.number.in_(probes)), queued):
        found: list[int] = [number for number in state.connection.scalars(query) if number not in but]
        if found:
            return random.choice(found)
    return None
