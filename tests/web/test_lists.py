import pytest

from mandated.home.folder import Home
from mandated.queries import decisions
from mandated.queries.decisions import DECISIONS, DecisionFilter
from mandated.queries.report import WouldAcceptSeries
from mandated.web.panel import paging
from mandated.web.panel.chart import stacked_bars
from mandated.web.panel.paging import paged
from tests.support.home import message


@pytest.fixture
def state(each_database, monkeypatch):
    """D-1 to D-30, ten sent in each of three months. A page has 4 rows, and a search looks at 12."""
    monkeypatch.setattr(decisions, "stretch_of", lambda *_: 12)
    monkeypatch.setattr(paging, "_ROWS", 4)
    senders = {1: "Bob", 2: "b_b", 3: "Ömer", 4: "Ümer", 18: "bob", 19: "bob", 30: "BOB"}
    lines = (message(n, n, senders.get(n, "dana"), "Hi", at=f"2026-{(n + 9) // 10:02}-28T23:59Z") for n in range(1, 31))
    each_database("backfill", each_database.lines(*lines))
    home = Home(each_database.path)
    with home.snapshot() as snapshot:
        yield snapshot
    home.close()


def test_paging_back_meets_every_row_once_and_a_count_says_whether_it_is_whole(state):
    def found(**fields):
        wanted = DecisionFilter(**fields)
        first = page = paged(state, DECISIONS, wanted, None)
        rows = list(page.rows)
        while page.older:
            rows += (page := paged(state, DECISIONS, wanted, page.older)).rows
        assert paged(state, DECISIONS, wanted, None, whole=True).total == (len(rows), True)
        return [int(row.id[2:]) for row in reversed(rows)], first.total

    assert found() == found(outcome="ignore") == (list(range(1, 31)), (30, True))
    assert found(sent_since="2026-01", sent_until="Feb 2026") == (list(range(1, 11)), (10, True))
    assert found(until="2026-04") == found(sent_since="today") == ([], (0, True))
    assert found(sender="@bob") == ([1, 18, 19, 30], (2, False))
    assert found(sender="b_b") == ([2], (0, False))
    assert found(sender="ömer", sent_until="2026-02") == ([3], (1, True))
    assert found(rule="none") == ([], (0, False))


def test_the_chart_stacks_each_day_and_pools_the_rules_that_it_has_no_colour_for():
    chart = stacked_bars(WouldAcceptSeries(["2026-03-01", "2026-03-02"], {f"r{n}": [n, 0] for n in range(1, 8)}))

    assert chart["totals"] == {"r3": 3, "r4": 4, "r5": 5, "r6": 6, "r7": 7, "other rules": 3}
    assert [line["count"] for line in chart["grid"]] == [0, 10, 20, 30]
    first, second = (bar["pieces"] for bar in chart["bars"])
    assert sum(piece["height"] for piece in first) == pytest.approx(100 - first[-1]["y"]) == 100 * 28 / 30
    assert second == []
