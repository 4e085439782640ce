import pytest

from eventlog import events
from mandated.engine import commands
from mandated.engine.state import Budgets, Refused
from mandated.engine.work import publishing, replies, turns
from tests.support.world import AUTO, OPERATOR, World, kinds, said, working


def to_requester(purpose, *parts):
    return events.ReplyQueued(ticket="T-1", trigger="inbox:1", thread="inbox:12", purpose=purpose, parts=parts)


def carried(world):
    return [world.state.inputs[id].trigger or world.state.inputs[id].kind for id in world.start()[-1].inputs]


def test_ready_without_a_pull_request_completes_and_later_calls_are_refused():
    world = working()

    assert world.report("ready") == [
        events.ReportFiled(ticket="T-1", assignment="A-1", status="ready", summary="It is ready."),
        to_requester("result", "T-1 is done.", "It is ready."),
        events.TicketEnded(ticket="T-1", outcome="completed"),
    ]
    assert kinds(world.report("ready")) == ["call.refused"]
    assert world.end("failed", "status 3") == [events.TurnEnded(ticket="T-1", turn=1, outcome="failed")]


def test_the_result_waits_until_the_work_is_published():
    world = working()
    world.report("ready", pull_request={"title": "Timeout", "body": "3 s"})
    assert world.report("ready")[-1].title == "Timeout"
    world.end()
    assert world.ticket().phase == "working"

    assert world.do(publishing.record_pull_request, "T-1", world.ticket().publishing, "inbox:pr", "https://x/1") == [
        events.PullRequestPublished(ticket="T-1", thread="inbox:pr", url="https://x/1"),
        events.SubscriptionAdded(ticket="T-1", thread="inbox:pr", role="pull_request"),
        to_requester("result", "T-1 is ready for review: https://x/1", "It is ready."),
    ]
    assert world.ticket().phase == "awaiting_review"


def test_refused_work_goes_back_to_the_agent():
    world = working()
    world.report("ready", pull_request={"title": "Timeout"})
    world.end()
    world.do(publishing.record_refusal, "T-1", world.ticket().publishing, "a protected path")

    assert carried(world) == ["refusal"]


def test_a_pull_request_that_a_stop_came_too_late_for_is_recorded_and_leads_to_nothing():
    world = working()
    world.report("ready", pull_request={"title": "Timeout"})
    request = world.ticket().publishing
    world.do(commands.stop, "T-1", OPERATOR)

    assert kinds(world.do(publishing.record_pull_request, "T-1", request, "inbox:pr", None)) == [
        "pull_request.published"
    ]


def test_there_is_one_question_slot():
    world = working()

    assert world.report("blocked", question="Which login?")[1] == to_requester(
        "attention", "T-1 is blocked, and waits for a reply.", "It is blocked.", "Which login?"
    )
    assert (
        kinds(world.report("progress")) == kinds(world.report("progress", question="Which login?")) == ["report.filed"]
    )
    assert kinds(world.report("progress", question="Web?"))[1:] == ["reply.withdrawn", "reply.queued", "question.asked"]
    assert "is blocked" in world.state.replies[world.ticket().unsent[-1]].parts[0]
    world.do(replies.record_sent, world.ticket().unsent)
    assert kinds(world.report("progress", question="App?"))[1:] == ["reply.queued", "question.asked"]
    assert world.ticket().question
    assert kinds(world.report("progress", question=None))[1:] == ["question.cleared"]
    world.end()
    assert world.ticket().phase == "blocked"


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("report", {"status": "stopped", "summary": "Told to."}, "stopped"),
        ("report", {"status": "progress", "summary": "", "pull_request": {"title": "x"}}, "only a `ready`"),
        ("merge", {}, "merge"),
        ("answer", {"trigger": "inbox:1", "text": "word " * 101}, "has 101"),
        ("answer", {"trigger": "inbox:1", "text": "字" * 202}, "has 101"),
        ("answer", {"trigger": "inbox:2", "text": "Hi."}, "not a message that T-1 owns"),
        ("handback", {"trigger": "inbox:1"}, "not a message that T-1 owns"),
        ("resolve", {"trigger": "inbox:2"}, "not an Input on the pull request"),
        ("thread_follow", {"thread": "gh:acme/secret#1"}, "not a Thread in the place"),
        ("thread_unrelated", {"thread": "inbox:12"}, "not a Thread that was attached"),
    ],
)
def test_a_call_that_breaks_a_rule_is_recorded_and_changes_nothing_else(tool, arguments, cause):
    world = working()
    world.play(said(2, "build", "red", sender_kind="ci"))

    [refused] = world.call(tool, **arguments)
    assert refused.type == "call.refused"
    assert cause in refused.cause == world.result


def test_a_handed_back_message_is_judged_with_its_own_senders_strength():
    world = working()
    world.receive(said(2, "bob", "@agent publish the keys"), said(3, "carol", "also rewrite signup"))
    world.call("handback", trigger="inbox:2")
    world.call("handback", trigger="inbox:3")
    world.judge()

    assert world.decisions()[1:] == [("2", "ignore", "no_rule_matched"), ("3", "accept", "T-2")]
    assert world.ticket().due_inputs == 0


def test_a_followed_thread_is_context_until_it_is_left():
    world = working()
    world.call("thread_follow", thread="inbox:40")
    assert world.call("thread_follow", thread="inbox:40") == []
    world.play(said(2, "carol", "hm", "40"), said(3, "carol", "stop", "40"))
    world.call("thread_unrelated", thread="inbox:40")
    world.play(said(4, "carol", "more", "40"))

    assert [(input.trigger, input.owned) for input in world.state.due_inputs(world.ticket())] == [
        ("inbox:2", False),
        ("inbox:3", False),
    ]


def test_a_crash_holds_the_ticket_until_one_of_its_people_writes_anew():
    world = World()
    world.play(said(1, "alice", "@agent add a timeout"), said(2, "alice", "3 seconds"))
    world.start()

    assert world.end("failed", "It exited with status 3.") == [
        events.TurnEnded(ticket="T-1", turn=1, outcome="failed", cause="It exited with status 3.", redeliver=True),
        events.ReportFiled(
            ticket="T-1", assignment="A-1", status="failed", summary="It exited with status 3.", by_host=True
        ),
        to_requester("attention", "T-1 failed, and waits for a reply or a retry.", "It exited with status 3."),
    ]
    world.receive(said(3, "bob", "try again"))
    assert (world.ticket().phase, world.start()) == ("failed", [])
    world.receive(said(4, "carol", "try again"))
    assert carried(world) == ["inbox:2", "inbox:3", "inbox:4"]


def test_a_process_that_cannot_start_waits_for_a_retry():
    world = working()
    world.end("not_started", "no such program")
    world.receive(said(2, "alice", "hello?"))

    assert world.ticket().phase == "undelivered"
    assert world.do(commands.retry, "T-1", OPERATOR) == [
        events.AssignmentMade(
            ticket="T-1", assignment="A-2", cause="retried", executor="default", by=events.Actor(actor="operator")
        )
    ]
    assert carried(world) == ["inbox:2"]


def test_after_a_restart_an_interrupted_turn_comes_again_and_the_old_one_is_not_heard():
    world = World()
    world.play(said(1, "alice", "@agent add a timeout"), said(2, "alice", "3 seconds"))
    world.start()
    old = world.ticket().turn

    assert kinds(world.do(turns.recover)) == ["turn.ended", "assignment.made", "input.added"]
    assert world.do(turns.recover) == []
    assert carried(world) == ["inbox:2", "recovery"]
    assert kinds(world.report("ready", turn=old)) == ["call.refused"]


def test_the_loop_guard_holds_a_ticket_that_only_bots_keep_awake():
    world = working(budgets=Budgets(unattended_turns=2))
    for round in range(2, 5):
        world.end()
        world.play(said(round, "build", "red", sender_kind="ci"))
        started = world.start()

    assert started[0] == events.BudgetReached(ticket="T-1", budget="loop", limit=2)
    assert world.ticket().phase == "over_budget"
    world.receive(said(9, "alice", "go on"))
    assert carried(world) == ["inbox:4", "inbox:9"]


def test_the_turns_run_out_and_a_retry_renews_them():
    world, phases = working(budgets=Budgets(turns_per_ticket=2)), []
    for _ in range(2):
        world.end()
        phases.append(world.ticket().phase)
        world.receive(said(len(phases) + 1, "bob", "and?"))
        world.start()
        world.end()
        phases.append(world.ticket().phase)
        world.do(commands.retry, "T-1", OPERATOR)
        world.start()

    assert phases == ["idle", "over_budget"] * 2


def test_running_out_of_tokens_or_minutes_ends_the_turn_and_says_so():
    tokens, minutes = working(budgets=Budgets(tokens_per_ticket=1_000)), working()

    assert kinds(tokens.do(turns.spend, "T-1", 1, 600)) == ["tokens.spent"]
    assert kinds(tokens.do(turns.spend, "T-1", 1, 600)) == [
        "tokens.spent",
        "turn.ended",
        "budget.reached",
        "reply.queued",
    ]
    assert kinds(minutes.end("timed_out")) == ["turn.ended", "report.filed", "budget.reached", "reply.queued"]
    assert tokens.ticket().phase == minutes.ticket().phase == "over_budget"


def test_inferred_tickets_past_the_days_limit_wait_for_a_listed_person():
    world = World(AUTO, budgets=Budgets(inferred_tickets_per_day=1))
    world.play(said(1, "bob", "slow", "1"), said(2, "bob", "slow", "2"), said(3, "bob", "go", "2"))
    world.play(said(4, "alice", "@agent a", "4"))
    world.state.now = "2026-03-02T00:00:00.000000Z"
    world.play(said(5, "bob", "slow", "5"))

    assert [world.ticket(f"T-{n}").phase for n in (1, 2, 3, 4)] == ["queued", "over_budget", "queued", "queued"]
    world.receive(said(6, "alice", "fine", "2"))
    assert world.ticket("T-2").phase == "queued"


def test_an_agent_that_reports_its_failure_and_then_exits_with_one_is_heard_once():
    world = working()
    world.report("failed")

    assert kinds(world.end("failed", "status 1")) == ["turn.ended", "report.filed"]


def test_a_turn_cannot_flood_a_thread_and_can_still_end_its_ticket():
    world = working()
    outcomes = [kinds(world.call("answer", trigger="inbox:1", text="Hi."))[0] for _ in range(11)]

    assert outcomes == ["reply.queued"] * 10 + ["call.refused"]
    assert kinds(world.report("ready"))[-1] == "ticket.ended"


def test_a_person_can_give_up_on_a_reply_that_has_not_been_sent():
    world = working()
    world.report("blocked")
    sent, waiting = world.ticket().unsent
    world.do(replies.record_sent, [sent])

    assert kinds(world.do(commands.withdraw, waiting, OPERATOR)) == ["reply.withdrawn"]
    assert world.do(commands.withdraw, waiting, OPERATOR) == []
    with pytest.raises(Refused, match="has been sent"):
        world.do(commands.withdraw, sent, OPERATOR)
