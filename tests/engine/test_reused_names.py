"""Two repositories that have had one name share no Thread and no settings."""

from datetime import datetime

import pytest

from eventlog.arrivals import rename_of, sighting_of
from eventlog.instants import after
from mandated.audit.why.answer import why
from mandated.audit.why.subjects import resolve
from mandated.engine.authority.places import places_of, workplace
from mandated.engine.intake.receiving import receive_history
from mandated.engine.state import Unknown
from mandated.engine.work import turns
from mandated.engine.work.links import work_on_branch
from mandated.engine.work.publishing import Push, record_pull_request, record_push
from mandated.queries.changes import CHANGES, ChangeFilter
from mandated.queries.tickets import TICKETS, TicketFilter
from mandated.queries.usage import UsageFilter, usage
from sources.forge.threads import find_thread
from tests.engine.test_merges import A, B, Shop, url_of
from tests.engine.test_places import assert_verifies
from tests.engine.test_spending import limits_now
from tests.support.world import NOON, kinds

SHOP, VAULT, NEXT = "gh:acme/shop", "gh:acme/vault", "gh:acme/next"
OLD, NEW = "7", "41"
STRICT = 'sources.gh = { allow = ["alice"], places."acme/shop".allow = ["bob"], places."acme/next".allow = ["carol"] }'


def at(seconds):
    return datetime.fromisoformat(after(NOON, seconds))


@pytest.fixture
def shop():
    world = Shop()
    world.setting.place = lambda thread: (found := find_thread(thread)) and found.place
    return world


def threads(world):
    return [ticket.thread for ticket in world.state.live_tickets()]


def publish(world, id, pull, commit, place_id):
    request = world.finish_turn(id)
    world.do(record_push, id, "topic", (commit,), Push(request, place=SHOP))
    world.do(record_pull_request, id, request, pull, url_of(pull), None, None, place_id)


def test_the_second_repositorys_threads_have_its_id(shop):
    shop.say("alice", "@agent the secret", f"{SHOP}#1", place_id=OLD, sent_at=at(1))
    shop.say("alice", "@agent the news", f"{SHOP}#1", place_id=NEW, sent_at=at(3))
    late = shop.say("alice", "One more thing", f"{SHOP}#1", place_id=OLD, sent_at=at(2))
    shop.say("alice", "stop", f"{SHOP}#1", place_id=NEW, sent_at=at(4))

    assert (shop.ticket("T-2").thread, shop.ticket("T-2").outcome) == (f"{SHOP}~41#1", "stopped")
    assert (threads(shop), shop.state.triggers[late].owners) == ([f"{SHOP}#1"], ("T-1",))
    assert kinds(shop.events()).count("place.replaced") == 1
    assert "Another repository took the name" in str(why(shop.state, "T-2").story)
    assert_verifies(shop)


def test_a_name_that_had_no_thread_is_free(shop):
    shop.receive(sighting_of(SHOP, OLD, at(0)))
    shop.say("alice", "@agent the news", f"{SHOP}#1", place_id=NEW, sent_at=at(2))
    shop.say("alice", "@agent late", f"{SHOP}#1", place_id=OLD, sent_at=at(1))

    assert threads(shop) == [f"{SHOP}#1", f"{SHOP}~7#1"]


def test_threads_that_were_stored_without_an_id_belong_to_the_first_repository_seen(shop):
    shop.say("alice", "@agent from 0.1", f"{SHOP}#1")
    shop.receive(sighting_of(SHOP, OLD, at(0)), sighting_of(SHOP, NEW, at(1)))
    # Now a message without an id is from the repository that has the name.
    shop.say("alice", "@agent from a file", f"{SHOP}#1")
    shop.do(receive_history, [old := shop.arrival(f"{SHOP}#5", sender="bob", text="Old", place_id=NEW)])

    assert threads(shop) == [f"{SHOP}#1", f"{SHOP}~41#1"]
    assert shop.state.triggers[old.key.replace(":", "~backfill:", 1)].thread == f"{SHOP}~41#5"


def test_a_merge_and_a_branch_belong_to_the_ticket_of_their_own_repository(shop):
    for second, (id, place_id, commit) in enumerate([("T-1", OLD, A), ("T-2", NEW, B)]):
        shop.say("alice", "@agent do it", f"{SHOP}#1", place_id=place_id, sent_at=at(second))
        publish(shop, id, f"{SHOP}#2", commit, place_id)
    shop.receive(rename_of(SHOP, VAULT, OLD))

    assert [link.ticket for link in work_on_branch(shop.state, f"{SHOP}~41#3", "topic")] == ["T-2"]
    assert [link.ticket for link in work_on_branch(shop.state, f"{VAULT}#3", "topic")] == ["T-1"]
    shop.merge(thread=f"{SHOP}#2", head=B, commits=None)
    assert [(row.ticket, row.pull_request) for row in shop.rows()] == [("T-2", f"{SHOP}~41#2")]
    shop.merge(thread=f"{VAULT}#2", commit="e" * 40, commits=None)
    assert [row.ticket for row in shop.rows()] == ["T-2", "T-1"]
    for place, id in [(SHOP, "T-2"), (VAULT, "T-1")]:
        assert [row.ticket for row in CHANGES.find(shop.state, ChangeFilter(place=place))] == [id]
    assert_verifies(shop)


def test_an_agent_follows_only_threads_of_its_own_repository(shop):
    shop.say("alice", "@agent the secret", f"{SHOP}#1", place_id=OLD, sent_at=at(1))
    shop.say("alice", "@agent the news", f"{SHOP}#2", place_id=NEW, sent_at=at(2))
    shop.start("T-1"), shop.start("T-2")

    shop.call("thread_follow", "T-2", thread=f"{SHOP}#1")
    shop.call("thread_follow", "T-2", thread=f"{SHOP}~7#1")
    shop.call("thread_follow", "T-1", thread=f"{SHOP}~41#2")

    assert list(shop.ticket("T-1").threads) == [f"{SHOP}#1"]
    assert list(shop.ticket("T-2").threads) == [f"{SHOP}~41#2", f"{SHOP}~41#1"]
    shop.call("thread_unrelated", "T-2", thread=f"{SHOP}#1")
    assert list(shop.ticket("T-2").threads) == [f"{SHOP}~41#2"]


def test_people_can_leave_out_the_id(shop):
    shop.say("alice", "@agent the secret", f"{SHOP}#1", place_id=OLD, sent_at=at(1))
    for number in (1, 2):
        shop.say("alice", "@agent the news", f"{SHOP}#{number}", place_id=NEW, sent_at=at(2))

    assert [each.id for each in TICKETS.find(shop.state, TicketFilter(thread=f"{SHOP}#2"))] == ["T-3"]
    assert why(shop.state, "acme/shop#2").answer.startswith("T-3")
    assert f"Another repository of that name has {SHOP}#1" in str(why(shop.state, "acme/shop#1"))
    assert f"Another repository of that name has {SHOP}~41#1" in str(why(shop.state, f"{SHOP}#1"))


@pytest.mark.parametrize("old_name", [VAULT, NEXT], ids=["one makes way", "they swap"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("reported", [True, False], ids=["the forge says so", "messages show it"])
def test_each_repository_keeps_its_settings_in_whatever_order_the_renames_are_seen(shop, old_name, order, reported):
    shop.apply(STRICT)
    shop.receive(sighting_of(SHOP, OLD, at(0)), sighting_of(NEXT, NEW, at(0)))
    shop.say("eve", "Hello", f"{SHOP}#1", place_id=OLD, sent_at=at(1))
    renames = [(SHOP, old_name, OLD), (NEXT, SHOP, NEW)]
    for old, new, id in (renames[index] for index in order):
        shop.receive(rename_of(old, new, id) if reported else sighting_of(new, id, at(5)))

    def admitted(place, id, number, seconds):
        asked = [(name, f"{place}#{number + index}") for index, name in enumerate(("alice", "bob", "carol"))]
        keys = [shop.say(name, "@agent do it", thread, place_id=id, sent_at=at(seconds)) for name, thread in asked]
        triggers = [shop.state.triggers[key] for key in keys]
        return [each.sender for each in triggers if shop.state.decisions[each.decision].outcome == "accept"]

    assert admitted(old_name, OLD, 10, 6) == ["bob"]
    assert admitted(SHOP, NEW, 20, 6) == ["carol"]
    # These were delivered late.
    assert admitted(SHOP, OLD, 1, 2) == ["bob"]
    assert kinds(shop.events()).count("place.renamed") == 2
    assert_verifies(shop)


def test_a_new_repository_gets_neither_the_settings_nor_the_redirects_of_the_one_that_had_its_name(shop):
    shop.apply(STRICT)
    shop.receive(sighting_of(NEXT, OLD, at(0)), rename_of(NEXT, SHOP, OLD), rename_of(SHOP, VAULT, OLD))
    shop.say("bob", "@agent do it", f"{SHOP}#1", place_id=NEW, sent_at=at(9))

    assert threads(shop) == [f"{SHOP}#1"]
    assert shop.state.global_state.new_names == {NEXT: VAULT}


def limited(*names):
    limits = "".join(f'places."acme/{name}".spending.cap.tokens_per_month = 1000\n' for name in names)
    return f'sources.chat.allow = ["alice"]\n[sources.gh]\nallow = ["alice"]\n{limits}'


def spend(world, id, tokens):
    world.do(turns.spend, id, world.ticket(id).usage.turns, tokens, 0)


def used(world):
    return {each.limit.split('"')[1].removeprefix("acme/"): each.used for each in limits_now(world)}


def tickets_in(world, place):
    return sorted(each.id for each in TICKETS.find(world.state, TicketFilter(place=place)))


@pytest.mark.parametrize("from_a_chat", [False, True])
def test_tokens_stay_with_the_repository_that_used_them(shop, from_a_chat):
    def ask(id, place_id, second):
        shop.receive(sighting_of(SHOP, place_id, at(second)))
        if from_a_chat:
            shop.say("alice", "@agent do it", f"chat:{second}")
        else:
            shop.say("alice", "@agent do it", f"{SHOP}#1", place_id=place_id, sent_at=at(second))
        shop.start(id)

    shop.apply(limited("shop", "*"))
    shop.setting.workplace = {"chat": SHOP}.get
    ask("T-1", OLD, 1)
    spend(shop, "T-1", 100)
    shop.receive(rename_of(SHOP, VAULT, OLD))
    ask("T-2", NEW, 5)
    spend(shop, "T-2", 20)
    # Until the next `apply`, both are under the old name's table.
    assert used(shop) == {"shop": 120, "*": 120}

    shop.apply(limited("shop", "vault", "*"))
    shop.setting.workplace = {"chat": VAULT}.get
    spend(shop, "T-1", 3)

    assert used(shop) == {"vault": 103, "shop": 20, "*": 123}
    assert [workplace(shop.state, shop.ticket(id).mandate) for id in ("T-1", "T-2")] == [VAULT, SHOP]
    assert SHOP not in places_of(shop.state, shop.ticket("T-1"))
    for place, tokens, id in [("acme/vault", 103, "T-1"), ("acme/shop", 20, "T-2"), (f"{SHOP}~41", 20, "T-2")]:
        assert [row.tokens for row in usage(shop.state, UsageFilter(place=place), {})] == [tokens]
        assert tickets_in(shop, place) == [id]
    assert_verifies(shop)


def test_a_deleted_repository_counts_for_its_owner_but_not_for_its_name(shop):
    shop.apply(limited("shop", "*"))
    shop.say("alice", "@agent do it", f"{SHOP}#1", place_id=OLD, sent_at=at(1))
    shop.start("T-1")
    spend(shop, "T-1", 100)
    shop.receive(sighting_of(SHOP, NEW, at(5)))

    assert used(shop) == {"shop": 0, "*": 100}
    assert [tickets_in(shop, place) for place in ("acme/shop", "acme/shop~7", "acme/*")] == [[], ["T-1"], ["T-1"]]


@pytest.mark.parametrize("new_name", [VAULT, "gh:acme/Shop"])
def test_a_stop_under_the_new_name_moves_a_thread_that_the_source_has_not_moved(shop, new_name):
    shop.say("alice", "@agent do it", f"{SHOP}#1", place_id=OLD, sent_at=at(1))
    shop.say("alice", "stop", f"{new_name}#1", place_id=OLD, sent_at=at(2))

    assert (shop.ticket().thread, shop.ticket().outcome) == (f"{new_name}#1", "stopped")
    assert_verifies(shop)


def test_a_stop_under_the_new_name_covers_a_late_request_under_the_old_one(shop):
    shop.receive(sighting_of(SHOP, OLD, at(0)))
    shop.say("alice", "stop", f"{VAULT}#1", place_id=OLD, sent_at=at(2))
    late = shop.say("alice", "@agent do it", f"{SHOP}#1", place_id=OLD, sent_at=at(1))

    assert (shop.state.triggers[late].thread, threads(shop)) == (f"{VAULT}#1", [])
    assert_verifies(shop)


def test_why_takes_an_address_with_the_new_name(shop):
    page = "https://github.example/acme/{}/issues/1".format
    shop.say("alice", "@agent do it", f"{SHOP}#1", place_id=OLD, sent_at=at(1), url=f"{page('shop')}#issuecomment-5")
    other = shop.say("eve", "Hello", f"{SHOP}#1", place_id=OLD, sent_at=at(2), url=f"{page('shop')}#issuecomment-6")
    shop.say("alice", "Go on", f"{VAULT}#1", place_id=OLD, sent_at=at(3))

    assert resolve(shop.state, page("vault")).trigger == shop.ticket().mandate.trigger
    assert resolve(shop.state, f"{page('vault')}#issuecomment-6").trigger == other
    with pytest.raises(Unknown):
        resolve(shop.state, page("vault").replace("github", "elsewhere"))
