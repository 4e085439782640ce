"""The Overview: requests, Tickets, merges, the time to a pull request and spending, by week and by place."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from itertools import accumulate

from msgspec import Struct

from eventlog.events import Price
from eventlog.instants import Instant, day_of
from mandated.queries.answers import extend
from mandated.queries.filters import is_in_place
from projections.queries.weeks import totals_between
from projections.records import WeekTotals, monday_of
from projections.snapshot import Snapshot


class Activity(Struct):
    requests: int
    """Live messages that addressed the agent or met a rule. Stops are left out."""
    tickets: int
    merges: int
    pull_requests: int
    """How many of these Tickets have had one."""
    seconds_to_pull_request: float | None
    """The median, from the request to the Ticket's first pull request. Each time is rounded to three digits."""
    tokens: int
    cost: float | None
    unpriced_tokens: int
    """Those that `cost` leaves out."""


class WeekActivity(Activity):
    week: str
    """Its Monday, in UTC."""


class PlaceActivity(Activity):
    place: str


class Overview(Struct):
    total: Activity
    weeks: list[WeekActivity]
    """The oldest first. The last one is not over yet."""
    places: list[PlaceActivity]
    """The busiest first."""


def overview(state: Snapshot, now: Instant, weeks: int, place: str | None, prices: Mapping[str, Price]) -> Overview:
    """`prices` are by executor, for the tokens that had no price when they were used."""
    latest = date.fromisoformat(monday_of(day_of(now)))
    mondays = [(latest - timedelta(weeks=back)).isoformat() for back in reversed(range(weeks))]
    rows = [row for row in totals_between(state, mondays[0], mondays[-1]) if is_in_place(state, place, row.place)]
    by_week, by_place = defaultdict(list), defaultdict(list)
    for row in rows:
        by_week[row.week].append(row)
        by_place[row.place].append(row)
    places = [extend(_sum(its, prices), PlaceActivity, place=name) for name, its in by_place.items()]
    return Overview(
        _sum(rows, prices),
        [extend(_sum(by_week[monday], prices), WeekActivity, week=monday) for monday in mondays],
        sorted(places, key=lambda each: (-each.tickets, -each.requests, each.place)),
    )


def _sum(rows: Sequence[WeekTotals], prices: Mapping[str, Price]) -> Activity:
    waits, costs, unpriced = Counter[int](), [row.cost for row in rows if row.cost is not None], 0
    for row in rows:
        waits.update(row.waits)
        for executor, (tokens, input, output) in row.unpriced.items():
            if executor in prices and input + output:
                costs.append(prices[executor].of(input, output))
                tokens -= input + output
            unpriced += tokens
    return Activity(
        requests=sum(row.requests for row in rows),
        tickets=sum(row.tickets for row in rows),
        merges=sum(row.merges for row in rows),
        pull_requests=waits.total(),
        seconds_to_pull_request=_median(waits) if waits else None,
        tokens=sum(row.tokens for row in rows),
        cost=round(sum(costs), 9) if costs else None,
        unpriced_tokens=unpriced,
    )


def _median(counts: Counter[int]) -> float:
    values = sorted(counts)
    reached = list(accumulate(counts[value] for value in values))
    lower, upper = (values[bisect_right(reached, rank)] for rank in ((reached[-1] - 1) // 2, reached[-1] // 2))
    return (lower + upper) / 2
