"""A forge's teams in the log."""

import pytest

from eventlog.instants import after
from mandated.audit.simulate.replay import simulate
from mandated.audit.why.answer import why
from mandated.engine import teams
from mandated.engine.authority.names import counts_against
from tests.engine.test_places import ask, assert_verifies, policy_of, reasons
from tests.support.world import World, kinds, said

TEAM = "@acme/backend"
POLICY = f'sources.inbox.allow = ["alice", "{TEAM}"]'


def read(world, members):
    return world.do(teams.record_members, "inbox", TEAM, members)


def fail(world):
    return world.do(teams.record_unreadable, "inbox", TEAM, "The forge answered 502.")


def with_bobs_ticket():
    world = World(POLICY)
    read(world, {"7": "bob", "8": "dana"})
    world.play(ask(1, "bob", None, sender_id="7"))
    return world


def test_only_a_members_account_is_listed_whatever_its_login():
    world = with_bobs_ticket()
    world.play(ask(2, "bob", None, sender_id="666"), ask(3, "bob", None), ask(4, TEAM, None))
    world.play(ask(5, "robert", None, sender_id="7"))
    assert [each[2] for each in world.decisions()] == ["T-1", *["not_admitted"] * 3, "T-2"]
    assert world.ticket().mandate.team == TEAM


def test_leaving_a_team_acts_as_leaving_the_list():
    world = with_bobs_ticket()
    assert read(world, {"8": "dana", "7": "bob"}) == []
    change, *notices = read(world, {"8": "dana"})
    assert (change.left, reasons(notices)) == ({"7": "bob"}, [("T-1", "requester_removed")])
    world.start()
    world.report("ready")
    assert world.play(ask(2, "bob", None, sender_id="7", thread=1))[1].failure == "requester_removed"

    told = why(world.state, "D-2")
    assert [entry.text for entry in told.story if entry.topic == "Team"] == [
        f"The team {TEAM} was read: bob (account 7) was in it.",
        f"The team {TEAM} was read: bob (account 7) had left it.",
    ]
    assert any(TEAM in hint for hint in told.hints)
    assert simulate(world.state, policy_of(POLICY), has_model=False).counts.unchanged == 2
    assert_verifies(world)


def test_an_unreadable_team_admits_for_a_day_and_counts_for_spending_for_ever():
    world = with_bobs_ticket()
    assert (kinds(fail(world)), fail(world)) == (["team.unreadable"], [])
    world.state.now = after(world.state.now, teams.EXPIRES_AFTER_SECONDS - 1)
    assert world.do(teams.expire_teams) == []
    world.play(ask(2, "dana", None, sender_id="8"))

    world.state.now = after(world.state.now, 1)
    assert reasons(world.do(teams.expire_teams)) == [("T-1", "requester_removed"), ("T-2", "requester_removed")]
    world.play(ask(3, "dana", None, sender_id="8"))
    assert counts_against(world.state, world.state.policy_in_force, [TEAM], world.ticket().mandate)

    read(world, {"7": "bob", "8": "dana"})
    world.play(ask(4, "dana", None, sender_id="8"))
    assert [each[2] for each in world.decisions()[1:]] == ["T-2", "not_admitted", "T-3"]
    assert_verifies(world)


def test_a_team_that_the_policy_drops_and_names_again_has_no_members_until_it_is_read():
    world = with_bobs_ticket()
    world.apply('sources.inbox.allow = ["alice"]')
    assert read(world, {"7": "bob"}) == []
    world.apply(POLICY)
    world.play(ask(2, "bob", None, sender_id="7"))
    assert world.decisions()[-1][2] == "not_admitted"


def test_when_a_team_replaces_names_only_those_who_are_not_in_it_are_told():
    world = World('sources.inbox.allow = ["bob", "dana"]')
    world.play(ask(1, "bob", None, sender_id="7"), ask(2, "dana", None, sender_id="8"))
    assert reasons(world.apply(POLICY)) == []
    assert reasons(read(world, {"7": "bob"})) == [("T-2", "requester_removed")]


def test_a_stop_is_judged_again_when_its_sender_turns_out_to_be_a_member():
    world = World(POLICY)
    fail(world)
    world.play(said(1, "alice", "@agent fix it"), said(2, "bob", "stop", sender_id="7"))
    world.state.now = after(world.state.now, 3 * teams.EXPIRES_AFTER_SECONDS)
    assert world.ticket().live

    read(world, {"7": "bob"})
    world.play()

    assert world.ticket().outcome == "stopped"
    assert_verifies(world)


def test_joining_revives_no_stop_from_before_the_last_read_or_from_before_the_request():
    world = with_bobs_ticket()
    world.play(said(2, "eve", "stop", sender_id="9"))
    last_read = world.state.now = after(world.state.now, 60)
    world.state.now = after(last_read, 60)
    world.play(said(3, "eve", "stop", "2", sender_id="9"))
    world.state.now = after(last_read, 120)
    world.play(said(4, "alice", "@agent fix that", "2"))

    found = world.do(teams.record_members, "inbox", TEAM, {"7": "bob", "8": "dana", "9": "eve"}, last_read)

    assert kinds(found) == ["team.changed"]


@pytest.mark.parametrize(("ends_first", "outcome"), [(True, None), (False, "stopped")])
def test_a_revived_stop_spares_a_ticket_that_was_resumed_after_it_but_not_one_that_merely_went_on(ends_first, outcome):
    world = with_bobs_ticket()
    world.start()
    world.play(said(2, "eve", "stop", "1", sender_id="9"))
    if ends_first:
        world.report("dropped")
        world.end()
    world.state.now = after(world.state.now, 60)
    world.play(said(3, "bob", "go on", "1", sender_id="7"))

    read(world, {"7": "bob", "8": "dana", "9": "eve"})
    world.play()

    assert world.ticket().outcome == outcome
