"""The model router inside the whole service."""

import threading
import time

import pytest

from eventlog.arrivals import Arrival
from mandated.commands import control
from mandated.commands.requests import Receive
from mandated.engine.state import Person
from mandated.home.folder import Home
from tests.fakes.router_model import TOKENS, Response, every, passing, routes, says
from tests.support.home import INBOX, Mandated, command_executor, eventually, message

KEY = "sk-test-0123456789abcdef"
POLICY = """
mode = "auto"
rules.slow = { text = "Something is slow." }
sources.inbox.allow = ["alice"]
sources.inbox.admission.messages.unlisted_unaddressed = "inferred"
"""
REQUEST = message(1, 12, "alice", "@agent add a timeout")
COMPLAINT = message(2, 13, "bob", "login takes nine seconds")
PASS = every("accept", assessment=passing("slow", "nine seconds"))


@pytest.fixture
def routed(tmp_path, model):
    return Mandated(tmp_path, INBOX + model.table('api_key_env = "KEY"'), POLICY, env={"KEY": KEY})


def outcomes(mandated):
    return [(each["trigger"], each["outcome"], each["reason"]) for each in mandated.rows("decisions")]


def model_calls(mandated):
    return [event["data"] for event in mandated.rows("log") if event["type"] == "model.called"]


def test_a_policy_change_while_the_model_thinks_voids_its_answer(routed, model):
    model.script = [model.held(PASS), every("ignore")]
    with routed.serving():
        routed.ingest(COMPLAINT)
        assert model.thinking.wait(30)

        routed.apply(POLICY.replace("Something is slow.", "The export is slow."))
        eventually(lambda: outcomes(routed))
        model.released.set()
        eventually(lambda: len(model_calls(routed)) == 2)

    assert outcomes(routed) == [("inbox:2", "ignore", "ignored_from_card")]
    assert routed.rows("tickets") == []
    assert [call.get("voided", False) for call in model_calls(routed)] == [False, True]
    assert "The export is slow." in model.requests[1].system


def test_a_late_answer_is_void_even_if_its_candidate_still_waits_and_the_old_policy_is_back(routed, model):
    def hangs(request):
        test_is_over.wait(60)
        return Response(500)

    test_is_over = threading.Event()
    model.script = [model.held(PASS), hangs]
    with routed.serving():
        routed.ingest(COMPLAINT)
        assert model.thinking.wait(30)
        routed.apply(POLICY.replace("auto", "observe"))
        routed.apply(POLICY)

        model.released.set()
        [call] = eventually(lambda: model_calls(routed))

        assert call["voided"]
        assert outcomes(routed) == []
    test_is_over.set()


def test_a_stop_does_not_wait_for_a_hung_model_and_the_late_answer_starts_nothing(routed, model):
    model.script = [every("accept"), model.held(every("accept"))]
    routed.run(REQUEST)
    with routed.serving():
        routed.ingest(message(2, 12, "alice", "use 3 seconds"), message(3, 14, "alice", "@agent add a cache"))
        assert model.thinking.wait(30)

        routed.ingest(message(4, 12, "alice", "stop"), message(5, 14, "alice", "stop"))
        eventually(lambda: len(outcomes(routed)) == 4)
        assert routed.ticket()["outcome"] == "stopped"
        assert len(model_calls(routed)) == 1

        model.released.set()
        eventually(lambda: len(model_calls(routed)) == 2)

    assert outcomes(routed)[1:] == [
        ("inbox:4", "stop", None),
        ("inbox:3", "ignore", "withdrawn"),
        ("inbox:5", "ignore", "nothing_to_stop"),
    ]
    assert len(routed.rows("tickets")) == 1


def test_an_answer_does_not_bring_back_a_text_that_was_redacted_while_the_model_thought(routed, model):
    model.script = [every("ignore"), model.held(every("accept", note="Means 555-0199.")), every("accept")]
    routed.run(message(2, 12, "bob", "call me on 555-0199"))
    with routed.serving():
        routed.ingest(REQUEST)
        assert model.thinking.wait(30)

        routed("redact", "inbox:2", "--yes")
        model.released.set()
        eventually(routed.ticket)

    assert "555-0199" in model.requests[1].cards
    assert "555-0199" not in routed("export", "--texts").out


def test_a_stop_read_in_an_owned_message_whose_sender_has_left_the_list_stops_nothing_and_verifies(routed, model):
    routed.apply(POLICY.replace('["alice"]', '["alice", "carol"]'))
    model.script = [every("accept"), every("stop")]
    routed.run(REQUEST)
    routed.ingest(message(2, 12, "carol", "never mind") | {"public": True})
    routed.apply(POLICY)

    routed.run()

    assert outcomes(routed) == [("inbox:1", "accept", None), ("inbox:2", "ignore", "stop_not_explicit")]
    assert routed.rows("decisions")[1]["strength"] is None
    routed("verify", "--decisions")


def test_an_owned_message_that_was_recalled_is_not_put_to_the_model(routed, model):
    routed.configure(INBOX + model.table("calls_per_day = 5"))
    model.script = [every("accept")]
    routed.run(REQUEST)
    routed.ingest(message(2, 12, "alice", "forget about it"))
    recall = Arrival(key="inbox:3", thread="inbox:12", scope="messages", notice="recalled", target="inbox:2")
    control.send(Home(routed.path), Receive(source="inbox", arrivals=[recall], person=Person("test")))

    routed.run()

    assert len(model.requests) == 1


def test_a_flood_of_inferred_cards_does_not_delay_an_explicit_one(routed, model):
    hang = model.held(every("ignore"))
    model.script = [lambda request: every("accept")(request) if request.triggers == ["inbox:1"] else hang(request)]
    with routed.serving():
        routed.ingest(*(message(number, number, "bob", "so slow") for number in range(100, 400)))
        assert model.thinking.wait(30)

        routed.ingest(REQUEST)

        assert eventually(lambda: outcomes(routed)) == [("inbox:1", "accept", None)]


def test_a_change_of_rules_leaves_the_prompts_prefix_byte_for_byte_the_same(routed, model):
    routed.run(COMPLAINT)
    routed.apply(POLICY + 'rules.docs = { text = "The manual is wrong." }')
    routed.run(message(3, 14, "bob", "the manual is wrong"))

    (prefix, before), (same_prefix, after) = (request.system.split("\n# Policy\n") for request in model.requests)
    assert same_prefix == prefix
    assert ("The manual is wrong." in before, "The manual is wrong." in after) == (False, True)


BAD_ANSWERS = {
    "prose": (says("Sure, I accept!"), "bad_assessment"),
    "cut off": (
        says('{"routes": [{"trigger": "inbox:1", "action": "accept"', finish_reason="length"),
        "bad_assessment",
    ),
    "unknown Trigger": (routes({"trigger": "inbox:404", "action": "accept"}), "bad_assessment"),
    "long note": (routes({"trigger": "inbox:1", "action": "accept", "note": "word " * 31}), "bad_assessment"),
    "refusal": (says(None, refusal="No."), "bad_assessment"),
    "empty": (says(""), "bad_assessment"),
    "429": (Response(429), "model_error"),
    "500": (Response(500), "model_error"),
    "hang": (None, "timeout"),
}


@pytest.mark.parametrize(("answer", "reason"), BAD_ANSWERS.values(), ids=BAD_ANSWERS)
def test_a_message_that_draws_bad_answers_accepts_nothing_and_costs_no_other_thread_its_turn(
    routed, model, answer, reason
):
    def respond(request):
        if "inbox:1" not in request.triggers:
            return every("accept")(request)
        return answer or model.held(every("accept"))(request)

    model.script = [respond]
    if reason == "timeout":
        routed.configure(INBOX + model.table("timeout_seconds = 1"))

    routed.run(REQUEST, message(2, 13, "alice", "@agent fix the typo"))

    assert sorted(outcomes(routed)) == [("inbox:1", "unavailable", reason), ("inbox:2", "accept", None)]
    assert [reply["purpose"] for reply in routed.rows("replies") if reply["thread"] == "inbox:12"] == ["attention"]
    attempts = [
        each for request in model.requests for each in request.lines("candidate") if each["trigger"] == "inbox:1"
    ]
    assert ["last_problem" in each for each in attempts] == [False, True, True]


def test_an_answer_with_characters_that_databases_refuse_jams_nothing(routed, model):
    model.script = [every("accept", note="half an emoji \ud83d and a \0")]

    routed.run(REQUEST)

    assert outcomes(routed) == [("inbox:1", "accept", None)]


@pytest.mark.parametrize(("command", "seconds"), [("serve", 5), ("run", 1)])
def test_no_request_is_made_before_retry_after_has_passed(routed, model, command, seconds):
    def timed(answer):
        return lambda request: times.append(time.monotonic()) or answer

    times = []
    accept = routes({"trigger": "inbox:1", "action": "accept"})
    model.script = [timed(Response(429, headers={"Retry-After": str(seconds)})), timed(accept)]
    if command == "run":
        routed.run(REQUEST)
    else:
        with routed.serving():
            routed.ingest(REQUEST)
            eventually(routed.ticket)

    assert times[1] - times[0] >= seconds


def test_the_days_budget_holds_across_runs_and_keeps_a_share_for_explicit_requests(routed, model):
    routed.configure(INBOX + model.table("calls_per_day = 5"))
    for number in range(10, 15):
        routed.run(message(number, number, "alice", "so slow"))
    for number in range(15, 17):
        routed.run(message(number, number, "alice", "@agent hello"))

    reasons = [reason for _, _, reason in outcomes(routed)]
    assert reasons == [*["ignored_from_card"] * 4, "daily_limit", "no_request", "daily_limit"]
    assert len(model.requests) == 5


def test_why_shows_what_the_model_saw_and_said_and_replay_asks_no_model(routed, model):
    routed("prompt", "set", "team/ticket-scope", "-", stdin="One thing at a time.")
    model.script = [PASS]
    routed.run(COMPLAINT)

    story = routed("why", "D-1").out
    record = str(routed.one("why", "D-1"))
    routed("rebuild")
    routed("verify", "--decisions")
    routed("tickets", "--at", 5)

    [request] = model.requests
    assert all(fact in story for fact in ("scripted", "Judged slow.", "nine seconds", str(TOKENS)))
    assert all(line in record for line in request.cards.splitlines() if line.startswith(("thread ", "candidate ")))
    assert "'team/ticket-scope': '1'" in record


def test_the_key_reaches_no_file_no_output_and_no_executor(routed, model, tmp_path):
    agent = command_executor("import os\nprint(turn, os.environ)", tmp_path)
    routed.configure(INBOX + agent + model.table('api_key_env = "KEY"'))
    model.script = [Response(401, f"Wrong key {KEY}".encode()), says(KEY), every("accept", note=KEY)]

    results = [
        routed.run(REQUEST),
        routed("export", "--texts"),
        routed("why", "T-1"),
        routed("doctor", status=None),
    ]

    assert model.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert KEY not in repr(results)
    files = {path: path.read_bytes() for path in routed.path.rglob("*") if path.is_file()}
    assert "add a timeout" in routed.transcript()
    assert [path for path, content in files.items() if KEY.encode() in content] == []
