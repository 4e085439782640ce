"""What the agent did, from its process to the log, and through redaction, restores and upgrades."""

import json
import sqlite3
import subprocess
from contextlib import closing

import httpx
import pytest

from mandated.service import recording
from tests.histories.make import HERE, home_with
from tests.support.home import INBOX, Mandated, command_executor, eventually, message

ASK = message(1, "a", "alice", "@agent log in with p@ss!W0rd#1 and then look at every page")
TALK = """
print("turn", len(turn["reports"]) + 1); print(turn["request"]["text"].split()[4])
print("and then look"); print("at every page"); print("kept")
call(tool=turn["request"]["text"].split()[4]); call(tool="report", status="progress", summary="So far.")
"""
WAIT = """
import pathlib, time
folder = pathlib.Path(sys.argv[0]).parent
print("begun", flush=True)
while not (folder / "release").exists():
    time.sleep(0.05)
print("released")
"""


def talked(folder, config=""):
    home = Mandated(folder, config + INBOX + command_executor(TALK, folder))
    home.run(ASK)
    return home


def again(home, number=2):
    home.run(message(number, "a", "alice", "@agent go on"))


def test_each_turn_is_in_the_log_and_in_no_file(tmp_path, database):
    home = talked(tmp_path, database)
    again(home)

    first, second = home.rows("transcript", "t-1")
    assert (first["text"][:7], second["text"][:7], first["outcome"]) == ("turn 1\n", "turn 2\n", "finished")
    assert [(each["command"], each["result"]) for each in first["tool_calls"]][1] == ("report", "completed")
    assert home.rows("transcript", "T-1", "--turn", 2) == [second] == home.rows("transcript", "T-1", "-f")[1:]
    assert "has had 2 turns" in home("transcript", "T-1", "--turn", 3, status=1).err
    assert (home.ticket()["transcripts"], home.ticket()["last_lines"]) == ([1, 2], [])
    assert list(home.path.glob("transcripts/*")) == []
    for options in (["--texts"], ["--ticket", "T-1"]):
        export = home("export", *options).out
        assert "turn 2" in export
        home("verify", home.write("export.jsonl", export))
    home("rebuild", "--check")


def test_verify_fails_if_a_line_is_removed(tmp_path):
    home = talked(tmp_path)
    with closing(sqlite3.connect(home.path / "mandated.db")) as database, database:
        database.execute("UPDATE texts SET body = CAST(replace(body, 'kept' || char(10), '') AS BLOB)")
    assert "the text was altered" in home.one("verify", status=1)["problem"]


@pytest.mark.parametrize("part_bytes", [1, 100_000])
def test_redact_appends_a_copy_without_the_lines_that_quote(tmp_path, database, monkeypatch, part_bytes):
    monkeypatch.setattr(recording, "_PART_BYTES", part_bytes)
    home = talked(tmp_path, database)

    home("redact", "inbox:1", "--yes")

    turn = home.one("transcript", "T-1")
    assert turn["text"].startswith("turn 1\n[redacted]\n[redacted]\n[redacted]\nkept\n")
    assert [(each["command"], each["result"]) for each in turn["tool_calls"]] == [
        (None, "refused"),
        ("report", "completed"),
    ]
    assert turn["redacted"]
    assert "W0rd" not in home("export", "--texts").out
    home("verify", home.write("export.jsonl", home("export", "--ticket", "T-1").out))
    home("verify")


def test_a_restore_keeps_later_turns_and_redactions_and_repeats_nothing(tmp_path, database):
    home = talked(tmp_path, database)
    backup = home.one("backup", tmp_path)["backup"]
    again(home)
    home.run(message(3, "b", "alice", "@agent something that the backup lacks"))
    home("redact", "inbox:1", "--yes")
    before = home.rows("transcript", "T-1")

    for _ in range(2):
        home("restore", backup)
        assert [each["text"] for each in home.rows("transcript", "T-1")] == [each["text"] for each in before]
    assert "W0rd" not in home("export", "--texts").out
    assert home.rows("log", "--subject", "T-2/turn:1") == []
    assert home.transcript("inbox:3").count("kept") == 1
    home("verify")


def test_old_transcripts_are_erased_once_and_only_if_asked(tmp_path, database):
    home = talked(tmp_path, database)
    backup = home.one("backup", tmp_path)["backup"]
    config = database + INBOX + command_executor(TALK, tmp_path)
    home.configure("keep_transcripts_days = 1\n" + config)
    home.run()
    assert "kept" in home.transcript()

    home.configure("keep_transcripts_days = 0.00000001\n" + config)
    home.run()
    home.run()

    assert len(home.rows("log", "--type", "texts.redacted")) == 1
    home("rebuild", "--check")
    for _ in range(2):
        turn = home.one("transcript", "T-1")
        assert (turn["text"], turn["tool_calls"], turn["redacted"]) == ("[redacted]\n", [], True)
        assert home.ticket()["reports"][0]["summary"] == "So far."
        home("verify")
        home("restore", backup)


def test_follow_shows_a_running_turn_and_a_crash_loses_no_line(tmp_path):
    script = WAIT + "sys.stdout.flush()\nif turn['assignment'] == 'A-1': time.sleep(60)"
    home = Mandated(tmp_path, INBOX + command_executor(script, tmp_path))
    file = home.path / "transcripts/T-1/0001.recording"
    with home.serving() as served:
        home.ingest(ASK)
        eventually(home.ticket)
        with home.spawn("transcript", "T-1", "--follow", "--json", stdout=subprocess.PIPE) as follower:
            try:
                assert any(json.loads(line)["text"] == "begun\n" for line in follower.stdout)
                (tmp_path / "release").touch()
                eventually(lambda: b"released" in file.read_bytes())
                served.kill()
                home.run()
                rest = [json.loads(line) for line in follower.stdout]
            finally:
                follower.kill()

    assert "".join(each["text"] for each in rest if each["turn"] == 1) == "released\n"
    assert [(each["text"], each["outcome"]) for each in home.rows("transcript", "T-1")] == [
        ("begun\nreleased\n", "interrupted"),
        ("begun\nreleased\n", "finished"),
    ]
    assert not file.exists()


def test_an_upgrade_stores_the_files_of_0_1_and_keeps_them_with_the_backup(tmp_path):
    home = home_with(HERE / "0.1.db", tmp_path)
    for name in ("T-1/0001.log", "T-1/notes.txt", "T-999/0001.log"):
        (path := home.path / "transcripts" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"from {name}")

    result = home.one("upgrade")

    turn = home.one("transcript", "T-1", "--turn", 1)
    assert (turn["text"], turn["imported"], turn["tool_calls"]) == ("from T-1/0001.log\n", True, None)
    kept = home.path / result["transcript_files"]
    assert (len(list(kept.glob("*/*"))), list(home.path.glob("transcripts/*"))) == (3, [])
    # As if the upgrade had been killed before it moved the files.
    (kept / "T-1").rename(home.path / "transcripts/T-1")
    home("upgrade")
    assert len(home.rows("log", "--type", "transcript")) == 1
    home("verify")


def test_a_failure_shows_its_last_lines_and_the_page_shows_the_pushed_diff_all_as_text(tmp_path, remote):
    script = r"""
import subprocess
if turn["reports"]:
    print(*range(100), "<script>[bold]\x1b[2J", sep="\n"); sys.exit(1)
open("login.py", "w").write("<b>timeout</b>\n" + turn["request"]["text"])
subprocess.run("git add . && git commit -qm Timeout", shell=True, check=True)
call(tool="report", status="ready", summary="Done.", pull_request={"title": "Timeout"})
"""
    home = Mandated(tmp_path, f'{INBOX}repository = "{remote.url}"\n' + command_executor(script, tmp_path))
    home.run(ASK)
    again(home)
    home("redact", "inbox:1", "--yes")

    assert home.ticket()["last_lines"][-3:-1] == ["99", "<script>[bold]\ufffd[2J"]
    assert "<script>[bold]" in home("ticket", "T-1").out
    assert "  | <script>[bold]" in home("transcript", "T-1").out
    headers = {"authorization": f"Bearer {home('token', 'create', 'a', '--role', 'auditor').out.strip()}"}
    with home.serving() as served, httpx.Client(base_url=served.url, headers=headers, trust_env=False) as client:
        page, turn, pushed = (client.get(f"/tickets/T-1{path}").text for path in ("", "/transcript", "/pushed"))
        [answer] = client.get("/api/tickets/T-1/transcript?turn=2").json()
        later = client.get(f"/api/tickets/T-1/transcript?turn=2&after={answer['end']}").json()
        diff = client.get("/api/tickets/T-1/pushed").json()["diff"]
    assert all("&lt;script&gt;[bold]" in each and "<script>[bold]" not in each for each in (page, turn))
    assert all("<ins>&lt;b&gt;timeout&lt;/b&gt;</ins>" in each for each in (page, pushed))
    assert "+<b>timeout</b>\n[redacted]\n" in diff
    assert (answer, later[0]["text"]) == (home.one("transcript", "T-1", "--turn", 2), "")
