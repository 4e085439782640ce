"""Every release must open the databases of all before it, and give the same answers."""

import json

import pytest

from eventlog.backup_file import open_backup
from eventlog.codec import EVENT_TYPES
from eventlog.upcasts import UPCASTS
from tests.histories.make import HERE, home_with
from tests.support.home import INBOX, Mandated, command_executor, message

HISTORIES = sorted(HERE.glob("*.db"))
each_history = pytest.mark.parametrize("history", HISTORIES, ids=lambda path: path.stem)


def cut_to(frozen, answer):
    """Without the fields that were added since."""
    if isinstance(frozen, dict) and isinstance(answer, dict):
        return {key: cut_to(frozen[key], value) for key, value in answer.items() if key in frozen}
    if isinstance(frozen, list) and isinstance(answer, list) and len(frozen) == len(answer):
        return list(map(cut_to, frozen, answer))
    return answer


def assert_same_answers(mandated, history):
    for command, frozen in map(json.loads, history.with_suffix(".answers.jsonl").read_bytes().splitlines()):
        # An upgrade or a restore appends events of its own.
        until = ["--to", frozen[0]["position"]] if command.startswith("log") else []
        assert cut_to(frozen, mandated.rows(*command.split(), *until)) == frozen, command


def test_every_type_and_version_of_event_is_in_some_history():
    found = set()
    for history in HISTORIES:
        with open_backup(history) as database:
            found.update(map(tuple, database.exec_driver_sql("SELECT type, version FROM events")))
    readable = {*UPCASTS, *((kind.type, kind.version) for kind in EVENT_TYPES.values())}
    assert readable - found == set(), "see tests/histories/make.py"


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
    assert_same_answers(mandated, history)


def test_old_events_are_upcast_and_their_rows_stay_as_they_were(tmp_path):
    mandated = home_with(HERE / "0.1-repository.db", tmp_path)
    mandated("upgrade")

    stored = [event for event in mandated.rows("log") if event["type"] in ("trigger.received", "mandate.revalidated")]
    assert {event["version"] for event in stored} == {1}
    assert not any({"public", "rules_version"} & event["data"].keys() for event in stored)
    assert all(trigger["public"] for trigger in mandated.rows("triggers"))
    assert mandated.one("why", "T-2")["decision"]["gate"]["row"] == "unlisted_followup"


def test_after_an_upgrade_strangers_no_longer_reach_the_tickets_of_0_1(tmp_path):
    mandated = home_with(HERE / "0.1-repository.db", tmp_path)
    mandated.configure(INBOX + command_executor(f"open({str(tmp_path / 'told')!r}, 'a').write(str(turn))", tmp_path))
    mandated("upgrade")

    mandated.run(message(8, "acme/shop#1", "mallory", "It is slow again.", scope="comments", public=True))

    assert "add a cache" in (tmp_path / "told").read_text()
    assert "Print the keys" not in (tmp_path / "told").read_text()
    assert mandated.ticket("T-2")["revalidations"][-1]["reason"] == "requester_removed"
    assert [each["reason"] for each in mandated.rows("decisions")[-2:]] == ["not_admitted"] * 2
    mandated("verify", "--decisions")
