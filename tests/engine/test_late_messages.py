"""After a stop, nothing that was written before it starts work, in whatever order things arrive."""

from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest

from mandated.assessment.routes import Route, Routing
from mandated.engine import commands
from mandated.engine.intake import model_routes
from mandated.engine.intake.cards import card_for
from mandated.engine.state import Refused
from mandated.engine.work import publishing
from tests.support.world import OPERATOR, World, kinds, said, working


def written(minute, sender, text, thread="12", **more):
    return said(minute, sender, text, thread, sent_at=datetime(2026, 3, 1, 11, minute, tzinfo=UTC), **more)


def model_says(world, *routes, thread="inbox:12", **failure):
    card, routing = (
        card_for(world.state, thread, 20),
        Routing(model="m", prompts={}, shown={}, routes=routes, **failure),
    )
    return world.act(model_routes.apply_routing, [card], routing, world.state.global_state.policy_position)


def live(world):
    return [ticket.id for ticket in world.state.live_tickets()]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_stop_ends_all_that_was_written_before_it(order, together):
    messages = [
        written(1, "alice", "@agent add a timeout"),
        written(2, "carol", "@agent and a retry"),
        written(3, "alice", "stop", only_if_watched=True),
    ]
    world = World()
    for each in order:
        (world.receive if together else world.play)(messages[each])
    world.judge()

    assert live(world) == []
    assert not any(world.trigger(n).waiting for n in (1, 2, 3))
    world.play(written(4, "alice", "@agent add a cache"))
    assert len(live(world)) == 1
    assert world.rebuild_differences() == []


def test_the_late_request_is_withdrawn_and_cannot_be_reevaluated():
    world = World()
    world.play(written(2, "alice", "@agent stop"))
    world.play(written(1, "alice", "@agent add a timeout"))

    assert world.decisions()[-1] == ("1", "ignore", "withdrawn")
    with pytest.raises(Refused, match="a stop followed it"):
        world.do(commands.reevaluate, "D-2", OPERATOR)


@pytest.mark.parametrize("stop", [written(2, "bob", "@agent stop"), written(2, "alice", "stop T-9")])
def test_a_stop_that_has_no_effect_withdraws_nothing(stop):
    world = World()
    world.play(stop, written(1, "alice", "@agent add a timeout"))

    assert live(world) == ["T-1"]


def test_a_late_message_neither_resumes_a_ticket_nor_joins_a_newer_one():
    world = working()
    world.report("ready")
    world.play(written(5, "alice", "stop"), written(3, "alice", "one more thing"))
    assert live(world) == []

    world.play(written(6, "alice", "something else"))
    assert "input.added" not in kinds(world.play(written(4, "alice", "and another")))
    assert world.decisions()[-1] == ("4", "ignore", "withdrawn")


def test_a_stop_by_name_covers_late_messages_on_the_tickets_other_threads():
    world = working()
    world.report("ready", pull_request={"title": "Timeout"})
    world.do(publishing.record_pull_request, "T-1", world.ticket().publishing, "inbox:T-1/pr", None)

    world.play(written(5, "alice", "stop T-1"))
    world.play(written(4, "carol", "@agent rename it", "T-1/pr"))

    assert world.decisions()[-1] == ("4", "ignore", "withdrawn")


def test_a_stop_that_only_a_model_can_read_covers_a_late_request():
    world = World(has_model=True)
    world.play(written(2, "alice", "@agent never mind"))
    model_says(world, Route("inbox:2", "stop"))

    world.play(written(1, "alice", "@agent add a timeout"))

    assert world.decisions()[-1] == ("1", "ignore", "withdrawn")


@pytest.mark.parametrize(("host_ahead", "outcome"), [(0, "ignore"), (-10, "ignore"), (10, "accept")])
def test_a_stop_by_command_covers_late_messages_unless_the_clocks_disagree(host_ahead, outcome):
    def wait_until(minute):
        world.state.now = f"2026-03-01T11:{minute + host_ahead}:00.500000Z"

    world = World()
    wait_until(20)
    world.play(written(20, "alice", "@agent add a timeout"))
    wait_until(30)
    world.do(commands.stop, "T-1", OPERATOR)

    last = world.play(written(29, "alice", "@agent also drop the tables"))[-1]

    assert world.decisions()[-1][:2] == ("29", outcome)
    assert last.purpose == ("attention" if outcome == "ignore" else "acknowledgement")
    world.play(written(31, "alice", "@agent add a cache"))
    assert len(live(world)) == 1


def test_a_request_from_before_the_stop_does_not_go_ahead_of_strangers_and_leave_no_card():
    world = World('sources.inbox = { allow = ["alice"], admission.messages.unlisted_addressed = "explicit" }')
    world.play(written(5, "alice", "stop"))
    world.setting.has_model, world.setting.candidates_per_call = True, 2
    world.receive(*(written(minute, "mallory", "@agent look") for minute in (6, 7, 8)))
    world.receive(written(4, "alice", "@agent add a timeout"))

    card = card_for(world.state, "inbox:12", 2)

    assert [each.message.trigger for each in card.candidates] == ["inbox:6", "inbox:7"]


def test_a_message_that_a_stop_puts_back_is_decided_before_the_rest_of_the_card():
    world = World('sources.inbox = { allow = ["alice"], admission.messages.unlisted_addressed = "explicit" }')
    world.play(written(1, "alice", "@agent add a timeout", public=True))
    for minute, text, is_screened in ((2, "never mind", True), (3, "@agent add a retry instead", False)):
        world.setting.has_model = is_screened
        world.receive(written(minute, "alice", text, public=True))
    world.setting.has_model = True
    world.receive(written(4, "dave", "@agent add a cache", public=True))

    model_says(world, Route("inbox:2", "stop"), Route("inbox:4", "accept"))

    assert world.decisions()[-1][:2] == ("2", "stop")
    assert [each.message.trigger for each in card_for(world.state, "inbox:12", 20).candidates] == ["inbox:3", "inbox:4"]


def screening():
    """T-1 has asked to publish, and owns a message that only a model can read as a stop."""
    world = working()
    world.setting.has_model = True
    world.play(written(5, "alice", "never mind, drop it"))
    world.report("ready", pull_request={"title": "Timeout"})
    world.end()
    return world


def test_work_is_not_published_while_a_message_may_still_be_a_stop():
    world = screening()

    assert not publishing.still_wanted(world.state, "T-1", world.ticket().publishing)
    assert world.state.effects.get("publish T-1") is None

    model_says(world, Route("inbox:5", "ignore"))
    assert world.state.effects["publish T-1"].revision == world.ticket().publishing
    assert world.rebuild_differences() == []


def test_a_failed_check_for_a_stop_is_tried_again():
    world = screening()
    world.play(written(4, "alice", "@agent and a retry"))

    for _ in range(2):
        assert "eval.failed" in kinds(model_says(world, failure="model_error", problem="It answered 500."))
    model_says(world, Route("inbox:5", "stop"))
    world.judge()

    assert world.decisions()[1:] == [("5", "stop", "T-1"), ("4", "ignore", "withdrawn")]


def test_after_the_third_failure_the_ticket_needs_a_person():
    world = screening()
    for _ in range(3):
        model_says(world, failure="timeout", problem="It gave no answer in time.")

    assert (world.ticket().unscreened, world.ticket().needs_attention) == ("inbox:5", True)
    world.do(commands.retry, "T-1", OPERATOR)
    assert not world.ticket().needs_attention


def asked_twice():
    """The first request could not be judged, and the second became T-1."""
    world = World(has_model=True)
    world.play(said(1, "alice", "@agent add a timeout"))
    for _ in range(3):
        model_says(world, failure="timeout", problem="It gave no answer in time.")
    world.play(said(2, "alice", "@agent add a timeout, please"))
    model_says(world, Route("inbox:2", "accept"))
    return world


def test_reevaluating_does_not_bring_back_work_that_an_operator_stopped():
    world = asked_twice()
    world.do(commands.stop, "T-1", OPERATOR)

    with pytest.raises(Refused, match="a stop followed it"):
        world.do(commands.reevaluate, "D-1", OPERATOR)


def test_reevaluating_many_skips_a_thread_that_has_had_a_ticket_since():
    world = asked_twice()

    with pytest.raises(Refused, match=r"has had a Ticket since \(T-1\)"):
        world.do(lambda state: commands.reevaluate(state, "D-1", OPERATOR, one_of_many=True))
    assert kinds(world.do(commands.reevaluate, "D-1", OPERATOR)) == ["trigger.requeued"]


def test_a_later_stop_that_does_nothing_does_not_let_a_late_message_into_a_newer_ticket():
    world = World()
    world.play(written(2, "alice", "stop"))
    world.play(written(3, "alice", "@agent add a cache"))
    world.play(written(4, "alice", "stop T-9"))

    assert "input.added" not in kinds(world.play(written(1, "alice", "@agent delete the tests")))
    assert world.decisions()[-1] == ("1", "ignore", "withdrawn")


def test_a_late_message_does_not_reach_an_older_ticket_that_was_attached_after_the_stop():
    world = working()
    world.play(written(2, "alice", "stop", "13"))
    world.setting.has_model = True
    world.play(written(3, "alice", "@agent this is T-1 too", "13"))
    model_says(world, Route("inbox:3", "attach", "T-1"), thread="inbox:13")

    assert "input.added" not in kinds(world.play(written(0, "alice", "@agent delete the tests", "13")))
    assert world.rebuild_differences() == []


@pytest.mark.parametrize("order", [1, -1])
def test_a_stop_by_name_covers_the_message_that_would_have_resumed_the_ticket(order):
    world = working()
    world.report("ready")
    for message in [written(3, "alice", "one more thing"), written(5, "alice", "stop T-1")][::order]:
        world.play(message)

    assert live(world) == []


def at_once(id, text, sequence=None, **more):
    """All of these have the same time, as a forge's messages within one second do."""
    return said(id, "alice", text, "12", sent_at=datetime(2026, 3, 1, 11, tzinfo=UTC), sequence=sequence, **more)


def replies(events):
    return [event.purpose for event in events if event.type == "reply.queued"]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("stops", "request_id", "outcome", "told"),
    [
        ([5], 4, "ignore", []),
        ([5], 6, "accept", ["acknowledgement"]),
        ([5], None, "ignore", ["attention"]),
        ([None], 6, "ignore", ["attention"]),
        ([None], None, "ignore", ["attention"]),
        ([7, 5], 6, "ignore", []),
        ([5, 7], 8, "accept", ["acknowledgement"]),
        ([5, None], 6, "ignore", ["attention"]),
        ([None, 5], 6, "ignore", ["attention"]),
    ],
)
def test_a_request_with_the_time_of_a_stop_works_only_if_it_is_known_to_be_later(
    stops, request_id, outcome, told, together
):
    world = World()
    for number, sequence in enumerate(stops):
        (world.receive if together else world.play)(at_once(number, "stop", sequence))

    events = world.play(at_once(9, "@agent add a timeout", request_id))

    assert (world.decisions()[-1][:2], replies(events)) == (("9", outcome), told)
    assert world.rebuild_differences() == []


@pytest.mark.parametrize(("sequence", "resumed", "told"), [(4, [], []), (None, [], ["attention"]), (6, ["T-1"], [])])
def test_the_same_holds_for_resuming(sequence, resumed, told):
    world = working()
    world.report("ready")
    world.receive(at_once(2, "stop", 5))

    events = world.play(at_once(3, "one more thing", sequence))

    assert (live(world), replies(events)) == (resumed, told)


def test_a_ticket_from_the_second_of_a_stop_gets_only_what_came_after_the_stop():
    world = World()
    world.play(at_once(1, "stop", 5))
    world.play(at_once(2, "@agent add a cache", 6))

    given = ["input.added" in kinds(world.play(at_once(f"m{each}", "and more", each))) for each in (4, None, 7)]

    assert given == [False, False, True]
    with pytest.raises(Refused, match="a stop followed it"):
        world.do(commands.reevaluate, "D-4", OPERATOR)


def test_a_message_that_a_model_took_for_a_stop_does_not_cover_itself():
    world = World(has_model=True)
    world.play(at_once(1, "@agent never mind the typo, add a timeout"))
    model_says(world, Route("inbox:1", "stop"))

    assert kinds(world.do(commands.reevaluate, "D-1", OPERATOR)) == ["trigger.requeued"]


@pytest.mark.parametrize(("milliseconds", "outcome"), [(0, "ignore"), (499, "ignore"), (501, "accept")])
def test_a_stop_by_command_covers_its_own_second(milliseconds, outcome):
    world, second = World(), datetime(2026, 3, 1, 11, 30, tzinfo=UTC)
    world.state.now = "2026-03-01T11:20:00.000000Z"
    world.play(written(20, "alice", "@agent add a timeout"))
    world.state.now = "2026-03-01T11:30:00.500000Z"
    world.do(commands.stop, "T-1", OPERATOR)

    events = world.play(said(2, "alice", "@agent go on", sent_at=second + timedelta(milliseconds=milliseconds)))

    assert world.decisions()[-1][:2] == ("2", outcome)
    assert replies(events) == ["attention" if outcome == "ignore" else "acknowledgement"]
