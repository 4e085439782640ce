"""Reading many Decisions in order for `policy simulate`, without keeping them in memory."""

from collections.abc import Iterator
from typing import Final

import sqlalchemy as sa

from eventlog import codec
from eventlog.database import as_bytes
from eventlog.database.bulk import driver_rows
from eventlog.events import DecisionMade
from eventlog.schema import events, texts
from projections.records import Trigger
from projections.snapshot import Snapshot

_PAGE: Final = 1_000


def decision_pages(state: Snapshot, first: int) -> Iterator[list[tuple[int, DecisionMade, Trigger, bytes | None]]]:
    """The Decisions from number `first` on, each with its position, its Trigger and that Trigger's text."""
    triggers, last = state.tables.triggers, state.global_state.decisions
    query = (
        sa.select(events.c.position, events.c.version, as_bytes(events.c.data), texts.c.body)
        .add_columns(*triggers.select.selected_columns)
        .join_from(events, triggers.table, triggers.c.key == events.c.subject)
        .outerjoin(texts, texts.c.id == triggers.c.text)
        .where(events.c.type == DecisionMade.type, events.c.position.between(sa.bindparam("a"), sa.bindparam("z")))
        .order_by(events.c.position)
    )
    for number in range(first, last + 1, _PAGE):
        span = {"a": state.decisions[number].position, "z": state.decisions[min(number + _PAGE - 1, last)].position}
        yield [
            (row[0], made, triggers.decode(row[4:]), row[3])
            for row in driver_rows(state.connection, query, span)
            if isinstance(made := codec.decode(row[0], DecisionMade.type, row[1], row[2]), DecisionMade)
        ]
