"""What the pages and the commands' answers say, where that takes no browser."""

import re
import sqlite3
from contextlib import closing
from html import unescape

import pytest

from mandated.web.panel import rendering
from tests.fakes.router_model import Response, RouterModel
from tests.support.home import INBOX, Mandated, command_executor, message
from tests.web.shop import POLICY, days_ago, open_shop

FAILS = 'call(tool="report", status="failed", summary="No.")'
CHINESE = "@agent " + "登录页面太慢了请加上超时" * 20
PULL = "https://forge.example/Acme/Shop/pull/7"


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """T-1 to T-10 have failed, T-1 last. D-11 to D-41 are unavailable, and T-11 has since taken D-11's Thread."""
    folder = tmp_path_factory.mktemp("busy")
    mandated = Mandated(folder, INBOX + command_executor(FAILS, folder), POLICY + '[rules.typos]\ntext = "A typo."\n')
    mandated.run(
        message(1, "Acme/Shop#7", "alice", CHINESE, url=f"{PULL}#issuecomment-1"),
        *(message(n, n, "alice", "@agent fix it") for n in range(2, 11)),
        *(message(n, n, "Bob", "Hello", at=days_ago(1)) for n in range(11, 42)),
    )
    mandated.run(message(42, 11, "alice", "@agent fix it"))
    mandated("retry", "T-1")
    mandated.run()
    tokens = {name: mandated("token", "create", name, "--role", "operator").out.strip() for name in ("mei", "raj")}
    with open_shop((mandated, tokens)) as opened:
        yield opened


def words(response):
    html = re.sub(r"(?s)<(script|style).*?</\1>", "", response.text)
    return " ".join(unescape(re.sub(r"<[^>]*>", "", html)).split())


def test_the_board_gives_whole_counts_and_the_newest_trouble_first(busy):
    board, health = words(busy["mei"].get("/")), words(busy["mei"].get("/health"))

    assert "31 messages could not be judged" in board
    assert re.findall(r"T-\d+", board)[:2] == re.findall(r"T-\d+", health)[:2] == ["T-1", "T-11"]
    assert "All 11 that are failed" in board
    assert CHINESE[:100] in words(busy["mei"].get("/tickets/T-1")).partition("Export")[0]


def test_a_form_includes_its_last_day_and_keeps_what_it_cannot_read(busy):
    day = busy.mandated.rows("decisions", "--sender", "@bob")[0]["sent_at"][:10]

    for until in (day, day[:7], "today"):
        assert "31 Decisions" in words(busy["mei"].get("/decisions", params={"sent_until": until, "sender": "@Bob"}))
    assert busy["mei"].get("/api/decisions", params={"sent_until": day}).json() == []
    assert "latest 5 of 31." in busy.mandated("decisions", "--sent-until", "1h", "--limit", 5).out
    assert "11 in all." in busy.mandated("tickets", "--sent-since", day[:7]).out
    for field in ("since", "outcome", "thread"):
        page = busy["mei"].get("/tickets", params={field: "whenever", "sender": "alice"})
        assert all(each in page.text for each in ('value="whenever"', 'value="alice"', "notice warn sentence"))


def test_why_finds_an_issue_however_it_is_spelled_but_not_a_comment_that_it_lacks(busy):
    def asked(subject):
        return busy["mei"].get("/api/why", params={"subject": subject})

    as_issue = PULL.lower().replace("pull", "issues")
    for subject in (
        PULL.upper().replace("PULL", "pull"),
        f"{as_issue}#issuecomment-1",
        "acme/shop#7",
        "inbox:ACME/shop#7",
    ):
        assert asked(subject).json()["ticket"] == "T-1", subject
    assert {asked(each).status_code for each in (f"{PULL}#issuecomment-2", "acme/shop#8", "gh:acme/shop#7")} == {404}


def test_every_prompt_revision_can_be_read_and_restored(busy):
    for base, text in enumerate(("First thoughts.", "Second thoughts.", None)):
        busy["mei"].post("/api/prompts/skills/notes", json={"text": text, "base": base}).raise_for_status()

    assert "Removed skills skills/notes" in words(busy["mei"].get("/prompts"))
    assert "Its textFirst thoughts. Restore" in words(busy["mei"].get("/prompts/skills/notes"))
    busy.mandated("prompt", "restore", "skills/notes", 1, "--base", 3)
    assert busy.mandated("prompt", "show", "skills/notes").out == "First thoughts.\n"


def test_the_second_operator_is_told_who_was_first(busy):
    for path in ("pause", "tickets/T-2/stop", "decisions/D-41/dismiss"):
        assert busy["mei"].post(f"/api/{path}", json={"reason": "Mine."}).json()["changed"]
        second = busy["raj"].post(f"/api/{path}", json={"reason": "Ours."}).json()
        assert not second["changed"]
        assert re.search(r"already, by mei .* UTC \(Mine\.\)\. Your reason was not recorded", second["message"])
    assert re.search(r"Paused by mei .* UTC: Mine\.", words(busy["raj"].get("/log")))
    assert "by mei" in busy.mandated("stop", "T-2").out

    busy["mei"].post("/api/decisions/D-40/label", json={"label": "right", "base": "none"}).raise_for_status()
    late = busy["raj"].post("/api/decisions/D-40/label", json={"label": "wrong", "base": "none"})
    assert "labelled right already, by mei" in late.json()["error"]
    assert busy["raj"].post("/api/decisions/D-40/label", json={"label": "wrong", "base": "right"}).json()["changed"]


def test_a_command_on_several_counts_what_it_did_and_says_why_it_skipped_the_rest(busy):
    def post(path, **fields):
        return busy["mei"].post(f"/api/{path}", json=fields).json()

    assert post("decisions/dismiss", ids=[])["decisions"] == []
    assert "either" in post("decisions/dismiss", ids=["D-12"], sender="bob")["error"]
    again = post("decisions/reevaluate", ids=["D-11", "D-12", "d-12"])
    assert again["message"].splitlines() == [
        "1 Decision queued to be judged again. 1 skipped:",
        "D-11 (1): its Thread has had a Ticket since (T-11)",
    ]
    assert not again["complete"]
    assert post("tickets/stop", ids=["T-3", "T-4"])["message"] == "2 Tickets stopped."
    assert post("tickets/retry", ids=["T-4", "T-5"])["message"].startswith("1 Ticket retried. 1 skipped:\nT-4 has")
    assert busy.mandated("stop", "T-99", "T-6", "T-7", status=1).out.count("Stopped") == 2
    assert busy.mandated("dismiss", "D-13", "D-14").out == "2 Decisions dismissed.\n"
    post("decisions/dismiss")
    assert "was dismissed by mei" in post("decisions/dismiss", until=days_ago(0), sent_until="1h")["message"]


def test_the_log_opens_whatever_its_times_are_and_verify_names_the_event(tmp_path):
    mandated = Mandated(tmp_path)
    tokens = {"mei": mandated("token", "create", "mei", "--role", "auditor").out.strip()}
    mandated.run(message(1, 1, "bob", "Hello"))
    mandated("pause")
    with open_shop((mandated, tokens)) as shop, closing(sqlite3.connect(mandated.path / "mandated.db")) as database:
        database.execute("DROP TRIGGER events_no_update")
        position = database.execute("SELECT max(position) FROM events").fetchone()[0]
        for at in ("soon", 5, b"\xff", "0000-00-00"):
            with database:
                database.execute("UPDATE events SET at = ? WHERE position = ?", (at, position))
            assert "unreadable time" in words(shop["mei"].get("/log"))
            assert f"does not verify at event {position}" in words(shop["mei"].post("/log/verdict"))


def test_a_budget_hold_is_told_in_a_sentence(tmp_path):
    mandated = Mandated(tmp_path, INBOX + command_executor("", tmp_path) + "[budgets]\nturns_per_ticket = 2\n")
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    for id in (2, 3):
        mandated.run(message(id, 1, "build", "Tests failed", sender_kind="ci"))

    assert "It has used its 2 turns." in mandated("status", status=1).out


def test_a_failing_model_is_a_condition_until_it_answers(tmp_path):
    with RouterModel(Response(503)) as model:
        mandated = Mandated(tmp_path, INBOX + model.table())
        mandated.run(message(1, 1, "alice", "@agent fix it"))
    mandated("reevaluate", "--unavailable")

    (condition,) = mandated.one("status", status=1)["conditions"]
    assert (condition["kind"], "503" in condition["message"]) == ("model_failing", True)
    with RouterModel() as model:
        mandated.configure(INBOX + model.table())
        mandated.run()
    mandated("status")


def test_a_diff_marks_only_the_lines_that_changed():
    file = ["diff --git a/q.sql b/q.sql", "--- a/q.sql", "+++ b/q.sql", "@@ -1 +1 @@", "--- old", "+++ new"]
    shown = rendering._templates.get_template("held_diff.html").render(held={"commit": "a" * 40}, lines=file * 2)

    assert re.findall(r"<(ins|del)>(.*)</", shown) == [("del", "-- old"), ("ins", "++ new")] * 2


def test_retrying_a_selection_names_the_tickets_that_stay_on_hold(tmp_path):
    policy = POLICY + '[sources.inbox.spending.none]\nwho = ["alice"]\ntokens_per_month = 0\n'
    mandated = Mandated(tmp_path, INBOX + command_executor(FAILS, tmp_path), policy)
    mandated.run(message(1, 1, "alice", "@agent one"), message(2, 2, "carol", "@agent two"))

    with open_shop(
        (mandated, {"operator": mandated("token", "create", "o", "--role", "operator").out.strip()})
    ) as shop:
        result = shop["operator"].post("/api/tickets/retry", json={"ids": ["T-1", "T-2"]}).json()

    assert re.fullmatch("T-1 has a new Assignment, but stays on hold: .*\n2 Tickets retried.", result["message"])
    assert not result["complete"]
