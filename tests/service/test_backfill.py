import json
import subprocess

import pytest

from tests.audit.traffic import SLOW, by_reading, policy, with_model
from tests.fakes.feishu.chats import now
from tests.fakes.feishu.server import ENVIRON, FakeFeishu
from tests.fakes.github.server import TOKEN, FakeGitHub
from tests.fakes.router_model import Response, RouterModel
from tests.support.home import INBOX, Mandated, command_executor, eventually, message

HISTORY = [
    message(1, 1, "alice", "@agent fix the login"),
    message(2, 1, "bob", "it is slow"),
    message(3, 1, "alice", "stop"),
    message(4, 2, "bob", "hello"),
    {"id": 5, "thread": 1, "closed": "closed"},
]
DOWN = Response(503, headers={"Retry-After": "0"})


def backfill(mandated, *lines, **options):
    return mandated("backfill", mandated.lines(*lines), "--json", **options)


def reasons(mandated, *filters):
    return [row["reason"] for row in mandated.rows("decisions", *filters)]


def complaints(count):
    return [message(n, n, "bob", "slow") for n in range(count)]


@pytest.mark.parametrize("mode", ["off", "auto"])
def test_history_is_judged_as_in_observe_mode_and_only_once(tmp_path, mode):
    mandated = Mandated(tmp_path, policy=policy(mode))

    first, again = (json.loads(backfill(mandated, *HISTORY).out) for _ in range(2))

    assert first == {"stored": 4, "duplicates": 0, "dropped": 1, "rejected": 0, "decisions": 4, "waiting": 0}
    assert (again["duplicates"], again["decisions"]) == (4, 0)
    assert reasons(mandated, "--backfilled") == ["observed", "observed", "nothing_to_stop", "no_rule_matched"]
    assert mandated.rows("tickets") == mandated.rows("replies") == []


def test_a_backfilled_message_still_counts_when_it_arrives_live(tmp_path):
    mandated = Mandated(tmp_path, policy=policy())
    backfill(mandated, *HISTORY)
    mandated.run(HISTORY[0])

    assert mandated.phase() == "queued"


@pytest.mark.parametrize("judge", ["keywords", "model"])
def test_without_a_service_nothing_live_moves(tmp_path, judge):
    with RouterModel(by_reading("slow")) as model:
        config = with_model(model) if judge == "model" else INBOX
        mandated = Mandated(tmp_path, config, policy("auto"))
        mandated.run(message("a", 1, "alice", "@agent go"), message("b", 7, "alice", "@agent go"))
        mandated.configure(config + command_executor('call(tool="report", status="ready", summary="Done.")', tmp_path))
        mandated.ingest(message("c", 7, "alice", "stop"), message("d", 8, "alice", "@agent more"))
        before = mandated.ticket("T-1"), mandated.ticket("T-2"), mandated.rows("replies")

        backfill(mandated, *HISTORY)

    assert (mandated.ticket("T-1"), mandated.ticket("T-2"), mandated.rows("replies")) == before
    assert [row["key"] for row in mandated.rows("triggers", "--waiting")] == ["inbox:c", "inbox:d"]
    assert reasons(mandated, "--backfilled").count("observed") == 2


def test_a_live_request_is_accepted_while_the_model_is_busy_with_history(tmp_path):
    with RouterModel() as model:
        model.script = [model.held(by_reading("slow")), by_reading("slow")]
        mandated = Mandated(tmp_path, with_model(model), policy())
        with mandated.serving():
            path = mandated.write("history.json", json.dumps(complaints(100)))
            with mandated.spawn("backfill", path, "--json", stdout=subprocess.PIPE) as backfilling:
                try:
                    assert model.thinking.wait(60)
                    mandated.ingest(message("live", "live", "alice", "@agent go"))
                    eventually(mandated.ticket)
                    assert reasons(mandated, "--backfilled") == []
                finally:
                    model.released.set()
                assert json.loads(backfilling.stdout.read())["decisions"] == 100

    assert reasons(mandated, "--backfilled") == ["observed"] * 100


def test_history_leaves_half_of_the_days_model_calls_and_waits_for_more(tmp_path):
    with RouterModel(by_reading("slow")) as model:
        mandated = Mandated(tmp_path, with_model(model, "calls_per_day = 4\ncandidates_per_call = 2"), policy())

        held = backfill(mandated, *complaints(9), status=1)
        mandated.run(message("live", "live", "bob", "slow"))

        assert "5 Triggers could not be judged yet" in held.err
        assert (reasons(mandated, "--live"), len(mandated.rows("triggers", "--waiting"))) == (["observed"], 5)
        mandated.configure(with_model(model))
        backfill(mandated, *complaints(9))

    assert reasons(mandated, "--backfilled") == ["observed"] * 9


def test_one_failure_of_the_model_is_ridden_out_and_an_outage_spoils_no_history(tmp_path):
    with RouterModel(DOWN, by_reading("slow"), DOWN, DOWN, by_reading("slow")) as model:
        mandated = Mandated(tmp_path, with_model(model, "candidates_per_call = 1"), policy())

        assert "the model keeps failing" in backfill(mandated, *complaints(6), status=1).err
        assert reasons(mandated) == ["observed"]
        backfill(mandated, *complaints(6))

    assert reasons(mandated) == ["observed"] * 6


def test_a_pause_holds_history_too(tmp_path):
    mandated = Mandated(tmp_path, policy=policy())
    mandated("pause")

    assert "paused" in backfill(mandated, *HISTORY, status=1).err
    mandated("resume")
    assert json.loads(backfill(mandated, *HISTORY).out)["decisions"] == 4


def test_a_bad_line_is_named_and_the_rest_is_judged(tmp_path):
    mandated = Mandated(tmp_path, policy=policy())

    assert "line 1" in backfill(mandated, {"id": 9}, HISTORY[1], status=1).err
    assert reasons(mandated) == ["observed"]


def test_what_cannot_work_is_refused_before_anything_is_stored(tmp_path):
    mandated = Mandated(tmp_path, policy=None)

    assert "no [sources.inbox]" in backfill(mandated, *HISTORY, status=1).err
    mandated.apply(policy())
    assert "keeps no history" in mandated("backfill", "--since", "7d", status=1).err
    assert "not a time" in mandated("backfill", "--since", "spring", status=1).err
    mandated("backfill", status=2)
    mandated("backfill", mandated.lines(*HISTORY), "--since", "7d", status=2)
    assert mandated.rows("triggers") == []


@pytest.fixture
def with_history(tmp_path):
    """Three issues, a page each. The first is ten days old."""
    with FakeGitHub(tmp_path / "github") as github:
        shop = github.create_repository("acme/shop")
        for days, title in ((10, "Login is slow"), (3, "Search is slow"), (2, "Thanks")):
            github.ahead = -days * 86_400
            github.comment(github.open_issue(shop, "alice", title), "alice", "@agent have a look")
        github.ahead, github.page_limit = 0, 1
        yield github


@pytest.fixture
def on_github(tmp_path, with_history):
    config = '[sources.gh]\nkind = "github"\nbot = "agent"\nrepositories = ["acme/shop"]\ntoken_env = "GH_TOKEN"\n'
    allowed = f'mode = "auto"\n{SLOW}[sources.gh]\nallow = ["alice"]\n'
    return Mandated(tmp_path, f'{config}api_url = "{with_history.api_url}"\n', allowed, {"GH_TOKEN": TOKEN})


def test_githubs_past_is_read_through_a_rate_limit_and_nothing_is_written_there(on_github, with_history):
    with_history.fail("GET", "/issues/2/comments", 429, headers={"retry-after": "1"})

    result = on_github.one("backfill", "--source", "gh", "--since", "30d")

    assert (result["stored"], result["duplicates"], result["decisions"]) == (6, 0, 6)
    matched = on_github.rows("decisions", "--would-accept", "--rule", "slow")
    assert [row["thread"] for row in matched] == ["gh:acme/shop#1", "gh:acme/shop#2"]
    assert [each.path for each in with_history.requests if each.method != "GET" and "graphql" not in each.path] == []


@pytest.mark.parametrize(("first", "stored", "duplicates"), [("30d", 2, 0), ("5d", 4, 2)])
def test_the_same_since_goes_on_and_another_starts_afresh(on_github, with_history, first, stored, duplicates):
    with_history.fail("GET", "/issues/3/comments", 422)
    on_github("backfill", "--since", first, status=1)

    result = on_github.one("backfill", "--since", "30d")

    assert (result["stored"], result["duplicates"], result["decisions"]) == (stored, duplicates, 6)
    assert on_github.one("backfill", "--since", "30d")["duplicates"] == 6


def test_feishus_past_is_read_while_the_service_runs(tmp_path):
    with FakeFeishu() as feishu:
        for number in range(60):
            feishu.say(f"page {number} is slow", created=now() - 86_400_000 + number, live=False)
        feishu.say("slow long ago", created=now() - 30 * 86_400_000, live=False)
        config = "".join(f"{key} = {json.dumps(value)}\n" for key, value in feishu.settings(kind="feishu").items())
        allowed = f'mode = "auto"\n{SLOW}[sources.chat]\nallow = ["ou_alice"]\n'
        mandated = Mandated(tmp_path, f"[sources.chat]\n{config}", allowed, ENVIRON)
        with mandated.serving():
            result = mandated.one("backfill", "--since", "7d")

        assert (result["stored"], reasons(mandated), feishu.sent()) == (60, ["observed"] * 60, [])
