"""The totals of a run of weeks."""

from projections.records import WeekTotals
from projections.snapshot import Snapshot


def totals_between(state: Snapshot, first: str, last: str) -> list[WeekTotals]:
    """Both are Mondays, and both weeks are included."""
    table = state.tables.week_totals
    return state.week_totals.find(table.select.where(table.c.week.between(first, last)))
