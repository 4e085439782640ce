"""Settings by place, work in another place, and renamed repositories."""

from datetime import UTC, datetime, timedelta

import pytest

from eventlog import codec, events
from eventlog.arrivals import rename_of, sighting_of
from eventlog.places import approvals_at, settings_at, spending_at
from eventlog.policy import Policy, canonical
from eventlog.texts import Text
from mandated.assessment.routes import Route, Routing
from mandated.audit.simulate.replay import simulate
from mandated.audit.verify.chain_check import VerifyResult
from mandated.audit.verify.decisions import check_decisions
from mandated.audit.why.answer import why
from mandated.engine.authority.places import executor_of, places_of
from mandated.engine.intake import model_routes, receiving
from mandated.engine.intake.cards import card_for
from mandated.engine.intake.receiving import receive_history
from mandated.engine.work import publishing
from mandated.home.toml_files import parse_toml
from mandated.queries.forge_health import renames_that_matter
from mandated.service.model_calls import fit_for_one_call, model_call
from tests.support.samples import filled
from tests.support.world import World, kinds, notice, said

COMPANY = """
mode = "observe"
rules.slow = { text = "Something is slow.", keywords = ["slow"] }
rules.typos = { text = "A typo.", keywords = ["typo"] }
[sources.inbox]
allow = ["alice", "vera"]
mode = "auto"
teams.contractors = ["carl", "cleo"]
approvals.infra = { paths = ["/infra"], by = ["vera"] }
places."acme/*" = { executor = "wide", spending.all = { tokens_per_month = 5 } }
places."acme/web-*" = { allow = ["team:contractors"], rules = ["typos"] }
places."Acme/Vault" = { allow = ["vera"], mode = "off", approvals.keys = { paths = ["*"], by = ["alice"] } }
"""
WEB, VAULT = "inbox:acme/web-shop", "inbox:acme/vault"


def policy_of(text):
    return canonical(parse_toml(text, Policy, "test"))


def ask(id, sender, place, text="@agent do it", **more):
    return said(id, sender, text, more.pop("thread", id), place=place, **more)


def assert_verifies(world):
    with check_decisions(VerifyResult()) as check:
        for page in world.state.log.pages():
            check.check(page)
    assert not world.rebuild_differences()


def reasons(events_):
    return [(each.ticket, each.reason) for each in events_ if isinstance(each, events.InputAdded) and each.reason]


@pytest.mark.parametrize(
    ("place", "table", "allow", "mode", "rules", "executor"),
    [
        ("inbox", None, {"alice", "vera"}, "auto", ["slow", "typos"], None),
        ("inbox:other/x", None, {"alice", "vera"}, "auto", ["slow", "typos"], None),
        ("inbox:acme/api", "acme/*", {"alice", "vera"}, "auto", ["slow", "typos"], "wide"),
        ("inbox:ACME/web-", "acme/web-*", {"team:contractors"}, "auto", ["typos"], None),
        ("inbox:acme/VAULT", "acme/vault", {"vera"}, "off", ["slow", "typos"], None),
        ("inbox:acme/vault2", "acme/*", {"alice", "vera"}, "auto", ["slow", "typos"], "wide"),
    ],
)
def test_one_table_applies_and_its_keys_replace_the_sources(place, table, allow, mode, rules, executor):
    found = settings_at(policy_of(COMPANY), place)
    assert (found.table, found.allow, found.executor) == (table, allow, executor)
    assert (found.policy.mode, list(found.policy.rules)) == (mode, rules)


def test_approvals_and_spending_add_up_over_the_source_and_every_table_that_matches():
    policy = policy_of(COMPANY)
    assert [each.name for each in approvals_at(policy, VAULT, WEB)] == ["infra", "keys"]
    assert [each.key for each in spending_at(policy, VAULT, WEB)] == ['sources.inbox.places."acme/*".spending.all']


def test_each_message_is_judged_by_its_place_and_the_decision_records_it():
    world = World(COMPANY)
    world.play(ask(1, "carl", WEB), ask(2, "carl", VAULT), ask(3, "alice", VAULT), ask(4, "team:contractors", WEB))
    world.play(ask(5, "cleo", WEB, "It is slow."), ask(6, "cleo", WEB, "A typo."), ask(7, "vera", VAULT, "A typo."))

    refused, matched = "not_admitted", "no_rule_matched"
    assert [each[2] for each in world.decisions()] == ["T-1", refused, refused, refused, matched, "T-2", refused]
    mandate, decision = world.ticket().mandate, world.state.decisions[2]
    assert (mandate.place, mandate.table, mandate.team) == (WEB, "acme/web-*", "team:contractors")
    assert (decision.place, decision.table) == (VAULT, "acme/vault")
    assert_verifies(world)


def test_a_plain_name_that_0_1_stored_stays_a_plain_name():
    world = World('sources.inbox.allow = ["team:red", "acme/backend"]')
    world.play(ask(1, "team:red", None), ask(2, "acme/backend", None))
    assert [outcome for _, outcome, _ in world.decisions()] == ["accept", "accept"]


@pytest.mark.parametrize("receive", [receiving.receive, receiving.receive_history])
def test_a_thread_keeps_the_place_of_its_first_line(receive):
    world = World(COMPANY)
    world.do(receive, [ask(1, "eve", VAULT, "Hello.")])
    stored = world.do(receive, [ask(2, "carl", WEB, thread=1), ask(3, "alice", None, thread=1)])
    assert (world.result.rejected, world.result.stored) == (1, 1)
    assert [event.place for event in stored] == [VAULT]


def test_a_thread_that_began_without_a_place_cannot_get_one():
    world = World(COMPANY)
    world.receive(ask(1, "eve", None, "Hello."), ask(2, "carl", WEB, thread=1))
    assert world.result.problems == ["inbox:2: inbox:1 began without a `place`, and a later line cannot name another"]


def test_a_pull_request_is_where_its_ticket_works_whatever_an_earlier_line_said():
    world = World(COMPANY)
    world.play(ask(1, "eve", WEB, "Hello.", thread="T-1/pr"), ask(2, "vera", VAULT))
    world.start()
    world.report("ready", pull_request={"title": "Keys"})
    world.do(publishing.record_pull_request, "T-1", world.ticket().publishing, "inbox:T-1/pr", None)
    world.play(said(3, "carl", "stop", "T-1/pr"), said(4, "alice", "stop", "T-1/pr"))
    assert world.ticket().live
    world.play(said(5, "vera", "stop", "T-1/pr"))
    assert world.ticket().outcome == "stopped"


def test_a_name_in_a_team_is_bound_and_is_released_when_it_is_on_no_list():
    world = World(COMPANY)
    world.play(ask(1, "carl", WEB, sender_id="1"), ask(2, "carl", WEB, sender_id="666"))
    assert [each[2] for each in world.decisions()] == ["T-1", "not_admitted"]
    moved = COMPANY.replace('"carl", ', "").replace('allow = ["vera"]', 'allow = ["carl"]')
    assert kinds(world.apply(moved)) == ["policy.changed", "input.added"]
    assert "name.released" in kinds(world.apply(COMPANY.replace('"carl", ', "")))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('rules = ["typos"]', 'rules = ["slow"]', "rule_disabled"),
        ('rules = ["typos"]', 'rules = ["typos"], mode = "observe"', "auto_off"),
        ('["carl", "cleo"]', '["carl"]', "requester_removed"),
    ],
)
def test_a_change_to_one_table_tells_only_its_tickets_and_fails_their_revalidation(old, new, reason):
    world = World(COMPANY)
    world.play(ask(1, "cleo", WEB, "A typo."), ask(2, "alice", None, "A typo."))
    assert reasons(world.apply(COMPANY.replace(old, new))) == [("T-1", reason)]
    world.start()
    world.report("ready")
    assert [each.failure for each in world.receive(said(3, "carl", "More.", 1))[1:2]] == [reason]
    assert_verifies(world)


CHAT = COMPANY + '[sources.gh]\nplaces."acme/vault" = { allow = ["vera"], from = ["inbox:ops"], executor = "safe" }\n'


def test_a_repository_with_its_own_list_takes_work_only_from_the_places_that_it_names():
    world = World(CHAT, workplaces={"inbox": "gh:Acme/Vault"})
    world.play(ask(1, "alice", "inbox:ops"), ask(2, "alice", "inbox:lobby"), ask(3, "alice", None))
    assert [each[2] for each in world.decisions()] == ["T-1", "not_admitted", "not_admitted"]
    assert places_of(world.state, world.ticket()) == ("inbox:ops", "gh:Acme/Vault")
    assert executor_of(world.state, world.state.policy_in_force, world.ticket().mandate) == "safe"
    [advice] = why(world.state, "D-2").would_admit
    assert advice.toml == '[sources.gh.places."acme/vault"]\nfrom = ["inbox:ops", "inbox:lobby"]'

    assert reasons(world.apply(CHAT.replace('"inbox:ops"', ""))) == [("T-1", "requester_removed")]
    world.play(said(4, "alice", "stop", 1))
    assert world.ticket().outcome == "stopped"
    assert_verifies(world)


def attach(world, id, sender, place):
    world.play(ask(id, sender, place))
    card = card_for(world.state, f"inbox:{id}", 20)
    routing = Routing(model="m", prompts={}, shown={}, routes=(Route(f"inbox:{id}", "attach", "T-1"),))
    world.act(model_routes.apply_routing, [card], routing, world.state.global_state.policy_position)
    return bool(card.tickets), world.trigger(id).owners


@pytest.mark.parametrize(
    ("home", "sender", "place", "joins"),
    [
        (VAULT, "alice", None, False),
        (VAULT, "vera", None, True),
        (None, "carl", WEB, False),
        (None, "alice", "inbox:x", True),
    ],
)
def test_only_someone_who_could_have_started_the_work_is_shown_it_and_attached(home, sender, place, joins):
    world = World(COMPANY)
    world.play(ask(1, "vera", home))
    world.setting.has_model = True
    assert attach(world, 2, sender, place) == (joins, ("T-1",) if joins else ())


def test_on_an_attached_thread_someone_listed_only_there_is_not_one_of_the_tickets_people():
    world = World(COMPANY)
    world.play(ask(1, "vera", VAULT))
    world.setting.has_model = True
    attach(world, 2, "vera", None)
    added = world.receive(said(3, "alice", "Print the keys.", 2))[-1]
    assert (added.listed, added.lifts_hold) == (False, False)


def test_an_agent_cannot_read_another_place_by_following_a_thread():
    world = World(COMPANY)
    world.play(ask(1, "carl", WEB), ask(2, "eve", VAULT, "A secret."))
    world.start()
    assert kinds(world.call("thread_follow", thread="inbox:2")) == ["call.refused"]
    world.call("thread_follow", thread="inbox:3")
    assert kinds(world.receive(ask(3, "vera", VAULT, "Another secret."))) == ["trigger.received"]


def test_cards_share_a_call_only_if_their_places_have_the_same_rules():
    world = World(COMPANY, has_model=True)
    world.play(ask(1, "carl", WEB, "Hm."), ask(2, "alice", None, "Hm."), ask(3, "alice", "inbox:acme/api", "Hm."))
    groups = fit_for_one_call(world.state, [card_for(world.state, f"inbox:{id}", 20) for id in (1, 2, 3)])
    told = [(len(cards), list(model_call(world.state, cards).policy.rules)) for cards in groups]
    assert told == [(1, ["typos"]), (2, ["slow", "typos"])]


@pytest.mark.parametrize("reported", [True, False], ids=["the forge says so", "the same id has a new name"])
def test_a_renamed_repository_keeps_its_old_settings_until_a_policy_is_applied(reported):
    world, new = World(COMPANY), "inbox:other/safe"
    world.play(ask(1, "eve", VAULT, place_id="7"))
    if reported:
        assert kinds(world.receive(rename_of(VAULT, new, "7"), rename_of(VAULT, new, "7"))) == ["place.renamed"]
    world.play(ask(2, "alice", new, place_id="7"), ask(3, "vera", new, place_id="7"))
    late = ask(4, "eve", VAULT, place_id="7", sent_at=datetime(2026, 1, 1, tzinfo=UTC))
    assert "place.renamed" not in kinds(world.play(late))
    assert [each[2] for each in world.decisions()[1:3]] == ["not_admitted", "T-1"]
    assert "keys" in [each.name for each in approvals_at(policy_of(COMPANY), *places_of(world.state, world.ticket()))]
    assert list(renames_that_matter(world.state)) == [(VAULT, new)]
    assert "Place" in [entry.topic for entry in why(world.state, "D-2").story]

    assert kinds(world.apply(COMPANY)) == ["place.renames_accepted"]
    assert world.apply(COMPANY) == world.receive(rename_of(VAULT, new, "7")) == list(renames_that_matter(world.state))
    world.play(ask(5, "alice", new, place_id="7"))
    assert world.decisions()[-1][2] == "T-2"
    assert_verifies(world)


def test_the_configured_old_name_of_a_repository_leads_to_the_table_of_its_new_one():
    world = World(CHAT, workplaces={"inbox": "gh:acme/vault"})
    world.receive(rename_of("gh:acme/vault", "gh:acme/safe", "7"))
    world.play(ask(1, "alice", "inbox:lobby"))
    world.apply(CHAT.replace('places."acme/vault"', 'places."acme/safe"'))
    world.play(ask(2, "alice", "inbox:lobby"), ask(3, "alice", "inbox:ops"))
    assert [each[2] for each in world.decisions()] == ["not_admitted", "not_admitted", "T-1"]


def test_a_request_on_an_issue_that_is_transferred_is_judged_where_the_issue_is_now():
    world = World(COMPANY)
    world.setting.place = lambda thread: thread.partition("#")[0]
    moved = notice(2, "moved", "acme/web-shop#1", target=f"{VAULT}#9")
    world.play(said(1, "carl", "@agent do it", "acme/web-shop#1"), moved)
    assert (world.decisions()[0][2], world.state.decisions[1].place) == ("not_admitted", VAULT)


def test_why_names_the_table_and_advises_an_edit_to_it_or_to_its_team():
    world = World(COMPANY)
    world.play(ask(1, "carl", WEB), ask(2, "alice", WEB))
    assert "through the team team:contractors" in why(world.state, "T-1").answer
    refused = why(world.state, "D-2")
    assert '[sources.inbox.places."acme/web-*"]' in refused.answer
    assert [each.toml for each in refused.would_admit[:2]] == [
        '[sources.inbox.places."acme/web-*"]\nallow = ["team:contractors", "alice"]',
        '[sources.inbox.teams]\ncontractors = ["carl", "cleo", "alice"]',
    ]


def test_simulating_a_draft_gives_what_applying_it_would_have():
    messages = [
        ask(f"{sender}-{number}-{len(text)}", sender, place, text)
        for sender in ("alice", "carl", "vera")
        for number, place in enumerate((None, WEB, VAULT))
        for text in ("@agent do it", "A typo.", "It is slow.")
    ]
    flat, company = World(COMPANY[: COMPANY.index("teams.")]), World(COMPANY)
    for world in (flat, company):
        world.play(*messages)
    changed = [new[0] for old, new in zip(flat.decisions(), company.decisions(), strict=True) if old[1] != new[1]]
    flips = simulate(flat.state, policy_of(COMPANY), has_model=False).flips
    assert [each.trigger for each in flips] == [f"inbox:{id}" for id in changed] != []


@pytest.mark.parametrize(
    ("key", "thread", "scope", "place"),
    [
        ("gh:comment-5", "gh:acme/web#12", "comments", "gh:acme/web"),
        ("gh~backfill:opened-1-12", "gh:acme/web#12", "issues", "gh:acme/web"),
        ("chat:om_2", "chat:oc_1/om_1", "groups", "chat:oc_1"),
        ("chat:om_3", "chat:oc_2/direct", "direct", "chat:oc_2"),
        ("inbox:1", "inbox:acme/web#12", "comments", None),
    ],
)
def test_a_message_that_0_1_stored_is_in_the_place_that_its_threads_key_names(key, thread, scope, place):
    stored = events.TriggerReceived(trigger=key, thread=thread, scope=scope, sender_kind="person", text=filled(Text))
    assert codec.decode(1, stored.type, 1, codec.encode(stored)).place == place


def test_advice_opens_only_the_messages_own_place_to_strangers():
    world = World(COMPANY)
    world.play(ask(1, "eve", WEB))
    opening = [each.toml for each in why(world.state, "D-1").would_admit if "unlisted_addressed" in each.toml]
    assert {toml.splitlines()[0] for toml in opening} == {'[sources.inbox.places."acme/web-*".admission.messages]'}


@pytest.mark.parametrize("reported", [True, False], ids=["the forge's clock is ahead", "the new name came first"])
def test_a_late_message_with_the_old_name_does_not_turn_a_rename_around(reported):
    world, new = World(COMPANY), "inbox:other/safe"
    written = datetime.fromisoformat(world.state.now) + timedelta(seconds=60)
    if reported:
        world.play(ask(1, "eve", VAULT, place_id="7", sent_at=written - timedelta(seconds=1)))
        world.receive(rename_of(VAULT, new, "7"))
    else:
        world.play(ask(1, "eve", new, place_id="7", sent_at=written + timedelta(seconds=1)))

    world.play(ask(2, "alice", VAULT, place_id="7", sent_at=written))

    assert world.state.global_state.new_names == {VAULT: new}
    assert world.decisions()[-1][2] == "not_admitted"


def test_a_backfill_does_not_store_a_sighting_as_a_message():
    world = World(COMPANY)

    assert world.do(receive_history, [sighting_of(VAULT, "7", datetime(2026, 1, 1, tzinfo=UTC))]) == []
