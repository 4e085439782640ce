import json
import sqlite3
from contextlib import closing

import pytest

from mandated.commands.host_status import host_status
from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.queries.status import status
from tests.support.home import INBOX, POLICY, Mandated, command_executor, eventually, message

NEEDS_MODEL = POLICY + '[rules.vague]\ntext = "Anything worth doing."\n'
GITHUB = '[sources.gh]\nkind = "github"\nbot = "agent"\nrepositories = ["acme/shop"]\n'
OBEYS = 'call(tool="report", summary="As told.", **json.loads(turn["request"]["text"].removeprefix("@agent")))'


def conditions(mandated):
    status = mandated.one("status", status=None)
    assert mandated("status", status=0 if status["ok"] else 1)
    return [(condition["kind"], condition["subject"]) for condition in status["conditions"]]


def sql(mandated, statement):
    with closing(sqlite3.connect(mandated.path / "mandated.db")) as database, database:
        database.execute(statement)


def test_queued_work_needs_nobody(tmp_path):
    mandated = Mandated(tmp_path)
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    status = mandated.one("status")
    assert (status["ok"], status["serving"], status["mode"]) == (True, False, "observe")
    assert {phase: count for phase, count in status["tickets"].items() if count} == {"queued": 1}
    assert "Nothing needs a person" in mandated("status").out


def test_tickets_that_wait_for_a_person_are_named_until_they_end(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX + command_executor(OBEYS, tmp_path))
    orders = [{"status": each} for each in ("blocked", "failed", "ready")]
    orders.append({"status": "progress", "question": "Which\x1b[2J one?"})
    mandated.run(*(message(n, n, "alice", "@agent" + json.dumps(order)) for n, order in enumerate(orders)))

    assert conditions(mandated) == [("awaiting_answer", "T-4"), ("blocked", "T-1"), ("failed", "T-2")]
    assert "Which\\x1b[2J one?" in mandated("status", status=1).out
    for id in ("T-1", "T-2", "T-4"):
        mandated("stop", id)
    assert conditions(mandated) == []
    assert mandated.one("status")["tickets"]["ended"] == 4


def test_an_undelivered_ticket_shows_its_cause(tmp_path):
    mandated = Mandated(
        tmp_path, INBOX + '[executor]\nkind = "command"\nsandbox = "none"\ncommand = ["no-such-agent"]\n'
    )
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    [condition] = mandated.one("status", status=1)["conditions"]
    assert condition["kind"] == "undelivered"
    assert "no-such-agent" in condition["detail"]


def test_an_outage_lists_its_latest_decisions_and_counts_the_rest(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX, NEEDS_MODEL)
    mandated.run(*(message(n, n, "alice", "a remark") for n in range(30)))
    others, *listed = mandated.one("status", status=1)["conditions"]
    assert (others["subject"], others["count"]) == ("others", 10)
    assert [each["subject"] for each in listed] == [f"D-{n}" for n in range(11, 31)]
    mandated("dismiss", "--unavailable")
    assert conditions(mandated) == []


def test_a_reply_shows_from_its_third_failure_until_it_is_sent(tmp_path):
    mandated = Mandated(tmp_path)
    (mandated.path / "inbox.replies.jsonl").mkdir()
    mandated.ingest(message(1, 1, "alice", "@agent fix it"))

    def attempt():
        sql(mandated, "UPDATE attempts SET next_try = ''")
        mandated.run()
        return conditions(mandated)

    assert [attempt(), attempt(), attempt()] == [[], [], [("stuck", "inbox")]]
    shown, [reply] = mandated("status", status=1).out, mandated.rows("replies")
    assert "Is a directory" in shown
    assert f"`mandated withdraw {reply['id']}`" in shown
    (mandated.path / "inbox.replies.jsonl").rmdir()
    assert attempt() == []


@pytest.mark.parametrize(("config", "words"), [("", "no longer in the config"), (GITHUB, "no credentials")])
def test_replies_that_nothing_can_send_show(tmp_path, database, config, words):
    mandated = Mandated(tmp_path, database + INBOX.replace("s.inbox", "s.gh"), '[sources.gh]\nallow = ["alice"]')
    (mandated.path / "gh.replies.jsonl").mkdir()
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    mandated.configure(database + config)
    assert conditions(mandated) == [("no_channel", "gh")]
    assert words in mandated("status", status=1).out
    mandated("withdraw", *mandated.one("status", status=1)["conditions"][0]["replies"])
    assert conditions(mandated) == []


def test_a_source_shows_its_lag_and_its_last_error(tmp_path):
    mandated = Mandated(tmp_path, INBOX + GITHUB)
    sql(mandated, "INSERT INTO cursors VALUES ('gh', NULL, strftime('%Y-%m-%dT%H:%M:%fZ', 'now', '-5 minutes'), NULL)")
    assert "caught up 5 minutes ago" in mandated("status").out
    mandated.configure(INBOX + GITHUB + "[health]\nmax_lag_minutes = 4\n")
    assert conditions(mandated) == [("source_lagging", "gh")]
    sql(mandated, "UPDATE cursors SET error = 'GitHub answered 502'")
    assert conditions(mandated) == [("source_failing", "gh")]
    assert mandated.one("status", status=1)["sources"][1]["error"] == "GitHub answered 502"


def test_a_pause_and_a_full_disk_show(tmp_path):
    mandated = Mandated(tmp_path, INBOX + "[health]\nmin_free_megabytes = 1_000_000_000_000\n")
    mandated("pause")
    assert conditions(mandated) == [("paused", "service"), ("low_disk", "service")]


def test_the_work_of_a_look_does_not_grow_with_the_log(tmp_path):
    def steps(messages):
        mandated = Mandated(tmp_path / str(messages), INBOX, NEEDS_MODEL)
        requests = [message(f"r{n}", n, "alice", "@agent fix it") for n in range(messages)]
        mandated.run(*requests, message("m", "m", "alice", "a remark"))
        mandated.run(*(message(f"s{n}", n, "alice", "stop") for n in range(messages)))
        home, counted = Home(mandated.path), []
        with home.snapshot() as state:
            state.connection.connection.set_progress_handler(lambda: counted.append(1), 1)
            assert len(status(state, host_status(state, Installation(home, {}))).conditions) == 1
        home.close()
        return len(counted)

    assert steps(300) == steps(3)


def test_the_service_logs_what_it_does_as_records_without_anyones_words(tmp_path):
    mandated = Mandated(tmp_path, INBOX + command_executor('sys.exit("private words")', tmp_path))
    with mandated.serving("--json") as served:
        mandated.ingest(message(1, 1, "alice", "@agent private words"))
        eventually(lambda: "turn.ended" in served.log.read_text())
        assert mandated.one("status", status=1)["serving"]
    records = {record.get("event"): record for record in map(json.loads, served.log.read_text().splitlines())}
    assert records["decision.made"]["tickets"] == ["T-1"]
    assert (records["turn.ended"]["level"], records["turn.ended"]["outcome"]) == ("warning", "failed")
    assert "private words" not in served.log.read_text()
