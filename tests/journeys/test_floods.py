"""A flood delays no listed person."""

import pytest

from tests.fakes.router_model import Response, every, passing, routes
from tests.support.home import INBOX, Mandated, command_executor, eventually, message

POLICY = """
mode = "auto"
rules.slow = { text = "Something is slow.", keywords = ["slow"] }
sources.inbox.allow = ["alice"]
sources.inbox.admission.messages.unlisted_unaddressed = "inferred"
"""


def public(*line, **more):
    return message(*line, public=True, **more)


def reasons(mandated, sender):
    return [each["reason"] for each in mandated.rows("decisions", "--sender", sender)]


def test_one_stranger_and_all_strangers_have_a_share_of_the_days_calls(tmp_path, model):
    mandated = Mandated(tmp_path, INBOX + model.table("calls_per_day = 10\ncandidates_per_call = 1"), POLICY)

    mandated.run(*(public(f"m{n}", f"m{n}", "mallory", "spam") for n in range(22)))
    assert len(model.requests) == 1
    assert reasons(mandated, "mallory").count("daily_limit") == 21

    mandated.run(*(public(f"s{n}", f"s{n}", f"sock{n}", "spam") for n in range(22)))
    assert len(model.requests) == 5

    mandated.run(public(1, 1, "alice", "the cart is slow"))
    assert reasons(mandated, "alice") == ["ignored_from_card"]
    mandated("verify", "--decisions")


def test_a_stranger_past_the_share_does_not_take_a_listed_persons_message_along(tmp_path, model):
    mandated = Mandated(tmp_path, INBOX + model.table("calls_per_day = 10"), POLICY)
    mandated.run(public(1, 1, "mallory", "spam"))

    mandated.run(public(2, 1, "mallory", "spam"), public(3, 1, "alice", "it is slow"), public(4, 1, "mallory", "spam"))

    assert reasons(mandated, "mallory") == ["ignored_from_card", "daily_limit", "daily_limit"]
    assert reasons(mandated, "alice") == ["ignored_from_card"]


def test_listed_people_go_first_and_share_no_call_with_strangers_in_public(tmp_path, model):
    mandated = Mandated(tmp_path, INBOX + model.table("candidates_per_call = 2"), POLICY)

    mandated.run(*(public(n, n, f"sock{n}", "spam") for n in range(40)), public("a", "a", "alice", "it is slow"))

    assert ["inbox:a"] in [request.triggers for request in model.requests[:4]]


def accept_only(key):
    return lambda request: routes(
        *({"trigger": each, "action": "accept" if each == key else "ignore"} for each in request.triggers)
    )


@pytest.mark.parametrize(("spam", "calls_before"), [(300, 0), (21, 0), (20, 1)])
def test_a_request_goes_ahead_of_more_strangers_than_one_call_holds(tmp_path, model, spam, calls_before):
    model.script = [accept_only("inbox:a")]
    mandated = Mandated(tmp_path, INBOX + model.table(), POLICY)

    mandated.run(*(public(n, 1, "mallory", "spam") for n in range(spam)), public("a", 1, "alice", "@agent fix it"))

    assert model.requests[calls_before].triggers == ["inbox:a"]
    assert mandated.ticket()["mandate"]["trigger"] == "inbox:a"
    assert len(mandated.rows("decisions")) == spam + 1
    mandated("verify", "--decisions")


def test_it_also_goes_ahead_when_the_model_is_already_at_work_on_them(tmp_path, model):
    model.script = [model.held(every("ignore")), accept_only("inbox:a")]
    mandated = Mandated(tmp_path, INBOX + model.table(), POLICY)
    mandated.ingest(*(public(n, 1, "mallory", "spam") for n in range(100)))

    with mandated.serving():
        assert model.thinking.wait(30)
        mandated.ingest(public("a", 1, "alice", "@agent fix it"))
        model.released.set()
        eventually(mandated.ticket)

    assert model.requests[1].triggers == ["inbox:a"]


def test_past_the_daily_limit_strangers_messages_are_stored_without_text(tmp_path):
    mandated = Mandated(tmp_path, INBOX + "[budgets]\nstranger_megabytes_per_day = 0.2", POLICY)
    long = "slow " * 1_200

    def stored(sender):
        return [bool(each["text"]) for each in mandated.rows("triggers", "--sender", sender)]

    mandated.run(*(public(n, n, "mallory", "@agent " + long) for n in range(4)), public("b", "b", "bob", "hm"))
    assert (stored("mallory"), stored("bob")) == ([True, True, False, False], [True])
    assert [each["kind"] for each in mandated.one("status", status=1)["conditions"]] == ["texts_dropped"]

    mandated.run(*(public(f"s{n}", f"s{n}", f"sock{n}", "@agent " + long) for n in range(35)))
    mandated.run(public("e", "e", "eve", "so slow"), public("a", "a", "alice", "@agent " + long))
    assert (stored("eve"), reasons(mandated, "eve"), stored("alice")) == ([False], ["text_dropped"], [True])
    assert "limit on strangers' text" in mandated.one("why", "inbox:e")["answer"]
    mandated("verify", "--decisions")


def test_strangers_tickets_use_up_neither_the_days_allowance_nor_the_queue(tmp_path):
    agent = f"open({str(tmp_path / 'order')!r}, 'a').write(turn['ticket'] + ' ')\n"
    agent += "call(tool='report', status='ready', summary='Done.')"
    config = INBOX + command_executor(agent, tmp_path, "slots = 1") + "[budgets]\ninferred_tickets_per_day = 2"
    mandated = Mandated(tmp_path, config, POLICY)

    mandated.run(*(public(n, n, "mallory", "so slow") for n in range(3)), public("a", "a", "alice", "so slow"))

    assert (tmp_path / "order").read_text().split() == ["T-4", "T-1", "T-2"]
    assert mandated.phase("T-3") == "over_budget"


def test_strangers_tickets_leave_a_slot_free(tmp_path):
    agent = "import time\ntime.sleep(0 if turn['mandate']['sender'] == 'alice' else 100)\n"
    agent += "call(tool='report', status='ready', summary='Done.')"
    mandated = Mandated(tmp_path, INBOX + command_executor(agent, tmp_path, "slots = 2"), POLICY)
    mandated.ingest(*(public(n, n, "mallory", "so slow") for n in range(2)))

    with mandated.serving():
        eventually(lambda: mandated.phase("T-1") == "working")
        mandated.ingest(public("a", "a", "alice", "@agent fix it"))
        eventually(lambda: mandated.phase("T-3") == "ended")
        assert mandated.phase("T-2") == "queued"


def test_reevaluating_what_a_flood_or_an_outage_left_says_what_it_skips(tmp_path, model):
    model.script = [routes()]
    mandated = Mandated(tmp_path, INBOX + model.table(), POLICY)
    mandated.run(message(1, 1, "alice", "@agent add a timeout"), message(2, 2, "bob", "it is slow"))
    model.script = [every("accept", assessment=passing("slow", "slow"))]
    mandated.run(message(3, 1, "alice", "@agent add a timeout, please"))

    result = mandated("reevaluate", "--unavailable")
    mandated.run()

    assert "is skipped: its Thread has had a Ticket since (T-1)" in result.err
    assert [ticket["mandate"]["trigger"] for ticket in mandated.rows("tickets")] == ["inbox:3", "inbox:2"]


def test_history_that_an_outage_left_unavailable_is_judged_again(tmp_path, model):
    model.script = [routes()]
    mandated = Mandated(tmp_path, INBOX + model.table(), POLICY)
    mandated("backfill", mandated.lines(message(1, 1, "bob", "it is slow")))
    model.script = [every("accept", assessment=passing("slow", "slow"))]

    mandated("reevaluate", "D-1")
    mandated.run()

    assert reasons(mandated, "bob") == ["bad_assessment", "observed"]
    mandated("verify", "--decisions")


def test_status_lists_a_silent_turn_and_a_message_that_could_not_be_checked_for_a_stop(tmp_path, model):
    model.script = [every("accept"), Response(500)]
    mandated = Mandated(tmp_path, INBOX + model.table() + command_executor("", tmp_path), POLICY)
    mandated.run(message(1, 1, "alice", "@agent add a timeout<!-- hidden -->"))

    mandated.run(message(2, 1, "alice", "never mind"))

    found = {each["kind"]: each for each in mandated.one("status", status=1)["conditions"]}
    assert (found["unscreened"]["detail"], found["silent"]["subject"], len(model.requests)) == ("never mind", "T-1", 4)
    assert "cannot see is removed from inbox:1" in mandated.one("why", "T-1")["answer"]
