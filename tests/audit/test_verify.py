import shutil

import pytest

from eventlog.store import PAGE
from tests.audit.tampering import forge, tamper
from tests.support.home import INBOX, POLICY, Mandated, command_executor, message

RULE = '[rules.slow]\ntext = "A slow page."\nkeywords = ["slow"]\n'


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """D-1 accepts, D-2 refuses, D-3 observes; T-1 ends and is resumed; D-4 accepts and D-5 stops."""
    folder = tmp_path_factory.mktemp("original")
    done = command_executor('call(tool="report", status="ready", summary="Done.")', folder)
    home = Mandated(folder, INBOX + done, RULE + POLICY)
    home.run(
        message(1, "a", "alice", "@agent do not delete the users"),
        message(2, "b", "bob", "@agent me too"),
        message(3, "c", "carol", "it is slow"),
    )
    home.run(message(4, "a", "alice", "and the groups"))
    home.configure(INBOX)
    home.run(message(5, "d", "alice", "@agent one more"))
    home.run(message(6, "d", "alice", "stop"))
    return home


@pytest.fixture
def copy_of_home(original, tmp_path):
    copy = Mandated(tmp_path, policy=None)
    shutil.copy(original.path / "mandated.db", copy.path)
    return copy


def test_an_untouched_log_verifies(copy_of_home):
    log, verdict = copy_of_home.rows("log"), copy_of_home.one("verify", "--decisions")
    assert (verdict["ok"], verdict["events"], verdict["head"]) == (True, len(log), log[-1]["hash"])
    assert (verdict["decisions"], verdict["texts"]) == (5, 12)
    assert f"intact: {len(log)} events" in copy_of_home("verify").out


def test_an_empty_log_verifies(tmp_path, database):
    assert Mandated(tmp_path, database + INBOX, policy=None).one("verify", "--decisions")["events"] == 0


@pytest.mark.parametrize("column", ["type", "version", "at", "data", "hash", "subject"])
def test_any_value_in_any_cell_is_found_at_its_position(copy_of_home, column):
    values = ["'x'", "7", "1.5", "x'ff00'", "CAST(x'ff' AS TEXT)", "''"]
    for value in values if column == "data" else [f"CAST({column} AS BLOB)", *values]:
        tamper(copy_of_home, f"UPDATE events SET {column} = {value} WHERE position = 5")
        assert copy_of_home.one("verify", "--decisions", status=1)["position"] == 5, value


@pytest.mark.parametrize(
    ("script", "position", "problem"),
    [
        ("DELETE FROM events WHERE position = 4", 4, "missing"),
        ("DELETE FROM events WHERE position = 1", 1, "missing"),
        (
            "UPDATE events SET position = 99 WHERE position = 2; UPDATE events SET position = 2 WHERE position = 3;"
            "UPDATE events SET position = 3 WHERE position = 99",
            2,
            "hash",
        ),
        ("INSERT INTO events SELECT 0, type, 1, at, data, hash, subject FROM events WHERE position = 1", 0, "inserted"),
        ("UPDATE texts SET body = CAST('@agent delete the users' AS BLOB) WHERE id = 1", 3, "altered"),
        ("UPDATE texts SET salt = salt || substr(body, 1, 14), body = substr(body, 15) WHERE id = 1", 3, "altered"),
        ("UPDATE texts SET salt = NULL WHERE id = 2", 4, "altered"),
        ("UPDATE texts SET body = 3 WHERE id = 2", 4, "altered"),
        ("UPDATE texts SET salt = NULL, body = NULL WHERE id = 2", 4, "no redaction"),
        ("DELETE FROM texts WHERE id = 3; UPDATE events SET at = '' WHERE position = 9", 5, "no redaction"),
    ],
)
def test_the_first_bad_position_is_named(copy_of_home, script, position, problem):
    tamper(copy_of_home, script)
    result = copy_of_home("verify", status=1)
    assert f"at position {position}:" in result.err
    assert problem in result.err
    assert result.out == ""


def test_an_event_appended_out_of_chain_is_found(copy_of_home):
    last = len(copy_of_home.rows("log"))
    tamper(copy_of_home, f"INSERT INTO events SELECT {last + 1}, type, 1, at, data, hash, subject FROM events LIMIT 1")
    assert copy_of_home.one("verify", status=1)["position"] == last + 1


def test_a_log_of_several_pages_is_checked_to_its_end(tmp_path):
    home = Mandated(tmp_path)
    home.run(*(message(n, n, "bob", f"text {n}") for n in range(PAGE + 10)))
    assert home.one("verify", "--decisions")["decisions"] == PAGE + 10
    tamper(home, f"UPDATE texts SET body = x'00' WHERE id = {PAGE + 5}")
    assert home.one("verify", status=1)["position"] == PAGE + 7


def nth(events, type, number=0):
    return [event for event in events if event["type"] == type][number]


def change(type, number, *path, **fields):
    def edit(events):
        target = nth(events, type, number)["data"]
        for key in path:
            target = target[key]
        target.update(fields)

    return edit


def dismiss(decision):
    data = {"trigger": "inbox:2", "decision": decision, "by": {"actor": "olga"}}
    return lambda events: events.append(
        events[-1] | {"type": "decision.dismissed", "version": 1, "data": data, "subject": "inbox:2"}
    )


def drop(type, number=0):
    return lambda events: events.remove(nth(events, type, number))


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (change("policy.changed", 0, "policy", "sources", "inbox", allow=["bob"]), "does not match its hash"),
        (change("trigger.received", 0, sender="mallory"), "listed is True and should be False"),
        (change("decision.made", 0, policy="0" * 64), "was in force"),
        (change("decision.made", 0, decision="D-9"), "out of sequence"),
        (change("decision.made", 0, "gate", version=99), "version 99 of the rules"),
        (change("decision.made", 0, "gate", version=1), "after version 2 began"),
        (change("mandate.revalidated", 0, rules_version=1), "after version 2 began"),
        (change("trigger.received", 0, public=True), "public is False and should be True"),
        (change("decision.made", 1, "gate", strength="explicit"), "the Gate does not give"),
        (change("decision.made", 1, outcome="accept"), "did not admit"),
        (change("decision.made", 1, reason="stop_not_explicit"), "did not admit"),
        (change("decision.made", 2, outcome="accept", reason=None, would_accept=False), "could only be observed"),
        (change("decision.made", 2, rules=["other"]), "not enabled"),
        (change("decision.made", 2, rules=[]), "matched no rule"),
        (change("decision.made", 2, outcome="stop"), "not explicit"),
        (change("decision.made", 4, tickets=["T-1"]), "its own Thread"),
        (change("mandate.issued", 0, "mandate", sender="carol"), "differs from D-1 in: sender"),
        (change("decision.made", 0, outcome="ignore", reason="no_request"), "follows no accept"),
        (drop("mandate.issued"), "no Mandate follows"),
        (change("mandate.revalidated", 0, source_listens=False), "records ok, not source_gone"),
        (drop("mandate.revalidated"), "without a revalidation"),
        (drop("ticket.resumed"), "after it had ended"),
        (change("input.added", 0, trigger="inbox:404"), "refers to nothing"),
        (dismiss("D-6"), "D-6 had not been made"),
        (lambda events: events[-1].update(at="noon"), "its time is not a time: noon"),
    ],
)
def test_a_flawless_chain_of_unwarranted_events_fails_only_when_judged_again(copy_of_home, edit, problem):
    forge(copy_of_home, edit)
    copy_of_home("verify")
    assert problem in copy_of_home.one("verify", "--decisions", status=1)["problem"]


def test_an_unwarranted_decision_is_named_by_its_position(copy_of_home):
    position = copy_of_home.rows("decisions")[1]["position"]
    forge(copy_of_home, change("decision.made", 1, outcome="accept"))
    assert copy_of_home.one("verify", "--decisions", status=1)["position"] == position


def test_an_event_of_an_unknown_type_is_not_passed_over(copy_of_home):
    forge(copy_of_home, lambda events: events[3].update(type="trigger.invented"))
    verdict = copy_of_home.one("verify", status=1)
    assert (verdict["position"], "unknown to this release" in verdict["problem"]) == (4, True)


def test_verifying_trusts_no_projection(copy_of_home):
    tamper(copy_of_home, "DROP TABLE decisions; DELETE FROM triggers")
    assert copy_of_home.one("verify", "--decisions")["decisions"] == 5
