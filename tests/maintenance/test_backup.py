import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

import httpx
import pytest

from eventlog.backup_file import open_backup
from mandated.maintenance.restore import restoring
from tests.support.home import INBOX, POLICY, Mandated, command_executor, eventually, message

NOTES = 'open("notes", "a").write(turn["request"]["text"]); print(turn["request"]["text"])'


@pytest.fixture
def used(tmp_path):
    mandated = Mandated(tmp_path)
    mandated.run(message(1, 1, "alice", "@agent the first request"))
    return mandated


def back_up(mandated):
    return Path(mandated.one("backup")["backup"])


def test_a_backup_under_traffic_is_private_and_ends_between_two_commands(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX + 'token_env = "TOKEN"\n', env={"TOKEN": "t"})
    file = tmp_path / "a backup? #1 100%.db"
    with mandated.serving() as served, ThreadPoolExecutor() as pool:

        def post():
            with httpx.Client(headers={"Authorization": "Bearer t"}) as client:
                for n in count():
                    client.post(
                        f"{served.url}/hooks/inbox", json=message(n, n, "alice", "@agent go")
                    ).raise_for_status()
                    if file.exists() or n > 5_000:
                        return

        posting = pool.submit(post)
        eventually(lambda: mandated.ticket("T-5"))
        head = mandated.one("backup", file)["head"]
        posting.result()
    log, content = mandated.rows("log"), file.read_bytes()
    assert file.stat().st_mode & 0o777 == 0o600
    assert log[head["position"] - 1]["hash"] == head["hash"]

    mandated("restore", file)
    assert mandated.rows("log")[: head["position"]] == log[: head["position"]]
    mandated("verify", "--decisions")
    assert "overwrites nothing" in mandated("backup", file, status=1).err
    assert file.read_bytes() == content


def test_a_restored_home_is_paused_and_sends_its_waiting_reply_only_once(used):
    used.ingest(message(2, 2, "alice", "@agent the second request"))
    replies = used.path / "inbox.replies.jsonl"
    replies.rename(used.folder / "replies")
    replies.mkdir()
    used.run()
    backup = back_up(used)
    replies.rmdir()
    (used.folder / "replies").rename(replies)

    used("restore", backup, "--reason", "a drill")
    used.run()
    assert [reply["state"] for reply in used.rows("replies")] == ["sent", "waiting"]
    assert used.rows("log")[-1]["type"] == "service.paused"
    used("resume")
    used.run()
    assert len(replies.read_text().splitlines()) == 2
    used("restore", backup)
    used("resume")
    used.run()
    assert [reply["state"] for reply in used.rows("replies")] == ["sent", "sent"]
    assert len(replies.read_text().splitlines()) == 2


def test_restore_says_what_it_carried_over_and_keeps_the_log_that_it_replaced(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX)
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    backup = back_up(mandated)
    mandated("stop", "T-1")
    mandated.run(message(2, 2, "alice", "@agent and this"))
    mandated.apply(POLICY.replace('"alice", ', ""))
    log = mandated.rows("log")

    out = mandated("restore", backup).out

    for words in ('allow = [\n    "carol",\n]', "Stopped again: T-1.", "T-2 of that log, for inbox:2, was live"):
        assert words in out
    [kept] = mandated.path.glob("backups/replaced-*/mandated.db")
    mandated("restore", kept)
    assert mandated.rows("log")[: len(log)] == log


def test_words_that_were_redacted_stay_erased(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX)
    mandated.run(message(1, 1, "alice", "@agent the password is swordfish"), message(2, 2, "eve", "harmless"))
    backup = back_up(mandated)
    mandated("redact", "inbox:1", "--yes")
    assert mandated.one("restore", backup)["redacted_again"] == ["inbox:1"]
    assert [trigger["text"] for trigger in mandated.rows("triggers")] == ["[redacted]", "harmless"]
    assert not any(b"swordfish" in file.read_bytes() for file in mandated.path.glob("mandated.db*"))
    mandated("verify", "--decisions")


def test_redacted_words_that_the_backup_lacks_come_back_neither_from_the_source_nor_from_a_later_backup(
    tmp_path, database
):
    mandated = Mandated(tmp_path, database + INBOX)
    earlier, secret = back_up(mandated), message(1, 1, "alice", "@agent the password is swordfish")
    mandated("run", mandated.lines(secret, message(2, 2, "alice", "stop, please")), "--reason", "by hand")
    later = back_up(mandated)
    mandated("redact", "inbox:1", "inbox:2", "--yes")

    restored = mandated.one("restore", earlier)

    assert restored["redacted_again"] == ["inbox:1", "inbox:2"]
    mandated("resume")
    mandated.run(secret)
    assert ([each["text"] for each in mandated.rows("triggers")], mandated.rows("tickets")) == (["[redacted]"] * 2, [])
    mandated("verify", "--decisions")
    mandated("rebuild", "--check")
    mandated("restore", later)
    assert mandated.rows("triggers")[0]["text"] == "[redacted]"


def test_a_reply_that_was_withdrawn_stays_unsent(tmp_path):
    mandated = Mandated(tmp_path)
    (mandated.path / "inbox.replies.jsonl").mkdir()
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    backup, [reply] = back_up(mandated), mandated.rows("replies")
    mandated("withdraw", reply["id"])

    assert mandated.one("restore", backup)["withdrawn_again"] == [reply["id"]]
    assert mandated.rows("replies") == [reply | {"state": "withdrawn"}]


def test_a_ticket_whose_id_is_handed_out_again_inherits_nothing(tmp_path):
    mandated = Mandated(tmp_path, INBOX + command_executor(NOTES, tmp_path))
    mandated.run(message(1, 1, "alice", "@agent first"))
    backup = back_up(mandated)
    mandated.run(message(2, 2, "alice", "@agent forgotten"))

    kept = Path(mandated.one("restore", backup)["kept"])
    mandated("resume")
    mandated.run(message(3, 3, "alice", "@agent third"))

    notes = [(folder / "work" / "notes").read_text() for folder in sorted(mandated.path.glob("workspaces/*"))]
    assert notes == ["@agent first", "@agent third"]
    assert "forgotten" not in mandated.transcript("T-2")
    assert (kept / "workspaces/T-2/work/notes").read_text() == "@agent forgotten"


def test_a_lost_home_comes_back_from_the_one_file(used):
    used("token", "create", "ada", "--role", "operator")
    tickets, config = used.rows("tickets"), (used.path / "mandated.toml").read_text()
    backup = used.one("backup", used.folder)["backup"]
    shutil.rmtree(used.path)

    result = used.one("restore", backup)

    assert (result["files"], result["kept"]) == (["mandated.toml", "policy.toml"], None)
    assert (used.rows("tickets"), (used.path / "mandated.toml").read_text()) == (tickets, config)
    assert used.rows("token", "list") == []
    assert [path.stat().st_mode & 0o777 for path in (used.path, used.path / "mandated.db")] == [0o700, 0o600]


def test_a_drill_in_another_home_leaves_the_database_in_service_alone(tmp_path, postgres):
    mandated = Mandated(tmp_path, f'database = "{postgres}"\n' + INBOX)
    backup, log = back_up(mandated), mandated.rows("log")
    mandated.path = tmp_path / "drill"
    assert "outside this home" in mandated("restore", backup, status=1).err
    assert mandated.rows("log") == log


def test_a_database_beyond_repair_is_replaced_and_kept(used):
    backup = back_up(used)
    (used.path / "mandated.db").write_bytes(b"ruined" * 1000)
    kept = Path(used.one("restore", backup)["kept"])
    assert used.phase() == "queued"
    assert (kept / "mandated.db").read_bytes() == b"ruined" * 1000


def altered(backup):
    with closing(sqlite3.connect(backup)) as database, database:
        database.execute("UPDATE texts SET body = CAST('other words' AS BLOB)")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (altered, "is damaged at position 3"),
        (lambda backup: backup.write_bytes(backup.read_bytes()[:20_000]), "malformed"),
        (lambda backup: backup.write_text("{}"), "is not a backup"),
        (lambda backup: backup.unlink(), "No such file"),
    ],
)
def test_a_bad_backup_is_refused_before_anything_is_touched(used, spoil, words):
    backup, log = back_up(used), used.rows("log")
    spoil(backup)
    assert words in used("restore", backup, status=1).err
    assert used.rows("log") == log


def test_a_restore_that_fails_at_its_last_step_leaves_the_log_as_it_was(tmp_path, database, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    mandated = Mandated(tmp_path, database + INBOX)
    backup = back_up(mandated)
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    log = mandated.rows("log")
    monkeypatch.setattr(restoring, "_set_aside_folders", full_disk)
    assert "No space" in mandated("restore", backup, status=1).err
    assert mandated.rows("log") == log
    assert list(mandated.path.glob(".*partial")) == []


def test_the_copy_of_a_damaged_log_is_kept_but_not_called_good(used):
    altered(used.path / "mandated.db")
    assert "damaged at position 3" in used("backup", used.folder / "copy.db", status=1).err
    with open_backup(used.folder / "copy.db") as copy:
        assert copy.exec_driver_sql("SELECT body FROM texts").scalar() == b"other words"


def test_a_folder_that_does_not_exist_is_not_taken_for_a_file(mandated):
    assert "there is no folder" in mandated("backup", f"{mandated.folder}/later/", status=1).err
    assert not (mandated.folder / "later").exists()
