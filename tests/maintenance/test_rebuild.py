import json
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from eventlog.store import PAGE
from projections.rebuild import Rebuild
from tests.support.home import INBOX, Mandated, eventually, message

TOKEN = "the-token-of-the-inbox"
DIES_IN_THE_SWAP = """
import os, signal
from mandated.cli.main import main
from projections.tables import Tables
Tables.indexes = lambda _: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def long_log(tmp_path, database=""):
    """More than a page, so that a rebuild takes more than one transaction."""
    mandated = Mandated(tmp_path, database + INBOX + 'token_env = "TOKEN"\n', env={"TOKEN": TOKEN})
    mandated.run(message("r", "r", "alice", "@agent fix it"), *(message(n, n, "eve", "hm") for n in range(PAGE // 2)))
    return mandated


def sql(mandated, statement):
    with closing(sqlite3.connect(mandated.path / "mandated.db")) as database, database:
        return database.execute(statement).fetchall()


@pytest.mark.parametrize(("table", "rest"), [("ledger", "x'00'"), ("tickets", "x''"), ("triggers", "7")])
def test_a_row_that_cannot_be_read_gives_an_error_that_names_the_cure(mandated, table, rest):
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    before = mandated.ticket()
    sql(mandated, f"UPDATE {table} SET rest = {rest}")

    assert f"{table} cannot be read; run `mandated rebuild`" in mandated("ticket", "T-1", status=1).err

    mandated("rebuild")
    assert mandated.ticket() == before


def test_check_names_the_rows_that_differ_and_rebuild_mends_them(tmp_path):
    mandated = Mandated(tmp_path)
    mandated.run(message(1, 1, "alice", "@agent fix it"), message(2, 2, "eve", "hm"))
    log = mandated.rows("log")
    assert mandated.one("rebuild", "--check") == {"events": len(log), "differences": []}
    sql(mandated, "UPDATE tickets SET phase = 'idle'")
    sql(mandated, "DELETE FROM decisions WHERE number = 2")
    sql(mandated, "INSERT INTO commits VALUES ('abc', 'T-1', x'')")

    assert mandated("rebuild", "--check", status=1).out.splitlines()[:3] == [
        "commits: abc",
        "decisions: 2",
        "tickets: T-1",
    ]
    mandated("rebuild", "--reason", "a drill")
    mandated("rebuild", "--check")
    assert mandated.rows("log") == log
    assert json.loads((mandated.path / "maintenance.jsonl").read_text())["reason"] == "a drill"


def test_a_live_service_answers_reads_and_loses_no_webhook_during_a_rebuild(tmp_path, database):
    mandated = long_log(tmp_path, database)
    with mandated.serving() as served, ThreadPoolExecutor() as pool:
        rebuild = mandated.spawn("rebuild", "--json", stdout=subprocess.PIPE)

        def post():
            with httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as client:
                n = 0
                while not n or rebuild.poll() is None:
                    n += 1
                    line = message(f"hook{n}", f"hook{n}", "alice", "@agent fix it")
                    client.post(f"{served.url}/hooks/inbox", json=line).raise_for_status()
                return n

        posting = pool.submit(post)
        while not posting.done():
            assert mandated.ticket("T-1")["phase"] == "queued"
        assert json.loads(rebuild.communicate()[0])["events"] > PAGE
        eventually(lambda: mandated.one("status")["tickets"]["queued"] == 1 + posting.result())
    mandated("rebuild", "--check")


def test_a_rebuild_that_is_killed_with_the_old_tables_dropped_changes_nothing(tmp_path):
    mandated = long_log(tmp_path)
    before = mandated.one("status"), mandated.rows("tickets")
    killed = subprocess.run([sys.executable, "-c", DIES_IN_THE_SWAP, "--home", mandated.path, "rebuild"], check=False)

    assert killed.returncode == -signal.SIGKILL
    assert sql(mandated, "SELECT count(*) FROM shadow_triggers") != [(0,)]
    assert (mandated.one("status"), mandated.rows("tickets")) == before
    mandated.run(message("later", "later", "alice", "@agent one more"))
    mandated("rebuild")
    mandated("rebuild", "--check")
    assert sql(mandated, "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'shadow%'") == []


def test_a_long_log_is_folded_by_a_second_process_to_the_same_rows(tmp_path, database, monkeypatch):
    mandated, written, write = Mandated(tmp_path, database + INBOX), [], Rebuild.write
    # More Threads than stay in hand, each touched again pages later.
    senders = {n: "alice" if n % 50 == 0 else "eve" for n in range(26_000)}
    mandated.run(*(message(n, n % 23_000, sender, "@agent fix it") for n, sender in senders.items()))
    monkeypatch.setattr(Rebuild, "write", lambda self, page: written.append(page.through) or write(self, page))

    events = mandated.one("rebuild")["events"]

    assert written == list(range(PAGE, events + 1, PAGE))
    mandated("rebuild", "--check")


def test_an_event_that_the_second_process_cannot_read_stops_the_rebuild_with_its_cause(tmp_path, monkeypatch):
    mandated = long_log(tmp_path)
    monkeypatch.setattr("mandated.maintenance.rebuilding._WORTH_A_PROCESS", 0)
    sql(mandated, "DROP TRIGGER events_no_update")
    sql(mandated, "UPDATE events SET version = 9 WHERE position = 7")

    assert "event 7 (trigger.received, version 9) cannot be read" in mandated("rebuild", status=1).err
    assert mandated.phase() == "queued"
