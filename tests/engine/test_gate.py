import pytest

from eventlog.events import GateInputs, NameBound, NameReleased
from eventlog.policy import Admission, Policy, SourcePolicy
from mandated.engine.authority.gate import ROW_BY_NAME, gate
from mandated.engine.authority.versions import AUTHORITY_RULES
from tests.engine.rules_table import digest_of_answers
from tests.support.world import World, said

OPEN = Admission(unlisted_addressed="inferred", unlisted_unaddressed="inferred")
INVITING = Admission(unlisted_addressed="explicit")
SHUT = Admission(listed_unaddressed="ignore")

CASES = [
    ("ci", "has_tickets", OPEN, "ci_on_ticket_thread", None, None),
    ("ci", "addressed", OPEN, "ci", "inferred", "admission"),
    ("ci", "", INVITING, "ci", None, None),
    ("bot", "listed addressed has_tickets", SHUT, "listed_bot_addressed", "inferred", "bot"),
    ("bot", "listed", OPEN, "listed_bot_unaddressed", "inferred", "bot"),
    ("bot", "listed", SHUT, "listed_bot_unaddressed", None, None),
    ("bot", "listed has_tickets", OPEN, "other_bot", None, None),
    ("bot", "addressed", INVITING, "other_bot", None, None),
    ("person", "listed addressed has_tickets", SHUT, "listed_addressed", "explicit", "addressed"),
    ("person", "listed has_tickets newest_stopped", SHUT, "listed_followup", "explicit", "followup"),
    ("person", "listed stop", SHUT, "listed_followup", "explicit", "followup"),
    ("person", "listed", OPEN, "listed_unaddressed", "inferred", "admission"),
    ("person", "listed", SHUT, "listed_unaddressed", None, None),
    ("person", "addressed has_tickets newest_stopped", INVITING, "unlisted_invited", "explicit", "admission"),
    ("person", "has_tickets", SHUT, "unlisted_followup", "inferred", "followup"),
    ("person", "addressed has_tickets newest_stopped", OPEN, "unlisted_on_ticket_thread", None, None),
    ("person", "addressed", OPEN, "unlisted_addressed", "inferred", "admission"),
    ("person", "addressed", SHUT, "unlisted_addressed", None, None),
    ("person", "", OPEN, "unlisted_unaddressed", "inferred", "admission"),
    ("person", "stop", INVITING, "unlisted_unaddressed", None, None),
]


def through(kind, flags, cells, mode="observe", source="gh", **source_policy):
    inputs = GateInputs(source=source, scope="issues", sender_kind=kind, **dict.fromkeys(flags.split(), True))
    result = gate(inputs, Policy(mode=mode, sources={"gh": SourcePolicy(admission={"issues": cells}, **source_policy)}))
    return result.row, result.strength, result.via


@pytest.mark.parametrize(("kind", "flags", "cells", "row", "strength", "via"), CASES)
def test_the_first_row_that_applies_decides(kind, flags, cells, row, strength, via):
    assert through(kind, flags, cells) == (row, strength, via)
    assert through(kind, flags, cells, mode="off") == (
        row,
        *((strength, via) if strength == "explicit" else (None, None)),
    )
    assert through(kind, flags, cells, source="other") == ("no_source", None, None)


def test_the_cases_cover_every_row():
    assert {case[3] for case in CASES} == ROW_BY_NAME.keys() - {"no_source", "closed_repository"}


def test_a_source_can_refuse_strangers_follow_ups():
    assert through("person", "has_tickets", OPEN, unlisted_followup="ignore") == (
        "unlisted_on_ticket_thread",
        None,
        None,
    )


@pytest.mark.parametrize(
    ("followup", "strength"), [("inferred", None), ("ignore", None), ("inferred_in_public", "inferred")]
)
def test_in_public_strangers_follow_up_only_if_the_policy_says_so(followup, strength):
    assert through("person", "has_tickets public", OPEN, unlisted_followup=followup)[1] == strength


def test_version_1_of_the_rules_answers_as_release_0_1_did():
    assert digest_of_answers(AUTHORITY_RULES[1]) == "469d98fca6067361097bb952ff72fea0053ddbfc512a5859d29335c239ab49b7"
    assert digest_of_answers(AUTHORITY_RULES[2]) != digest_of_answers(AUTHORITY_RULES[1])


def test_the_first_account_seen_with_a_listed_name_keeps_it_until_the_name_leaves_the_list():
    world = World()
    first = world.play(said(1, "Alice", "@agent a", "1", sender_id="100"))
    world.play(said(2, "alice", "@agent b", "2", sender_id="999"), said(3, "alice", "@agent c", "3"))
    released = world.apply("sources.inbox.allow = []")
    world.apply('sources.inbox.allow = ["alice"]')
    world.play(said(4, "alice", "@agent d", "4", sender_id="999"))

    assert NameBound(trigger="inbox:1", source="inbox", list="allow", name="alice", account="100") in first
    assert NameReleased(source="inbox", list="allow", name="alice") in released
    assert [outcome for _, outcome, _ in world.decisions()] == ["accept", "ignore", "ignore", "accept"]


def test_a_bot_with_a_listed_persons_name_neither_passes_nor_takes_the_name():
    world = World()
    world.play(said(1, "alice", "@agent a", "1", sender_id="7", sender_kind="bot"))
    world.play(said(2, "alice", "@agent b", "2", sender_id="100"))

    assert world.decisions() == [("1", "ignore", "not_admitted"), ("2", "accept", "T-1")]
