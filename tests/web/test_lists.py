from dataclasses import replace
from types import SimpleNamespace

import pytest

from mandated.home.folder import Home
from mandated.queries.decisions import DECISIONS, DecisionFilter
from mandated.queries.report import WouldAcceptSeries
from mandated.web.panel import analysing
from mandated.web.panel.chart import stacked_bars
from mandated.web.panel.paging import paged
from tests.support.home import Mandated, message
from tests.web.shop import POLICY


def listing_of(numbers):
    def scan(state, wanted, window):
        within = [number for number in numbers if window.after < number < (window.before or 10**9)]
        return [SimpleNamespace(id=f"D-{number}") for number in reversed(within)]

    return replace(DECISIONS, scan=scan)


@pytest.mark.parametrize("numbers", [range(1, 51), range(1, 102), [1, 5_000, 5_001, 15_000, 15_001, 25_000], []])
@pytest.mark.parametrize("indexed", [True, False])
def test_paging_back_meets_every_row_once(numbers, indexed):
    page = paged(None, listing_of(numbers), DecisionFilter(), None, 25_000, indexed=indexed)
    seen = page.rows
    while page.older:
        page = paged(None, listing_of(numbers), DecisionFilter(), page.older, 25_000, indexed=indexed)
        seen += page.rows

    assert [row.id for row in seen] == [f"D-{number}" for number in reversed(numbers)]


def test_a_search_without_an_index_stops_after_a_stretch():
    assert paged(None, listing_of([1]), DecisionFilter(), None, 25_000, indexed=False) == ([], 15_001, True)


def test_the_labelling_queue_passes_backfilled_requests_a_stretch_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(analysing, "_LOOKED_AT", 50)
    mandated = Mandated(tmp_path, policy=POLICY)
    mandated.run(message("m", "m", "dana", "so slow"))
    mandated("backfill", mandated.lines(*(message(n, n, "alice", "@agent go") for n in range(60))))
    home = Home(mandated.path)
    with home.snapshot() as state:
        assert analysing._next_match(state, None) == (None, 12)
        assert analysing._next_match(state, 12)[0].id == "D-1"
        assert analysing._next_match(state, 1) == (None, None)
    home.close()


def test_the_chart_stacks_each_day_and_pools_the_rules_that_it_has_no_colour_for():
    chart = stacked_bars(WouldAcceptSeries(["2026-03-01", "2026-03-02"], {f"r{n}": [n, 0] for n in range(1, 8)}))

    assert chart["totals"] == {"r3": 3, "r4": 4, "r5": 5, "r6": 6, "r7": 7, "other rules": 3}
    assert [line["count"] for line in chart["grid"]] == [0, 10, 20, 30]
    first, second = (bar["pieces"] for bar in chart["bars"])
    assert sum(piece["height"] for piece in first) == pytest.approx(100 - first[-1]["y"]) == 100 * 28 / 30
    assert second == []
