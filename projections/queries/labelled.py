"""Labelled Decisions and the messages before them, from which `policy test` makes cases."""

from projections.records import Decision, Trigger
from projections.snapshot import Snapshot


def labelled_decisions(state: Snapshot) -> list[Decision]:
    table = state.tables.decisions
    return state.decisions.find(table.select.where(table.c.label.is_not(None)).order_by(table.c.number))


def triggers_before(state: Snapshot, trigger: Trigger, limit: int) -> list[Trigger]:
    """The latest live ones on its Thread, oldest first."""
    table, names = state.tables.triggers, state.thread(trigger.thread).names
    earlier = table.select.where(table.c.thread.in_(names), table.c.position < trigger.position, ~table.c.backfilled)
    return state.triggers.find(earlier.order_by(table.c.position.desc()).limit(limit))[::-1]
