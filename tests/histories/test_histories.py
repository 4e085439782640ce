"""Every release must open the databases of all before it, and give the same answers."""

import json

import pytest

from eventlog.codec import READERS
from mandated.runtime.backups import opened
from tests.histories.make import HERE, home_with
from tests.support.home import INBOX, Mandated

HISTORIES = sorted(HERE.glob("*.db"))
each_history = pytest.mark.parametrize("history", HISTORIES, ids=lambda path: path.stem)


def cut_to(frozen, answer):
    """Without the fields that were added since."""
    if isinstance(frozen, dict) and isinstance(answer, dict):
        return {key: cut_to(frozen[key], value) for key, value in answer.items() if key in frozen}
    if isinstance(frozen, list) and isinstance(answer, list) and len(frozen) == len(answer):
        return list(map(cut_to, frozen, answer))
    return answer


def assert_same_answers(mandated, history, *, but=()):
    for command, frozen in map(json.loads, history.with_suffix(".answers.jsonl").read_bytes().splitlines()):
        if command not in but:
            assert cut_to(frozen, mandated.rows(*command.split())) == frozen, command


def test_every_type_and_version_of_event_is_in_some_history():
    found = set()
    for history in HISTORIES:
        with opened(history) as database:
            found.update(map(tuple, database.exec_driver_sql("SELECT type, version FROM events")))
    assert set(READERS) - found == set(), "see tests/histories/make.py"


@each_history
def test_after_an_upgrade_a_history_gives_its_frozen_answers(history, tmp_path):
    mandated = home_with(history, tmp_path)
    mandated("upgrade")
    assert_same_answers(mandated, history)
    mandated("verify", "--decisions")
    assert mandated("rebuild", "--check", status=None).status == 0, "a fold has changed; raise the projections' VERSION"


@each_history
def test_a_history_that_is_folded_anew_on_postgresql_gives_them_too(history, tmp_path, postgres):
    mandated = Mandated(tmp_path, f'database = "{postgres}"\n' + INBOX, policy=None)
    mandated("restore", history)
    assert_same_answers(mandated, history, but=["log --limit 1"])
