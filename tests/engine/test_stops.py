import pytest

from eventlog import events
from mandated.engine import commands
from mandated.engine.intake.stop_message import StopMessage, read_stop
from mandated.engine.state import Person, Refused
from tests.support.world import AUTO, OPERATOR, World, kinds, said, working


@pytest.mark.parametrize(
    "text",
    [
        "stop",
        "STOP!",
        "  cancel.  ",
        "@agent stop",
        "@agent, @carol: please stop it now please",
        "Please, stop",
        "Stop, that is the wrong file",
        "stop,wrong file",
        "stop\r\nthat is the wrong file",
        "stop @agent",
        "stop @not-1",
        "Stop - wrong file",
        "Stop, T-2 has done this already",
        "stop... it is wrong",
        "@agent[bot] cancel: wrong branch",
        "@agent stop working on this",
        "STOP RIGHT NOW",
        "please stop work on it immediately!",
        "cancel everything",
        "stop that please",
        "please @agent stop",
        "**stop**",
        "@agent _Stop_ now",
        "***@agent stop.*** Wrong file",
        "**Stop:** wrong file",
        "<b>STOP</b>",
        "## STOP",
        '"stop"',
        "@agent `stop`",
        "> Accepted as T-1.\n\nstop",
        "> one\r\n> > two\r\n@agent stop",
        "On Monday, agent wrote:\n> Accepted.\n\nStop",
        pytest.param("> " + "long " * 5_000 + "\n\nstop", id="long quotation"),
        "<!-- template -->\n\u200bstop",
        "**停止**",
        "@agent stop 🛑",
        "✋ stop :stop_sign:",
        "@agent stop (wrong file)",
        "/stop",
        "Hey @agent stop pls",
        "@agent stop working on this issue",
        "停",
        "@agent停止",
        "@机器人 停止。改错了",
        "请停止",
        "停，先别改",
    ],
)
def test_a_stop_message(text):
    assert read_stop(text) == StopMessage()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Stop the leak",
        "stop.sh fails",
        "stop it from leaking",
        "stop-words are indexed",
        "stop_words",
        "stopit",
        "cancelled builds pile up",
        "don't stop",
        "停止服务的脚本坏了",
        "停车场页面很慢",
        "@stop",
        "> stop",
        "> stop\n\nWhy did you say that?",
        "<!-- stop -->",
        "~~stop~~ go on",
        "`stop`, `start` and `restart` are broken",
        "stop working on weekends",
        "stop this from crashing",
        "stop workers at exit",
        "stop() hangs",
        "Stop (the button) is broken",
        "/stop/all returns 500",
        "stop this issue from coming back",
        "* stop\n* start",
        "stop T-1x",
        "stop -f hangs",
        "stop/start is broken",
    ],
)
def test_no_stop_message(text):
    assert read_stop(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "stop T-12",
        "@agent cancel t-12 now.",
        "stop it T-12 please",
        "停止T-12",
        "stop, T-12",
        "stop work on T-12",
        "**stop T-12**",
        "停，T-12",
    ],
)
def test_a_stop_can_name_its_ticket(text):
    assert read_stop(text) == StopMessage(("T-12",))


@pytest.mark.parametrize("text", ["stop T-1 T-2", "stop T-1, T-2", "cancel T-1 and t-2, they are wrong"])
def test_a_stop_can_name_several(text):
    assert read_stop(text) == StopMessage(("T-1", "T-2"))


def test_a_stop_command_ends_the_turn_and_withdraws_everything_and_a_repeat_adds_nothing():
    world = working()
    [acknowledgement] = world.ticket().unsent
    world.report("ready", pull_request={"title": "Timeout"})

    assert world.do(commands.stop, "t-1", Person("mei", "wrong repository")) == [
        events.TurnEnded(ticket="T-1", turn=1, outcome="cancelled"),
        events.PublishingWithdrawn(ticket="T-1"),
        events.ReplyWithdrawn(ticket="T-1", reply=acknowledgement),
        events.TicketEnded(ticket="T-1", outcome="stopped", by=events.Actor(actor="mei", reason="wrong repository")),
        events.MandateWithdrawn(ticket="T-1"),
        events.ReplyQueued(
            ticket="T-1",
            trigger="inbox:1",
            thread="inbox:12",
            purpose="acknowledgement",
            parts=("Stopped T-1. Work that was not published yet is withdrawn.",),
        ),
    ]
    assert world.do(commands.stop, "T-1", OPERATOR) == []
    with pytest.raises(Refused, match="already ended as stopped"):
        world.do(commands.retry, "T-1", OPERATOR)


def test_a_stop_that_has_arrived_goes_before_a_turn_and_before_a_call():
    queued, running = World(), working()
    queued.play(said(1, "alice", "@agent add a timeout"))
    for world in (queued, running):
        world.receive(said(2, "carol", "stop"))

    assert "turn.started" not in kinds(queued.start())
    assert kinds(running.report("ready"))[-1] == "call.refused"
    assert queued.ticket().outcome == running.ticket().outcome == "stopped"


def test_a_stop_withdraws_admitted_requests_before_it_and_frees_those_after_it():
    world = World()
    world.play(
        said(1, "alice", "@agent a"), said(2, "bob", "hm"), said(3, "alice", "stop"), said(4, "alice", "@agent b")
    )
    world.play(said(5, "alice", "c"), said(6, "alice", "stop"), said(7, "alice", "@agent d"))

    assert world.decisions() == [
        ("1", "ignore", "withdrawn"),
        ("3", "ignore", "nothing_to_stop"),
        ("2", "ignore", "not_admitted"),
        ("4", "accept", "T-1"),
        ("6", "stop", "T-1"),
        ("7", "accept", "T-2"),
    ]
    assert world.trigger(5).owners == ("T-1",)


def test_only_an_explicit_stop_on_an_own_thread_stops():
    world = working(AUTO)
    world.play(said(2, "bob", "stop"), said(3, "alice", "stop T-1", "99"), said(4, "alice", "stop T-2"))

    assert [reason for *_, reason in world.decisions()[1:]] == [
        "stop_not_explicit",
        "nothing_to_stop",
        "nothing_to_stop",
    ]
    assert world.ticket().live


def test_an_opening_post_is_never_a_stop():
    world = World()
    world.play(said(1, "alice", "@agent Cancel: the button hangs", opening=True))

    assert world.decisions() == [("1", "accept", "T-1")]


def test_a_pause_holds_evals_and_turns_but_honours_stops():
    world = World()
    world.play(said(1, "alice", "@agent a"), said(2, "alice", "@agent b", "13"))
    world.do(commands.pause, OPERATOR)
    world.play(said(3, "alice", "@agent c", "14"), said(4, "alice", "stop"))

    assert world.decisions()[2:] == [("4", "stop", "T-1")]
    assert world.start("T-2") == world.do(commands.pause, OPERATOR) == []
    world.do(commands.resume, OPERATOR)
    world.judge()
    assert world.decisions()[3:] == [("3", "accept", "T-3")]
