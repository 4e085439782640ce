"""The geometry of the chart of would-accepts: a stacked bar for each day, in percent of the plot."""

from datetime import date
from itertools import count
from typing import Final

from mandated.queries.answers import Json
from mandated.queries.report import WouldAcceptSeries

_COLOURS: Final = 6
_GRID_LINES: Final = 4
_DATES_SHOWN: Final = 6


def stacked_bars(series: WouldAcceptSeries) -> Json:
    days, rules = series.days, _within_colours(series.rules)
    totals = [sum(counts[index] for counts in rules.values()) for index in range(len(days))]
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    step = next(step for step in steps if step * _GRID_LINES >= max(totals))
    top, slot = step * max(1, -(-max(totals) // step)), 100 / len(days)
    bars = []
    for index, day in enumerate(map(date.fromisoformat, days)):
        pieces, reached = [], 0
        for colour, (rule, counts) in enumerate(rules.items()):
            if here := counts[index]:
                reached += here
                y, height = 100 - 100 * reached / top, 100 * here / top
                pieces.append({"rule": rule, "colour": colour, "count": here, "y": y, "height": height})
        place, between = divmod(index - len(days) // _DATES_SHOWN // 2, max(1, len(days) // _DATES_SHOWN))
        label = {"day": f"{day.day} {day:%b}", "labelled": not between, "minor": bool(place % 2)}
        bars.append({"x": slot * (index + 0.15), "width": slot * 0.7, "pieces": pieces} | label)
    return {
        "bars": bars,
        "grid": [{"count": value, "y": 100 - 100 * value / top} for value in range(0, top + 1, step)],
        "totals": {rule: sum(counts) for rule, counts in rules.items()},
    }


def _within_colours(rules: dict[str, list[int]]) -> dict[str, list[int]]:
    if len(rules) <= _COLOURS:
        return rules
    busiest = sorted(rules, key=lambda rule: -sum(rules[rule]))[: _COLOURS - 1]
    rest = [counts for rule, counts in rules.items() if rule not in busiest]
    return {rule: rules[rule] for rule in sorted(busiest)} | {"other rules": list(map(sum, zip(*rest, strict=True)))}
