"""`usage`: the tokens that agents used, what they cost, and how full the spending limits are."""

from collections.abc import Mapping
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from eventlog.events import Price, SpendingHeld
from eventlog.instants import Instant, month_of
from eventlog.policy import table_key
from mandated.queries.filters import Filter, Place, is_in_place
from projections.queries.usage import places_that_spent, usage_by
from projections.snapshot import Snapshot

Group = Literal["place", "requester", "executor", "month"]

HOW_A_HOLD_ENDS: Final = (
    "It continues in the next UTC month, or under a higher limit. A message or a retry does not help."
)
_WARNING_PERCENT: Final = 80


class UsageFilter(Filter, frozen=True, kw_only=True):
    by: Annotated[tuple[Group, ...], Meta(description="One row for each of these. Default: month.")] = ()
    place: Place = None

    @property
    def groups(self) -> tuple[str, ...]:
        """The same name in two Sources is two people."""
        chosen = dict.fromkeys(self.by or ("month",))
        return tuple(name for group in chosen for name in (("source", group) if group == "requester" else (group,)))


class UsageRow(Struct, kw_only=True):
    """Of the first five fields, only those that were asked for are set."""

    month: str | None = None
    place: str | None = None
    source: str | None = None
    requester: str | None = None
    executor: str | None = None
    tickets: int
    tokens: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    unpriced_tokens: int
    """Those that `cost` leaves out."""

    @property
    def money(self) -> str:
        return "-" if self.cost is None else money(self.cost)


def money(cost: float) -> str:
    return f"{cost:,.2f}" if cost >= 1 or not cost else f"{cost:.4f}".removesuffix("00")


class LimitUsage(Struct):
    limit: str
    who: tuple[str, ...] | None
    month: str
    tokens_per_month: int
    used: int

    @property
    def percent(self) -> int:
        return self.used * 100 // self.tokens_per_month if self.tokens_per_month else 100

    @property
    def needs_warning(self) -> bool:
        return self.used > 0 and self.percent >= _WARNING_PERCENT


def usage(state: Snapshot, wanted: UsageFilter, prices: Mapping[str, Price]) -> list[UsageRow]:
    """The oldest month first, and then the most tokens."""
    places = (
        [each for each in places_that_spent(state) if is_in_place(state, wanted.place, each)] if wanted.place else None
    )
    rows = [UsageRow(**row) for row in usage_by(state, wanted.groups, wanted.span, prices, places)]
    for row in rows:
        row.cost = row.cost and round(row.cost, 9)
    return sorted(rows, key=lambda row: (row.month or "", -row.tokens, [getattr(row, n) or "" for n in wanted.groups]))


def limits(state: Snapshot, now: Instant, host: Instant) -> list[LimitUsage]:
    """Every limit of the policy in force, the fullest first. `now` is the log's time, and `host` the host's."""
    rules = {
        table_key(name, place, "spending", key): rule
        for name, source in state.policy_in_force.sources.items()
        for place, table in source.tables()
        for key, rule in table.spending.items()
    }
    if not rules:
        return []
    # It imports much of the Engine, which `status` does not need otherwise.
    from mandated.engine.work.spending import used_in_month
    from mandated.engine.work.spending_month import has_caught_up, spending_time

    month = month_of(spending_time(state, now, host))
    used = used_in_month(state, month, caught_up=has_caught_up(now, host))
    found = [LimitUsage(key, rule.who, month, rule.tokens_per_month, used.get(key, 0)) for key, rule in rules.items()]
    return sorted(found, key=lambda each: -each.percent)


def limit_reached(held: SpendingHeld) -> str:
    used = f"{held.used:,} of {held.tokens_per_month:,} tokens"
    return f"the spending limit {held.limit} was used up for {held.month} ({used})"
