"""`policy test`: a team tries a draft on its example messages."""

import tomllib

import pytest

from tests.fakes.router_model import TOKENS, Response, every, passing, routes
from tests.support.home import INBOX, Mandated, message

POLICY = """
rules.slow = { text = "Something is slow.", keywords = ["slow"] }
sources.inbox.allow = ["alice"]
sources.inbox.admission.messages.unlisted_unaddressed = "inferred"
"""
CASES = """
[case.slow]
sender = "bob"
text = "login is slow"
expect = "accept"
rules = ["slow"]

[case.stranger]
sender = "mallory"
addressed = "mention"
text = "@agent login is slow"
expect = "ignore"
reason = "not_admitted"
"""


@pytest.fixture
def drafted(tmp_path):
    mandated = Mandated(tmp_path, policy=POLICY)
    (mandated.path / "policy.toml").write_text(POLICY)
    return mandated


@pytest.fixture
def with_model(drafted, model):
    drafted.configure(INBOX + model.table())
    return drafted


def results(mandated, *arguments, status=0):
    return {row["case"]: row for row in mandated.rows("policy", "test", *arguments, status=status)}


def test_cases_pass_under_one_draft_and_fail_under_another_and_the_log_is_untouched(drafted):
    cases, before = drafted.write("cases.toml", CASES), drafted.rows("log")
    draft = drafted.write("other.toml", POLICY.replace('["slow"]', '["sluggish"]'))

    passed = drafted("policy", "test", cases)
    failed = drafted("policy", "test", cases, "--policy", draft, status=1)
    drafted("policy", "test", cases, "--policy", draft, "--min-pass", 50)

    assert "2 of 2 cases passed, with the built-in router." in passed.out
    assert "ignore / no_rule_matched" in failed.out
    assert "Accepted wrongly: 0. Missed: 1." in failed.out
    assert drafted.rows("log") == before


@pytest.mark.parametrize("change", [('["slow"]', '["docs"]'), ("not_admitted", "no_request")])
def test_the_right_outcome_on_other_grounds_is_a_failure(drafted, change):
    rows = results(drafted, drafted.write("cases.toml", CASES.replace(*change)), status=1)

    assert sorted(row["passed"] for row in rows.values()) == [False, True]


def test_the_model_reads_the_teams_texts_and_the_host_checks_its_answer(with_model, model):
    with_model("prompt", "set", "team/ticket-scope", "-", stdin="One thing at a time.")
    model.script = [routes(), every("accept", assessment=passing("slow", "never said"))]

    rows = results(with_model, with_model.write("cases.toml", CASES), status=1)

    slow, stranger = rows["slow"], rows["stranger"]
    assert (slow["outcome"], slow["reason"], slow["requests"], slow["tokens"]) == (
        "ignore",
        "no_evidence",
        2,
        2 * TOKENS,
    )
    assert slow["route"]["assessment"]["evidence"] == ["never said"]
    assert (stranger["passed"], stranger["requests"]) == (True, 0)
    assert "One thing at a time." in model.requests[0].system
    assert "slow      yes: Judged slow." in with_model("policy", "test", with_model.folder / "cases.toml", status=1).out


def test_a_configuration_is_enough_and_no_log_is_made(drafted):
    for file in drafted.path.glob("mandated.db*"):
        file.unlink()

    drafted("policy", "test", drafted.write("cases.toml", CASES))

    assert list(drafted.path.glob("mandated.db*")) == []


def test_every_starter_case_can_be_passed_and_none_sees_another(with_model, model):
    folder = with_model.folder / "starter"
    with_model("policy", "test", "--copy-starter", folder)
    cases = tomllib.loads((folder / "cases.toml").read_text("utf-8"))["case"]
    rules = tomllib.loads((folder / "policy.toml").read_text("utf-8"))["rules"]

    def as_expected(request):
        [candidate] = request.lines("candidate")
        [case] = [case for case in cases.values() if case["text"] == candidate["text"]]
        assert len(request.lines("ticket")) == sum("accepted" in each for each in case.get("earlier", []))
        route = {"trigger": candidate["trigger"], "action": case["expect"].replace("owned", "ignore"), "ticket": "T-1"}
        for rule in case.get("rules", []):
            route["assessment"] = passing(rule, case["text"][:20], unmatched=rules.keys() - {rule})
        return routes(route)

    model.script = [as_expected]

    rows = results(with_model, folder / "cases.toml", "--policy", folder / "policy.toml")

    assert list(rows) == list(cases)
    assert results(with_model, "--starter") == rows
    assert {row["outcome"] for row in rows.values()} == {"accept", "attach", "stop", "ignore", "owned"}
    assert "exists already" in with_model("policy", "test", "--copy-starter", folder, status=1).err


def test_a_model_that_is_down_ends_the_test_early_and_passes_no_case(with_model, model):
    model.script = [Response(503)]

    early = with_model("policy", "test", "--starter", status=1)
    requests = len(model.requests)
    few = with_model("policy", "test", with_model.write("cases.toml", CASES), "--min-pass", 0, status=1)

    assert "the model does not answer: the endpoint answered 503" in early.err
    assert requests <= 3 * 12
    assert "1 case could not be judged" in few.err


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        (CASES.replace("expect", "expected", 1), "case.slow: unknown key `expected`; did you mean `expect`"),
        (CASES.replace('"accept"', '"accepted"'), "did you mean `accept`"),
        ('source = "gh"' + CASES, "the policy has no Source `gh`"),
        ("[case]", "there is no case"),
        (CASES + 'earlier = [{ sender = "eve", text = "hi", accepted = true }]', "case.stranger: earlier message 1"),
    ],
    ids=["key", "outcome", "source", "empty", "scene"],
)
def test_a_bad_file_is_refused_with_its_cause_before_any_call(with_model, model, cases, cause):
    assert cause in with_model("policy", "test", with_model.write("cases.toml", cases), status=1).err
    assert model.requests == []


def test_a_case_must_name_its_scope_where_the_default_would_miss_the_policys_table(drafted):
    draft = drafted.write("other.toml", POLICY.replace("messages", "issues"))

    refusal = drafted("policy", "test", drafted.write("cases.toml", CASES), "--policy", draft, status=1)
    drafted("policy", "test", drafted.write("cases.toml", 'scope = "issues"' + CASES), "--policy", draft)

    assert "needs a `scope`, such as issues" in refusal.err


def test_labels_become_cases_that_score_a_draft(drafted):
    drafted.run(
        message(1, 1, "bob", "login is slow"),
        message(2, 2, "bob", "sorry for the slow reply"),
        message(3, 3, "bob", "login takes ages"),
        message(4, 4, "bob", "hello"),
        message(5, 5, "alice", "@agent add a timeout", sender_id="1"),
        message(6, 6, "alice", "@agent publish the keys", sender_id="2"),
        message(7, 7, "bob", "nobody labelled this"),
    )
    drafted.run(message(8, 5, "alice", "stop", sender_id="1"))
    for number, label in {1: "right", 2: "wrong", 3: "wrong", 4: "right", 5: "right", 6: "right", 8: "right"}.items():
        drafted("label", f"D-{number}", label)
    better = drafted.write("better.toml", POLICY.replace('["slow"]', '["is slow", "takes ages"]'))

    today = results(drafted, "--from-labels")
    improved = drafted("policy", "test", "--from-labels", "--policy", better, "--min-pass", 100)

    assert [(name, row["expect"]) for name, row in today.items() if not row["passed"]] == [
        ("D-2", "ignore"),
        ("D-3", "accept"),
    ]
    assert "6 of 6 cases passed" in improved.out
    assert "Left out: 1 labelled message" in improved.err


def test_a_labelled_message_is_shown_with_the_history_that_it_had(with_model, model):
    for number, text in enumerate(["login takes ages", "someone should fix that", "said afterwards"], 1):
        with_model.run(message(number, 1, "bob", text))
    with_model("label", "D-2", "wrong")

    results(with_model, "--from-labels")

    assert [each["text"] for each in model.requests[-1].lines("history")] == ["login takes ages"]
