import html
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from eventlog.events import TokensSpent
from mandated.home.folder import Home
from mandated.home.lock import locked
from mandated.maintenance.offline import transaction_on
from tests.support.home import INBOX, Mandated, command_executor, message
from tests.web.shop import open_shop

AGENT = """
if "ask" in turn["request"]["text"]:
    call(tool="report", status="blocked", summary="Unclear.", question="Which one?")
else:
    call(tool="report", status="ready", summary="Done.", pull_request={"title": "A fix", "body": "As asked."})
"""
PRICES = '[executor.model]\nbase_url = "http://127.0.0.1:9"\nprice_per_million = { input = 100, output = 600 }\n'
COMMIT = "abc1234" + "0" * 33


def ago(**span):
    return (datetime.now(UTC) - timedelta(**span)).isoformat()


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """T-1 and T-2 work in `web`, and T-1 was merged three weeks ago. T-3 names no place and has no pull request."""
    folder = tmp_path_factory.mktemp("team")
    config = INBOX + command_executor(AGENT, folder)
    mandated = Mandated(folder, config)
    mandated.run(
        message(1, 1, "alice", "@agent fix the cart", place="Web", at=ago(hours=1), url="https://example.org/1"),
        message(2, 2, "carol", "@agent fix the <b>menu</b>", place="web", at=ago(hours=3)),
        message(3, 3, "alice", "@agent ask about the cart"),
        message(4, 4, "mallory", "@agent empty the cart", place="web"),
        message(5, 5, "dana", "Lunch? " * 100 + "午饭", place="web"),
        message(6, 6, "alice", "@agent stop"),
    )
    with closing(Home(mandated.path)) as home, locked(home) as connection, connection.begin():
        state = transaction_on(connection, home)
        for ticket in ("T-1", "T-2", "T-3") * 3:
            state.append(TokensSpent(ticket=ticket, tokens=500, output=100))
        state.flush()
    mandated("reevaluate", mandated.one("decisions", "--sender", "mallory")["id"])
    mandated("backfill", mandated.lines(message(7, 7, "alice", "@agent an old request")))
    merged = {"closed": "merged", "merge_commit": COMMIT, "at": ago(weeks=3)}
    mandated.run(message(8, "T-1/pr", "carol", "", **merged))
    mandated.configure(config + PRICES)
    with open_shop((mandated, {"auditor": mandated("token", "create", "a", "--role", "auditor").out.strip()})) as shop:
        yield shop["auditor"]


def test_the_overview_sums_by_week_and_by_place(team):
    found = team.get("/api/overview", params={"weeks": 6}).json()

    total, counted = found["total"], ("requests", "tickets", "merges", "pull_requests", "tokens")
    assert [total[name] for name in counted] == [4, 3, 1, 2, 4_500]
    assert total["seconds_to_pull_request"] == pytest.approx(2 * 3_600, rel=0.05)
    assert (total["cost"], total["unpriced_tokens"]) == (pytest.approx(0.9), 0)
    assert [each["cost"] for each in found["places"]] == pytest.approx([0.6, 0.3])
    assert sum(week["cost"] or 0 for week in found["weeks"]) == pytest.approx(0.9)
    assert [(each["place"], *(each[name] for name in counted)) for each in found["places"]] == [
        ("inbox:web", 3, 2, 1, 2, 3_000),
        ("inbox", 1, 1, 0, 0, 1_500),
    ]
    assert [week["merges"] for week in found["weeks"]] == [0, 0, 1, 0, 0, 0]
    assert team.get("/api/overview", params={"weeks": 2, "place": "WEB"}).json()["total"]["merges"] == 0
    assert team.get("/api/overview", params={"weeks": 0}).status_code == 400


def test_each_figure_of_the_overview_leads_to_its_rows(team):
    links = re.findall(
        r'<a href="(/(?:decisions|tickets|changes|usage)\?[^"]+)">([^<]+)</a>', team.get("/overview").text
    )

    assert len(links) > 15
    assert {"0.90", "0.60", "0.30"} < {figure for _, figure in links}
    for address, figure in set(links):
        rows = team.get(html.unescape(address)).raise_for_status().text
        if address.startswith("/usage"):
            total = f"{float(figure[:-1]) * 1_000:,.0f} tokens" if figure.endswith("k") else figure
            assert f"<b>{total}</b>" in rows, address
        else:
            assert f"<b>{2 if 'with_pull_request' in address else figure} " in rows, address


def test_the_search_box_opens_what_is_named_and_otherwise_finds_words(team):
    def search(typed):
        return team.get("/search", params={"q": typed})

    assert search("t-2").headers["location"] == "/tickets/T-2"
    for typed in ("D-4", "inbox:5", "https://example.org/1", COMMIT[:7]):
        assert 'aria-label="Answer"' in team.get(search(typed).headers["location"]).text
    assert all(count in search("CART").text for count in ("2 Tickets", "3 messages", "Decisions</a>"))
    assert "&lt;b&gt;menu" in search("<b>menu").text
    assert "<b>menu" not in search("<b>menu").text
    assert "Lunch? 午饭</a>" in search("饭").text
    for typed in ("T-99", "https://example.org/2", "x" * 10_001):
        assert 'class="notice warn sentence' in search(typed).text
    assert [row["id"] for row in team.get("/api/tickets", params={"search": "cart the"}).json()] == ["T-1", "T-3"]


def test_the_usage_page_includes_the_day_and_the_month_under_until(team):
    for until in (ago()[:10], ago()[:7]):
        assert "<b>4,500 tokens</b>" in team.get("/usage", params={"until": until}).text
    assert "<b>0 tokens</b>" in team.get("/usage", params={"until": ago(days=2)[:10]}).text


@pytest.mark.parametrize(
    "address",
    [
        *(f"/{page}?since=soon&place=kept" for page in ("usage", "changes", "tickets", "decisions")),
        "/usage?by=soon&place=kept",
        "/policy/explain?place=soon:x&name=kept",
    ],
)
def test_a_mistake_in_a_form_is_shown_beside_what_was_typed(team, address):
    page = team.get(address).raise_for_status().text

    assert 'value="kept"' in page
    assert re.search(r'role="alert">.*soon', page)


def test_only_an_error_that_begins_with_our_own_word_gets_a_capital(team):
    assert 'sentence" role="alert">write the place' in team.get("/policy/explain?place=soon:x").text
    assert 'sentence as-typed" role="alert">' in team.get("/tickets?since=soon").text


def test_a_list_of_the_api_says_how_many_rows_match(team):
    first = team.get("/api/tickets", params={"limit": 2})
    rest = team.get(first.links["next"]["url"])
    found = team.get("/api/triggers", params={"search": "carts", "limit": 1})

    assert [(len(each.json()), each.headers["x-total-count"]) for each in (first, rest, found)] == [
        (2, "3"),
        (1, "3"),
        (1, "3"),
    ]
    assert team.get("/api/changes").headers["x-total-count"] == "1"
