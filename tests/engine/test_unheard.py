"""No work stalls in silence, and nothing is said twice."""

import pytest

from mandated.engine import commands
from mandated.engine.intake import evals, receiving
from mandated.engine.work import publishing, turns
from mandated.service.briefing import brief
from tests.support.world import AUTO, OPERATOR, World, kinds, notice, said, working


@pytest.mark.parametrize(
    ("calls", "silent"),
    [
        ([], True),
        ([("report", {"status": "progress", "summary": "Looking."})], True),
        ([("answer", {"trigger": "inbox:1", "text": "word " * 101})], True),
        ([("answer", {"trigger": "inbox:1", "text": "It has one."})], False),
        ([("report", {"status": "progress", "summary": "Looking.", "question": "Which login?"})], False),
    ],
)
def test_a_turn_that_tells_nobody_anything_needs_a_person(calls, silent):
    world = working()
    for tool, arguments in calls:
        world.call(tool, **arguments)
    assert not world.ticket().silent

    world.end()

    assert world.ticket().silent == silent


def test_silence_about_a_follow_up_counts_and_silence_about_ci_does_not():
    world = working()
    world.call("answer", trigger="inbox:1", text="It has one.")
    world.end()
    for arrival, silent in ((said(2, "build", "red", sender_kind="ci"), False), (said(3, "alice", "Where?"), True)):
        world.play(arrival)
        world.start()
        world.end()
        assert (world.ticket().phase, world.ticket().silent) == ("idle", silent)

    world.do(commands.stop, "T-1", OPERATOR)
    assert not world.ticket().silent


def test_after_a_crash_the_agent_is_told_what_it_answered_and_a_repeat_is_not_sent():
    world = working()
    world.call("answer", trigger="inbox:1", text="Yes, 3 seconds.")
    world.do(turns.recover)
    world.start()

    briefing = brief(world.state, world.ticket(), world.ticket().turn, "", (), {})

    assert briefing.answered == [{"trigger": "inbox:1", "text": "Yes, 3 seconds."}]
    assert world.call("answer", trigger="inbox:1", text="yes,  3 seconds.\n") == []
    assert kinds(world.call("answer", trigger="inbox:1", text="It is done now.")) == ["reply.queued"]


def test_texts_that_are_too_long_are_cut_and_the_work_is_published():
    world = working()

    filed, requested = world.call(
        "report", status="ready", summary="s" * 31_000, pull_request={"title": "a\nb" * 150, "body": "b" * 31_000}
    )

    assert (len(filed.summary), len(requested.title), len(requested.body)) == (30_000, 256, 30_000)
    assert requested.title.startswith("a ba b")
    assert requested.body.endswith("b…")


def test_the_requester_is_told_when_the_agent_cannot_start_but_not_the_cause():
    world = working()

    reply = world.end("not_started", "`setup` failed in /srv/secret")[-1]

    assert reply.purpose == "attention"
    assert "secret" not in reply.parts[0]


def test_an_open_question_does_not_hide_that_the_next_turn_runs_or_fails():
    world = working()
    world.report("blocked", question="Which login?")
    world.end()
    phases = [world.ticket().phase]

    for step in (lambda: world.play(said(2, "alice", "The web one.")), world.start, lambda: world.end("failed", "1")):
        step()
        phases.append(world.ticket().phase)

    assert phases == ["awaiting_answer", "queued", "working", "failed"]


def test_history_that_could_not_be_judged_can_be_judged_again_and_starts_nothing():
    world = World(AUTO.replace(', keywords = ["slow"]', ""))
    world.do(receiving.receive_history, [said(1, "eve", "it is slow")])
    world.do(lambda state: evals.judge_history(state, [state.triggers["inbox~backfill:1"]]))
    world.apply(AUTO)

    world.do(commands.reevaluate, "D-1", OPERATOR)
    world.judge()

    assert world.decisions() == [("1", "unavailable", "no_model"), ("1", "ignore", "observed")]


def test_a_merge_ends_the_resolutions_that_still_wait():
    world = working()
    world.report("ready", pull_request={"title": "Timeout"})
    world.do(publishing.record_pull_request, "T-1", world.ticket().publishing, "inbox:T-1/pr", None)
    world.play(said(2, "carol", "rename it", "T-1/pr"))
    world.call("resolve", trigger="inbox:2")

    world.play(notice(3, "merged", "T-1/pr"))

    assert world.state.effects.get("resolve T-1 inbox:2") is None
