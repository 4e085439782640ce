"""Tokens and their cost, summed by group."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

import sqlalchemy as sa

from eventlog.events import Price
from projections.queries.lists import Span
from projections.snapshot import Snapshot

_COUNTS: Final = ("tokens", "input_tokens", "output_tokens")


def places_that_spent(state: Snapshot) -> Sequence[str]:
    return list({each.place for each in state.week_totals.find(state.tables.week_totals.select) if each.tokens})


def usage_by(
    state: Snapshot, groups: Sequence[str], span: Span, prices: Mapping[str, Price], places: Sequence[str] | None
) -> list[dict[str, Any]]:
    """`prices` are by executor, for the tokens that had no price when they were used."""
    c, (since, until) = state.tables.turn_tokens.c, span
    month = sa.func.substr(c.at, sa.literal_column("1"), sa.literal_column("7")).label("month")
    keys = [month if name == "month" else c[name] for name in groups]
    today = [
        (
            (c.executor == name) & (c.input_tokens + c.output_tokens > 0),
            (c.input_tokens * sa.literal(price.input, sa.Float) + c.output_tokens * sa.literal(price.output, sa.Float))
            / 1_000_000,
        )
        for name, price in prices.items()
    ]
    cost = sa.func.coalesce(c.cost, sa.case(*today)) if today else c.cost

    def total(column: sa.ColumnElement[Any], name: str) -> sa.Label[int]:
        return sa.cast(sa.func.sum(column), sa.BigInteger).label(name)

    query = sa.select(
        *keys,
        sa.func.count(c.ticket.distinct()).label("tickets"),
        *(total(c[name], name) for name in _COUNTS),
        sa.func.sum(cost).label("cost"),
        total(sa.case((cost.is_(None), c.tokens), else_=0), "unpriced_tokens"),
    ).group_by(*keys)
    if places is not None:
        query = query.where(c.place.in_(places))
    if since:
        query = query.where(c.at >= since)
    if until:
        query = query.where(c.at < until)
    state.turn_tokens.flush()
    return [dict(row) for row in state.connection.execute(query).mappings()]
