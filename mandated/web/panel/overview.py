"""The Overview page: for each measure a total, a chart by week and a column by place, all linked to their rows."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta
from operator import itemgetter
from typing import Final, NamedTuple

from starlette.responses import Response

from mandated.queries.answers import Json
from mandated.queries.overview import Activity, Overview
from mandated.queries.usage import money
from mandated.web.api.overview import OverviewScope, activity
from mandated.web.panel.rendering import address, page
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot
from projections.thread_keys import names_today

_PLACES_SHOWN: Final = 50
_DATES_SHOWN: Final = 4
_TALLEST: Final = 86
"""In percent of the plot, which leaves room for the bar's figure."""


def _duration(seconds: float) -> str:
    units = (("days", 86_400), ("h", 3_600), ("min", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))
    return f"{round(seconds / size, 1 if seconds < 10 * size else 0):g} {unit}"


def _amount(count: float) -> str:
    unit, size = next(((unit, size) for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)) if count >= size), ("", 1))
    return f"{float(f'{count / size:.3g}'):g}{unit}"


class Measure(NamedTuple):
    title: str
    note: str
    field: str
    words: Callable[[float], str]
    path: str
    filters: Json


_MEASURES: Final = (
    Measure(
        "Requests", "addressed the agent or met a rule", "requests", "{:,}".format, "/decisions", {"request": "true"}
    ),
    Measure("Tickets", "accepted", "tickets", "{:,}".format, "/tickets", {}),
    Measure("Merges", "of the agent's work", "merges", "{:,}".format, "/changes", {}),
    Measure(
        "Time to pull request",
        "median, from the request",
        "seconds_to_pull_request",
        _duration,
        "/tickets",
        {"with_pull_request": "true"},
    ),
    Measure("Tokens", "used by agents", "tokens", _amount, "/usage", {"by": "requester"}),
    Measure("Cost", "at the configured prices", "cost", money, "/usage", {"by": "requester"}),
)


def overview(call: HttpCall, state: Snapshot, given: OverviewScope) -> Response:
    found = activity(call, state, given)
    only = {each.place: _only(state, each.place) for each in found.places[:_PLACES_SHOWN]}
    charts = [_chart(measure, found, given.place, only) for measure in _MEASURES]
    return page("overview.html", call, state, given=given, found=found, charts=charts, only=only, shown=_PLACES_SHOWN)


def _chart(measure: Measure, found: Overview, place: str | None, only: Mapping[str, str]) -> Json:
    mondays = [date.fromisoformat(each.week) for each in found.weeks]

    def figure(of: Activity, first: date, last: date, where: str | None, *, among: float = 0) -> Json:
        value = getattr(of, measure.field)
        # In a list's form, the day under "until" is included.
        until = last + timedelta(days=6)
        rows = address(measure.path, measure.filters, place=where, since=first, until=until)
        words = "none" if value is None else measure.words(value)
        return {"value": value, "words": words, "rows": rows, "share": (value or 0) / (among or 1)}

    def highest(parts: list[Activity]) -> float:
        return max((getattr(each, measure.field) or 0 for each in parts), default=0)

    top, slot, bars = highest([*found.weeks]), 100 / len(mondays), []
    for index, (week, monday) in enumerate(zip(found.weeks, mondays, strict=True)):
        bar = figure(week, monday, monday, place, among=top)
        dated = (len(mondays) - 1 - index) % -(-len(mondays) // _DATES_SHOWN) == 0
        where = {"x": slot * index, "height": max(1.5, bar["share"] * _TALLEST) if bar["value"] is not None else 0}
        bars.append(bar | where | {"day": f"{monday.day} {monday:%b}", "dated": dated})
    places = found.places[:_PLACES_SHOWN]
    most = highest([*places])
    return {
        "measure": measure,
        "total": figure(found.total, mondays[0], mondays[-1], place),
        "slot": slot,
        "bars": bars,
        "highest": max(reversed(bars), key=itemgetter("share")),
        "places": [figure(each, mondays[0], mondays[-1], only[each.place], among=most) for each in places],
    }


def _only(state: Snapshot, place: str) -> str:
    """The filter for one row. A Source's name alone would choose all of its places."""
    return names_today(state, place)[0] if ":" in place else f"{place}:"
