"""A restore that fails or is killed leaves the home as it was, or is complete."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.home import INBOX, Mandated, command_executor, message

NOTES = 'open("notes", "a").write(turn["request"]["text"])'
CHANGES = ("os.rename", "os.mkdir", "os.remove", "os.rmdir")


def home_that_went_on(folder, database):
    mandated = Mandated(folder, database + INBOX + command_executor(NOTES, folder))
    mandated.run(message(1, 1, "alice", "@agent first"))
    backup = mandated.one("backup", folder)["backup"]
    mandated.run(message(2, 2, "alice", "@agent second"))
    return mandated, backup


def files(mandated):
    return sorted(str(path.relative_to(mandated.path)) for path in mandated.path.rglob("*"))


def restore_until(step, mishap, mandated, backup):
    """In a child, which meets the mishap just before its nth change to the home. Returns whether it got that far."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != 0
    steps = count(1)

    def watch(event, arguments):
        if event in CHANGES and str(arguments[0]).startswith(str(mandated.path)) and next(steps) == step:
            mishap()

    status = 1
    try:
        sys.addaudithook(watch)
        mandated("restore", backup, status=None)
        status = int(next(steps) > step)
    finally:
        os._exit(status)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fail():
    raise OSError(28, "No space left on device")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("mishap", [kill, fail])
def test_at_any_step_the_home_ends_as_it_was_or_restored(tmp_path, database, mishap):
    mandated, backup = home_that_went_on(tmp_path, database)
    log, before, outcomes = mandated.rows("log"), files(mandated), set()
    for step in count(1):
        if not restore_until(step, mishap, mandated, backup):
            break
        if mandated.rows("log") == log:
            outcomes.add("as it was")
            assert files(mandated) == before
            continue
        outcomes.add("restored")
        [kept] = mandated.path.glob("backups/replaced-*")
        assert [ticket["id"] for ticket in mandated.rows("tickets")] == ["T-1"]
        assert [path.name for path in mandated.path.glob("workspaces/*")] == ["T-1"]
        assert (kept / "workspaces/T-2/work/notes").read_text() == "@agent second"
        assert list(mandated.path.glob(".*")) == []
        # Go back, for the next step.
        mandated("restore", kept / "mandated.db")
        (kept / "workspaces/T-2").rename(mandated.path / "workspaces/T-2")
        shutil.rmtree(mandated.path / "backups")
        log, before = mandated.rows("log"), files(mandated)
    assert outcomes == {"as it was", "restored"}


def test_a_restore_that_is_killed_while_it_copies_leaves_no_copy_even_before_the_next_command(
    tmp_path, database, monkeypatch
):
    mandated, backup = home_that_went_on(tmp_path, database)
    before = files(mandated)
    monkeypatch.setattr("mandated.maintenance.restore.restoring.rebuild", lambda *_: kill())
    assert restore_until(0, None, mandated, backup)
    assert set(files(mandated)) - set(before) == {"restore.journal"}


def test_a_failed_restore_into_a_new_home_leaves_none_of_the_backups_files(tmp_path, monkeypatch):
    mandated = Mandated(tmp_path)
    backup, mandated.path = mandated.one("backup")["backup"], tmp_path / "new"
    monkeypatch.setattr("mandated.maintenance.restore.restoring.rebuild", lambda *_: fail())
    mandated("restore", backup, status=1)
    assert files(mandated) == ["mandated.db.lock"]


def test_workspaces_on_another_disk_are_kept_too(tmp_path):
    mandated, backup = home_that_went_on(tmp_path, "")
    with TemporaryDirectory(dir="/dev/shm") as disk:
        (mandated.path / "workspaces").symlink_to(shutil.move(mandated.path / "workspaces", disk))
        os.mkfifo(mandated.path / "workspaces/T-2/work/pipe")
        kept = Path(mandated.one("restore", backup)["kept"])
        assert [path.name for path in mandated.path.glob("workspaces/*")] == ["T-1"]
    assert (kept / "workspaces/T-2/work/notes").read_text() == "@agent second"


def test_a_restore_without_room_for_its_temporary_files_says_what_to_do(mandated):
    backup = mandated.one("backup", mandated.folder)["backup"]
    mandated.run(*(message(number, 1, "bob", "hm " * 300_000) for number in range(5)))
    before = files(mandated), mandated.one("verify")

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    process = mandated.spawn("restore", backup, stderr=subprocess.PIPE, text=True, preexec_fn=limit_files)
    [line] = process.communicate()[1].splitlines()

    assert (process.returncode, "nothing was restored" in line, "set SQLITE_TMPDIR" in line) == (1, True, True)
    assert (files(mandated), mandated.one("verify")) == before
