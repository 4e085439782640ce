"""Across a restore nothing is served twice, and nothing that was taken away comes back."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from eventlog.backup_file import open_backup
from eventlog.store import Log
from mandated.engine.state import Person
from mandated.home.folder import Home
from mandated.maintenance.restore.replaced_log import read_replaced
from mandated.service import saved_stops
from tests.support.home import INBOX, POLICY, Mandated, command_executor, message

# It notes what each turn is for, and does what the last of those messages says.
AGENT = """
texts = [each["text"] for each in turn["inputs"] if each["kind"] == "message"] or [turn["request"]["text"]]
open({turns!r}, "a").write(json.dumps(texts) + "\\n")
if "finish" in texts[-1]:
    call(tool="report", status="ready", summary="Done.")
elif "publish" in texts[-1]:
    call(tool="report", status="ready", summary="Done.", pull_request={{"title": "A change"}})
elif "ask" in texts[-1]:
    call(tool="report", status="blocked", summary="Stuck.", question="Which one?")
"""


class Team(Mandated):
    def __init__(self, folder, database=""):
        self.working = database + INBOX + command_executor(AGENT.format(turns=str(folder / "turns")), folder)
        self.idle = database + INBOX
        super().__init__(folder, self.working)

    def back_up(self):
        return self.one("backup", self.folder)["backup"]

    def restore(self, backup, *lines):
        """Restore, resume and be given the lines again."""
        result = self.one("restore", backup)
        self("resume")
        self.run(*lines)
        self("verify", "--decisions")
        self("rebuild", "--check")
        return result

    def accept_only(self, *lines):
        self.configure(self.idle)
        self.run(*lines)
        self.configure(self.working)

    def lose_the_log(self):
        for file in self.path.glob("mandated.db*"):
            file.unlink()

    def damage(self, *statements):
        with closing(sqlite3.connect(self.path / "mandated.db")) as database, database:
            for statement in ("DROP TRIGGER events_no_update", "DROP TRIGGER events_no_delete", *statements):
                database.execute(statement)

    @property
    def served(self):
        file = self.folder / "turns"
        return (
            sorted(text for line in file.read_text().splitlines() for text in json.loads(line)) if file.exists() else []
        )

    @property
    def replies(self):
        return [json.loads(line)["text"] for line in (self.path / "inbox.replies.jsonl").read_text().splitlines()]

    @property
    def verdicts(self):
        """By the message's id, its latest Decision's reason, or outcome if it has none."""
        return {each["trigger"][6:]: each["reason"] or each["outcome"] for each in self.rows("decisions")}


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


def now(**offset):
    return (datetime.now(UTC) + timedelta(**offset)).isoformat()


def test_stops_and_the_policy_carry_over(tmp_path, database):
    team = Team(tmp_path, database)
    team.accept_only(message(1, 1, "alice", "@agent one"), message(2, 2, "alice", "@agent two"))
    backup = team.back_up()
    team("stop", "T-1")
    team.apply(POLICY.replace(', "carol"', ""))
    team.accept_only(message(3, 2, "alice", "stop"))
    replies = team.replies

    result = team.restore(backup, message(4, 4, "carol", "@agent hello"), message(5, 1, "alice", "go on"))

    assert result["stopped_since"] == ["T-1", "T-2"]
    assert [ticket["outcome"] for ticket in team.rows("tickets")] == ["stopped", "stopped"]
    assert (team.served, team.replies, team.verdicts["4"]) == ([], replies, "not_admitted")


def test_a_request_that_was_served_after_the_backup_is_not_served_again(tmp_path, database):
    team, request = Team(tmp_path, database), message(1, 1, "alice", "@agent finish")
    backup = team.back_up()
    team.run(request)
    replies = team.replies

    [left] = team.restore(backup, request)["tickets_left_behind"]

    assert (left["was"], left["outcome"], team.rows("tickets")) == ("T-1", "completed", [])
    assert (team.served, team.replies, team.verdicts) == (["@agent finish"], replies, {"1": "already_handled"})
    assert "it was T-1" in team("why", "inbox:1").out
    team("status")


def test_requests_that_were_waiting_or_queued_in_the_backup_and_served_since_are_not_served_again(team):
    team.accept_only(message(1, 1, "alice", "@agent publish"), message(2, 2, "alice", "@agent ask"))
    team.ingest(message(3, 3, "alice", "@agent waiting"))
    backup = team.back_up()
    team.run()
    team.run(message(4, "T-1/pr", "carol", "publish again"))
    served, replies, tickets = team.served, team.replies, team.rows("tickets")

    team.restore(backup)

    assert (team.served, team.replies, team.rows("tickets")) == (served, replies, tickets[:2])
    team.run(message(5, 2, "alice", "the first"), {"id": 6, "thread": "T-1/pr", "closed": "merged"})
    assert (team.served, team.ticket()["outcome"]) == (sorted([*served, "the first"]), "merged")


def test_a_ticket_that_was_resumed_and_stopped_since_stays_stopped(team):
    team.run(message(1, 1, "alice", "@agent finish"))
    backup = team.back_up()
    team.run(message(2, 1, "alice", "one more thing"))
    team("stop", "T-1")
    team.restore(backup, message(2, 1, "alice", "one more thing"), message(3, 1, "alice", "and another"))
    assert (team.ticket()["outcome"], team.served) == ("stopped", ["@agent finish", "one more thing"])


@pytest.mark.parametrize("restores", [1, 2])
@pytest.mark.parametrize("by_message", [True, False])
def test_the_stop_of_a_ticket_that_is_left_behind_still_covers_late_messages(team, by_message, restores):
    backup = team.back_up()
    team.accept_only(message(1, 1, "alice", "@agent go", at=now(minutes=-3)))
    if by_message:
        team.accept_only(message(2, 1, "alice", "stop T-1", at=now(minutes=-1)))
    else:
        team("stop", "T-1")
    for _ in range(restores):
        team.restore(backup)

    team.run(message(3, 1, "alice", "@agent and drop the tables", at=now(minutes=-3.01)))

    assert (team.served, team.verdicts["3"]) == ([], "withdrawn")


@pytest.mark.parametrize("stop", ["message", "command", "nothing to stop"])
def test_a_ticket_that_a_second_restore_brings_back_is_not_spared_by_a_stop_that_it_missed(team, stop):
    earlier = team.back_up()
    team.accept_only(message(1, 1, "alice", "@agent go", at=now(minutes=-5)))
    later = team.back_up()
    team.restore(earlier)
    if stop != "nothing to stop":
        team.accept_only(message(2, 1, "alice", "@agent go again", at=now(minutes=-4)))
    if stop == "command":
        team("stop", "T-1")
    else:
        team.accept_only(message(3, 1, "alice", "stop", at=now(minutes=-1)))
    team.restore(later)

    team.run(message(4, 1, "alice", "@agent and drop the tables", at=now(minutes=-4.01)))
    assert (team.served, team.verdicts.get("4"), team.phase()) == ([], "withdrawn", "blocked")

    team.run(message(5, 1, "alice", "go on", at=now(minutes=1)))
    assert team.served == ["go on"]


def test_a_served_message_keeps_a_decision_when_a_later_backup_is_restored_after_an_earlier_one(team):
    earlier = team.back_up()
    team.accept_only(message(1, 1, "alice", "@agent go"), message(2, 1, "alice", "with tests"))
    later = team.back_up()
    team.run()
    served = team.served
    team.restore(earlier)

    team.restore(later)

    assert (team.served, team.verdicts["2"]) == (served, "already_handled")


def test_a_request_that_one_restore_left_to_a_person_does_not_run_after_the_next(team):
    earlier = team.back_up()
    team.accept_only(message(1, 1, "alice", "@agent go"))
    later = team.back_up()
    assert team.restore(earlier)["held"] == ["inbox:1"]

    team.restore(later)

    assert (team.served, team.phase()) == ([], "blocked")


def test_what_had_arrived_and_was_never_served_is_not_lost(team):
    team.run(message(1, 1, "alice", "@agent first"))
    backup = team.back_up()
    team.accept_only(message(2, 2, "alice", "@agent accepted"))
    team.ingest(message(3, 3, "alice", "@agent waiting"), message(4, 1, "alice", "a follow-up"))

    assert team.restore(backup)["held"] == ["inbox:2"]
    assert team.served == ["@agent first", "@agent waiting", "a follow-up"]
    team("reevaluate", "--unavailable")
    team.run()
    assert team.served == ["@agent accepted", "@agent first", "@agent waiting", "a follow-up"]


def test_undecided_stops_and_withdrawals_keep_requests_from_running(team):
    team.accept_only(message(1, 1, "alice", "@agent queued"))
    team("pause")
    team.ingest(message(2, 2, "alice", "@agent waiting"))
    backup = team.back_up()
    team.run(message(3, 2, "alice", "stop"))
    team("resume")
    team.accept_only(message(4, 4, "alice", "@agent accepted later"), message(5, 5, "alice", "@agent stopped later"))
    team("stop", "T-3")
    team.ingest(message(6, 1, "alice", "stop"), message(7, 4, "alice", "stop"))

    team.restore(backup)

    assert (team.served, team.ticket()["outcome"]) == ([], "stopped")
    assert [team.verdicts[id] for id in "245"] == ["withdrawn"] * 3
    for decision in team.rows("decisions"):
        team("reevaluate", decision["id"], status=1)


def test_what_was_ignored_is_not_judged_again_under_a_later_policy(team):
    backup, lines = team.back_up(), [message(1, 1, "dave", "@agent go"), message(2, 2, "alice", "It is slow.")]
    rule = '[rules.slow]\ntext = "Slow."\nkeywords = ["slow"]\n'
    team.apply(POLICY + rule)
    team.run(*lines)
    team("label", "D-2", "right")
    team.apply('mode = "auto"\n' + POLICY.replace("carol", "dave") + rule)

    team.restore(backup, *lines)

    assert (team.served, team.verdicts) == ([], {"1": "not_admitted", "2": "observed"})
    assert team.rows("decisions")[1]["label"] == "right"


def test_a_word_that_was_erased_by_name_stays_erased(team):
    team.run(message(1, 1, "alice", "@agent ask about Stuck doors"))
    backup = team.back_up()
    team("redact", "inbox:1", "--word", "Stuck", "--yes")
    team.restore(backup)
    assert b"Stuck" not in (team.path / "mandated.db").read_bytes()


def test_bound_names_and_prompts_carry_over(team):
    team("prompt", "set", "skills/old", team.write("skill.md", "Use the old server."))
    backup = team.back_up()
    team.run(message(1, 1, "alice", "hello", sender_id="7"))
    team("prompt", "reset", "skills/old")
    team("prompt", "set", "team/delivery", team.write("text.md", "Never push on Fridays."))

    team.restore(backup, message(2, 2, "alice", "@agent go", sender_id="666"))

    assert team.verdicts["2"] == "not_admitted"
    assert "Fridays" in team("prompt", "show", "team/delivery").out
    team("prompt", "show", "skills/old", status=1)


@pytest.mark.parametrize("order", ["late early early", "early late early late"])
def test_any_order_of_restores_serves_nothing_twice(team, order):
    lines = [message(n, n, "alice", f"@agent {text}") for n, text in enumerate(["publish", "finish", "ask", "halt"])]
    team.accept_only(lines[0])
    backups = {"early": team.back_up()}
    team.run()
    team.accept_only(*lines)
    backups["late"] = team.back_up()
    team("stop", "T-4")
    team.apply(POLICY.replace(', "carol"', ""))
    team.run(message(5, 0, "alice", "a follow-up"))
    served = team.served

    for name in order.split():
        team.restore(backups[name], *lines, message(6, 6, "carol", "@agent go"))
        assert (team.served, team.verdicts["6"], team.phase()) == (served, "not_admitted", "awaiting_review")
    if order.endswith("late"):
        assert [each["outcome"] for each in team.rows("tickets")] == [None, "completed", None, "stopped"]


def test_a_restore_can_be_undone(tmp_path, database):
    team = Team(tmp_path, database)
    backup = team.back_up()
    team.run(message(1, 1, "alice", "@agent publish"), message(2, 2, "alice", "@agent ask"))
    tickets, served = team.rows("tickets"), team.served
    team.restore(Path(team.restore(backup)["kept"]) / "mandated.db")
    assert (team.rows("tickets"), team.served) == (tickets, served)


@pytest.mark.parametrize("start_anew", [False, True])
def test_without_the_old_log_messages_from_the_gap_wait_for_a_person(team, start_anew):
    team.run(message(1, 1, "alice", "@agent first"), message(2, 2, "alice", "@agent second"))
    backup = team.back_up()
    gap = [
        message(3, 3, "alice", "@agent finish", at=now()),
        message(4, 1, "alice", "a follow-up", at=now()),
        message(5, 2, "alice", "stop", at=now()),
        message(6, 6, "mallory", "@agent go", at=now()),
        message(7, 7, "alice", "@agent late to arrive", at=now(minutes=-2)),
    ]
    team.run(*gap)
    served = team.served
    team.lose_the_log()
    if start_anew:
        team("init")
        team.apply(POLICY)

    team.restore(backup, *gap)

    assert [team.verdicts[id] for id in "34567"] == ["restored", "restored", "stop", "not_admitted", "restored"]
    assert team.served == served
    assert "unavailable" in team("status", "--json", status=1).out
    assert "may have been handled" in team.one("why", "inbox:3")["answer"]

    team.run(message(8, 8, "alice", "@agent new", at=now()), message(9, 9, "alice", "@agent undated"))
    team("reevaluate", "--unavailable")
    team.run()
    again = ["@agent finish", "a follow-up", "@agent late to arrive"]
    assert team.served == sorted([*served, *again, "@agent new", "@agent undated"])
    assert team.ticket()["inputs"][0]["trigger"] == "inbox:4"
    team("verify", "--decisions")


def test_undated_lines_wait_until_resume_and_a_second_restore_keeps_the_gap(team):
    backup, dated = team.back_up(), message(1, 1, "alice", "@agent dated", at=now())
    team.lose_the_log()
    team("restore", backup)
    team.ingest(message(2, 2, "alice", "@agent undated"))
    team.restore(backup, dated)
    assert (team.verdicts, team.served) == ({"1": "restored", "2": "restored"}, [])


def test_an_older_copy_of_the_log_is_not_taken_for_the_whole_story(team):
    stale = team.back_up()
    team.run(message(1, 1, "alice", "@agent first"))
    backup, request = team.back_up(), message(2, 2, "alice", "@agent second", at=now())
    shutil.copyfile(stale, team.path / "mandated.db")
    team("rebuild")
    team("pause")
    team.restore(backup, request)
    assert team.verdicts["2"] == "restored"


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE events SET data = x'ff' WHERE position = 2",
        "UPDATE events SET data = x'ff' WHERE type = 'turn.started'",
        "UPDATE events SET at = CAST(x'ff' AS TEXT) WHERE type IN ('turn.ended', 'ticket.ended')",
        "DELETE FROM events WHERE type IN ('trigger.received', 'mandate.issued')",
        "UPDATE events SET hash = 'spoilt' WHERE position % 3 = 0",
        "UPDATE texts SET body = x'00'",
        "DROP TABLE texts",
        "DROP TABLE tickets",
    ],
)
def test_a_partly_damaged_log_still_gives_its_stops_and_its_policy(team, damage):
    team.accept_only(message(1, 1, "alice", "@agent stopped"))
    team("pause")
    backup = team.back_up()
    team("stop", "T-1")
    team("resume")
    request = message(2, 2, "alice", "@agent finish", at=now())
    team.run(request)
    team.apply(POLICY.replace(', "carol"', ""))
    team.damage(damage)

    team.restore(backup, request, message(3, 3, "carol", "@agent go", at=now(minutes=1)))

    assert (team.served, team.ticket()["outcome"]) == (["@agent finish"], "stopped")
    assert team.verdicts["3"] == "not_admitted"


def test_a_ticket_whose_turn_is_damaged_goes_on_hold_instead_of_running_again(team):
    team.accept_only(message(1, 1, "alice", "@agent go"))
    backup = team.back_up()
    team.run(message(2, 1, "alice", "a follow-up"))
    served = team.served
    team.damage("UPDATE events SET data = x'ff' WHERE type = 'turn.started'")
    team.restore(backup)
    assert (team.served, team.phase()) == (served, "blocked")


def test_a_database_file_that_lost_its_end_still_gives_its_stops(team):
    team.accept_only(message(1, 1, "alice", "@agent go"))
    backup = team.back_up()
    team("stop", "T-1")
    # The first batch makes SQLite move the early events to new pages. The second puts other pages behind those.
    for batch in (range(2, 22), range(22, 24)):
        team.ingest(*(message(n, n, "alice", "words " * 10_000) for n in batch))
    with (team.path / "mandated.db").open("r+b") as file:
        file.truncate(file.seek(0, 2) - 3 * 8192)
    assert team.restore(backup)["stopped_since"] == ["T-1"]


def test_a_reply_that_was_sent_and_not_yet_recorded_is_not_sent_again(team):
    team.run(message(1, 1, "alice", "@agent first"))
    backup = team.back_up()
    team.run(message(2, 1, "alice", "ask"))
    replies = team.replies
    # The log as a crash would have left it just after sending.
    team.damage("DELETE FROM events WHERE position >= (SELECT max(position) FROM events WHERE type = 'reply.sent')")

    team.one("restore", backup)
    team.restore(backup)

    assert team.replies[: len(replies)] == replies
    assert team.rows("replies")[1]["state"] == "sent"
    assert len(team.replies) == len(team.rows("replies"))


def test_without_the_log_what_waited_in_the_backup_is_not_served_again(team):
    team.run(message(1, 1, "alice", "@agent ask"))
    team.accept_only(message(2, 2, "alice", "@agent queued"))
    team.ingest(message(3, 3, "alice", "@agent waiting"), message(4, 1, "alice", "a follow-up"))
    backup = team.back_up()
    team.run()
    served = team.served
    team.lose_the_log()

    assert team.restore(backup)["held"] == ["inbox:3", "inbox:4"]

    assert (team.served, team.phase("T-2")) == (served, "blocked")
    assert sorted(path.name for path in team.path.glob("workspaces/*")) == ["T-1", "T-2"]


def test_a_stop_that_the_old_log_could_not_record_still_counts(team):
    backup = team.back_up()
    team.accept_only(message(1, 1, "alice", "@agent first"))
    team.ingest(message(2, 1, "alice", "@agent also drop the table"))
    saved_stops.save(team.path, "T-1", Person("operator"))

    assert team.restore(backup)["held"] == []

    team.run(message(3, 3, "alice", "@agent finish this"))
    assert (team.served, team.ticket()["outcome"]) == (["@agent finish this"], "completed")


@pytest.mark.parametrize(("clock", "hours"), [("backup", 24), ("restore", -1)])
def test_a_wrong_clock_lets_nothing_through_the_gap(team, monkeypatch, clock, hours):
    class Wrong(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(hours=hours)

    def with_clock(step, command):
        with monkeypatch.context() as patch:
            if step == clock:
                patch.setattr("mandated.home.clock.datetime", Wrong)
            return command()

    with_clock("backup", lambda: team("token", "create", "ada", "--role", "auditor"))
    backup = team.back_up()
    request = message(1, 1, "alice", "@agent finish", at=(datetime.now(UTC) + timedelta(minutes=5)).isoformat())
    team.run(request)
    team.lose_the_log()

    with_clock("restore", lambda: team("restore", backup))
    team("resume")
    team.run(request)

    assert team.served == ["@agent finish"]


def test_rows_of_zeros_in_a_damaged_file_count_as_damage(team, monkeypatch):
    backup = team.back_up()
    team.accept_only(message(1, 1, "alice", "@agent first"))
    with Home(team.path).log() as old, open_backup(Path(backup)) as backed_up:
        page, head = old.page, old.head().position
        monkeypatch.setattr(old, "page", lambda after, size: page(after, size) or [(0, *[None] * 6)])

        assert read_replaced(old, Log(backed_up)).damaged_at == head + 1
