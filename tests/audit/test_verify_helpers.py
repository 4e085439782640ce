"""`verify` with helper processes gives what it gives alone."""

import shutil
import sys
from contextlib import contextmanager

import msgspec
import pytest

from eventlog.backup_file import open_backup
from eventlog.database import connect, connected
from eventlog.events import Actor, TextsRedacted
from eventlog.store import PAGE, Appender, Log
from mandated.audit.verify import database as verifying
from mandated.audit.verify.helpers import check_elsewhere
from mandated.audit.verify.signatures import Checkpoint
from mandated.home.folder import Home
from tests.audit.tampering import tamper
from tests.support.home import INBOX, Mandated, eventually, message

FIRST_TRIGGER = 3


def filled(folder, config=INBOX):
    """Two whole pages, and a few more events."""
    home = Mandated(folder, config)
    home.run(*(message(n, n, "bob", f"text {n}") for n in range(PAGE + 10)))
    return home


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = filled(tmp_path_factory.mktemp("original"))
    home("redact", "inbox:7", "--reason", "asked for", "--yes")
    return home


@pytest.fixture
def home(original, tmp_path):
    copy = Mandated(tmp_path, policy=None)
    shutil.copy(original.path / "mandated.db", copy.path)
    return copy


@contextmanager
def log_of(home):
    folder = Home(home.path)
    try:
        with folder.log() as log:
            yield log
    finally:
        folder.close()


@pytest.fixture
def compare(monkeypatch):
    """Verifies alone, and again after a helper has found `intact` pages so. It checks that their reports are used."""

    def compare(log, *, intact, used, **options):
        alone, left = verifying.verify_log(log, **options), []

        @contextmanager
        def ahead(*arguments):
            with check_elsewhere(*arguments) as pages:
                eventually(lambda: len(pages) == intact)
                left.append(pages)
                yield pages

        monkeypatch.setattr(verifying, "helpers_for", lambda _: 1)
        monkeypatch.setattr(verifying, "check_elsewhere", ahead)
        assert verifying.verify_log(log, **options) == alone
        assert len(left[0]) == intact - used
        return alone

    return compare


def test_an_intact_log_has_the_same_counts(home, compare):
    with log_of(home) as log:
        result = compare(log, intact=2, used=2, decisions=True)
    assert (result.ok, result.redacted, result.decisions) == (True, 1, PAGE + 10)


def test_helpers_read_postgresql(tmp_path, postgres, compare):
    with log_of(filled(tmp_path, f'database = "{postgres}"\n' + INBOX)) as log:
        assert compare(log, intact=2, used=2).ok


def test_helpers_read_a_backup_and_leave_it_as_it_is(original, tmp_path, compare):
    original("backup", file := tmp_path / "backup.db")
    before = file.read_bytes()
    with open_backup(file) as backup:
        assert compare(Log(backup), intact=2, used=2).ok
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("script", "position", "used"),
    [
        ("UPDATE texts SET body = x'00' WHERE id = 1", FIRST_TRIGGER, 0),
        (f"UPDATE events SET subject = 'x' WHERE position = {PAGE + 1}", PAGE + 1, 1),
        (f"DELETE FROM events WHERE position = {2 * PAGE}", 2 * PAGE, 1),
    ],
)
def test_a_finding_is_the_same(home, compare, script, position, used):
    tamper(home, script)
    with log_of(home) as log:
        assert compare(log, intact=1, used=used).position == position


def test_a_checkpoint_counts_in_a_helpers_page(home, compare):
    wrong = Checkpoint(position=PAGE + 9, hash="a" * 64, at="2026-01-01T00:00:00.000000Z", public_key="b" * 64)
    with log_of(home) as log:
        right = msgspec.structs.replace(wrong, position=9, hash=log.row(9)[5])
        assert compare(log, intact=1, used=1, checkpoints=[right, wrong]).position == PAGE + 9


def test_a_redaction_during_the_run_changes_nothing(home, compare):
    with log_of(home) as log:
        head = log.head()
        # The command would wait for this reader, to remove the text's old copies.
        with connected(connect(log.connection.engine.url, writer=True)) as writer, writer.begin():
            appender = Appender(writer)
            appender.append(TextsRedacted(triggers=(), texts=(1,), by=Actor(actor="olga")), log.last_time())
            appender.flush()
            Log(writer).erase([1])
        result = compare(log, intact=1, used=1)
    assert (result.ok, result.events, result.redacted) == (True, head.position, 1)


@pytest.mark.parametrize("program", ["false", "/no/such/python"])
def test_a_helper_that_fails_is_not_needed(home, compare, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    with log_of(home) as log:
        assert compare(log, intact=0, used=0).ok
