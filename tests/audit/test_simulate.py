import sqlite3
from contextlib import closing
from itertools import product

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from eventlog.policy import Policy
from mandated.audit.simulate.replay import simulate
from mandated.home.folder import Home
from tests.audit.traffic import CRASH, SLOW, by_reading, policy, with_model
from tests.fakes.router_model import RouterModel
from tests.support.home import Mandated, message


@pytest.fixture
def observing(tmp_path):
    return Mandated(tmp_path, policy=policy())


@pytest.fixture
def reader():
    with RouterModel(by_reading("slow", "crash")) as model:
        yield model


def under(mandated, draft, *options):
    return mandated.one("policy", "simulate", mandated.write("draft.toml", draft), *options)


def flips(result):
    return {row["id"]: row["after"]["reason"] or row["after"]["outcome"] for row in result["flips"]}


def ids(rows):
    return [row["id"] for row in rows]


def test_auto_flips_what_was_observed_and_nothing_is_written(observing):
    observing.run(message(1, 1, "bob", "so slow"), message(2, 2, "bob", "hello"), message(3, 3, "alice", "@agent go"))
    with closing(sqlite3.connect(observing.path / "mandated.db")) as database:
        before = list(database.iterdump())
        result = under(observing, policy("auto"))
        assert list(database.iterdump()) == before

    (flip,) = result["flips"]
    verdict = {"strength": "inferred", "rules": ["slow"]}
    assert (flip["id"], flip["text"]) == ("D-1", "so slow")
    assert flip["before"] == verdict | {"outcome": "ignore", "reason": "observed", "would_accept": True}
    assert flip["after"] == verdict | {"outcome": "accept", "reason": None, "would_accept": False}
    assert result["transitions"] == [{"from": "would_accept", "to": "accept", "count": 1}]
    assert (result["counts"]["decisions"], result["counts"]["unchanged"]) == (3, 2)
    told = observing("policy", "simulate", observing.folder / "draft.toml").out
    assert "1 of 3 Decisions would flip" in told
    assert "Later messages keep their recorded Ticket" in told


def test_keywords_are_run_again_and_a_rule_without_any_needs_a_model(observing):
    observing.run(message(1, 1, "bob", "so slow"), message(2, 2, "bob", "a crash"), message(3, 3, "bob", "hello"))

    assert flips(under(observing, policy(rules=CRASH))) == {"D-1": "no_rule_matched", "D-2": "observed"}
    worded = under(observing, policy(rules=SLOW + '[rules.typo]\ntext = "A typo."\n'))
    assert (flips(worded), ids(worded["needs_assessment"])) == ({}, ["D-2", "D-3"])


def test_another_reason_for_the_same_outcome_is_no_flip(observing):
    observing.run(message(1, 1, "bob", "hello"))

    assert under(observing, policy("off"))["counts"]["same_outcome"] == 1


def test_a_newly_listed_name_is_bound_to_the_first_account_seen_with_it(observing):
    accounts = [("bob", None), ("Bob", "7"), ("bob", "8"), ("bob", None), ("bob", "7"), ("alice", "1")]
    observing.run(*(message(n, n, name, "@agent go", sender_id=id) for n, (name, id) in enumerate(accounts)))

    result = under(observing, policy(allow=["BOB"]))

    assert flips(result) == {"D-1": "accept", "D-2": "accept", "D-5": "accept", "D-6": "not_admitted"}
    assert result["tickets"] == [{"ticket": "T-1", "reasons": ["requester_removed"]}]
    assert observing.one("policy", "apply", observing.folder / "draft.toml")["reasons"] == {
        "T-1": ["requester_removed"]
    }


def test_a_name_that_is_bound_today_keeps_its_account(observing):
    observing.run(message(1, 1, "bob", "@agent go", sender_id="7"), message(2, 2, "bob", "@agent go", sender_id="8"))
    observing.apply(policy(allow=["bob"]))
    observing.run(message(3, 3, "bob", "@agent go", sender_id="8"))

    assert flips(under(observing, policy(allow=["bob"]))) == {"D-2": "accept"}


def test_a_stop_would_have_stopped_only_what_was_live_then(observing):
    observing.run(message(1, 1, "alice", "@agent go"))
    observing.run(message(2, 1, "bob", "stop"), message(3, 1, "bob", "stop T-9"))
    observing.run(message(4, 1, "alice", "stop"))
    observing.run(message(5, 1, "bob", "stop"))

    assert flips(under(observing, policy(allow=["alice", "bob"]))) == {"D-2": "stop"}
    assert flips(under(observing, policy(allow=[]))) == {"D-1": "not_admitted", "D-4": "stop_not_explicit"}


def test_a_bot_on_a_live_tickets_thread_still_asks_for_nothing(observing):
    bot = {"sender_kind": "bot"}
    observing.run(message(1, 1, "alice", "@agent go"))
    observing.run(
        message(2, 1, "renovate", "@agent a crash", **bot), message(3, 2, "renovate", "@agent a crash", **bot)
    )
    observing("stop", "T-1")

    assert flips(under(observing, policy(rules=CRASH))) == {"D-3": "observed"}


def test_history_is_never_more_than_observed(observing):
    observing("backfill", observing.lines(message(1, 1, "bob", "slow"), message(2, 2, "bob", "crash")))

    assert flips(under(observing, policy("auto", SLOW + CRASH))) == {"D-2": "observed"}


def test_only_a_messages_latest_decision_is_replayed(observing):
    observing.run(message(1, 1, "bob", "slow"))
    observing.apply(policy("auto"))
    observing("reevaluate", "D-1")
    observing.run()

    result = under(observing, policy("auto"))

    assert (result["flips"], result["counts"]["superseded"]) == ([], 1)


def test_a_redacted_text_is_needed_only_if_the_keywords_change(observing):
    observing.run(message(1, 1, "bob", "slow"))
    observing("redact", "inbox:1", "--yes")

    assert flips(under(observing, policy("auto"))) == {"D-1": "accept"}
    assert flips(under(observing, policy("off", CRASH))) == {"D-1": "not_admitted"}
    changed = under(observing, policy(rules=CRASH))
    assert (changed["flips"], ids(changed["redacted"])) == ([], ["D-1"])


def test_a_models_assessment_is_reused_only_for_rules_that_read_the_same(tmp_path, reader):
    mandated = Mandated(tmp_path, with_model(reader), policy(rules=SLOW + CRASH))
    mandated.run(*(message(n, n, "alice", text) for n, text in enumerate(["slow", "crash", "hello"])))
    mandated.run(message(9, 9, "alice", "@agent go"))
    asked = len(reader.requests)

    other_keywords = SLOW.replace('["slow"]', '["hello"]') + CRASH + "trial = true\n"
    assert flips(under(mandated, policy("auto", other_keywords))) == {"D-1": "accept"}
    assert flips(under(mandated, policy(rules=CRASH))) == {"D-1": "no_rule_matched"}
    reworded = under(mandated, policy("auto", SLOW.replace("page", "query") + CRASH))
    assert (reworded["flips"], ids(reworded["needs_assessment"])) == ([], ["D-1", "D-2", "D-3"])
    assert len(reader.requests) == asked


def test_what_no_router_saw_needs_assessment_where_a_model_would_judge_it(tmp_path, reader):
    mandated = Mandated(tmp_path, with_model(reader), policy(strangers="ignore"))
    mandated.run(message(1, 1, "bob", "slow"), message(2, 2, "carol", "@agent go"))

    result = under(mandated, policy(allow=["carol"]))

    assert (result["flips"], ids(result["needs_assessment"])) == ([], ["D-1", "D-2"])


def test_limit_and_shown_bound_the_work_and_the_lists(observing):
    observing.run(*(message(n, n, "bob", "slow") for n in range(2_100)))
    home, steps = Home(observing.path), []
    with home.snapshot() as state:
        result = simulate(
            state, Policy(), has_model=False, limit=2_001, shown=2, progress=lambda *step: steps.append(step)
        )
    home.close()

    assert (result.counts.flips, result.counts.left_out) == (2_001, 99)
    assert [row.id for row in result.flips] == ["D-2099", "D-2100"]
    assert steps[-1] == (2_001, 2_001)
    assert "latest 50 of 2,100" in observing("policy", "simulate", observing.write("draft.toml", "")).out


def test_an_empty_log_and_a_bad_draft(observing):
    assert under(observing, policy("auto"))["counts"]["decisions"] == 0
    refused = observing("policy", "simulate", observing.write("draft.toml", 'mdoe = "auto"'), status=1)
    assert "did you mean `mode`" in refused.err


drafts = st.builds(
    policy,
    mode=st.sampled_from(["off", "observe", "auto"]),
    rules=st.sampled_from(["", SLOW, SLOW + CRASH, SLOW + "trial = true\n" + CRASH, CRASH + "enabled = false\n"]),
    allow=st.lists(st.sampled_from(["alice", "bob"]), unique=True),
    strangers=st.sampled_from(["inferred", "ignore"]),
)
SENDERS = [
    ("alice", {}),
    ("alice", {"sender_id": "1"}),
    ("Alice", {"sender_id": "2"}),
    ("bob", {"sender_id": "3"}),
    ("renovate", {"sender_kind": "bot"}),
    ("build", {"sender_kind": "ci"}),
]
TEXTS = ["slow", "slow crash", "hello", "stop", "@agent crash", "@agent stop"]


@settings(derandomize=True, deadline=None, database=None, max_examples=10, phases=[Phase.generate])
@given(recorded=drafts, draft=drafts)
def test_where_no_ticket_is_shared_a_simulation_says_what_a_real_run_does(tmp_path_factory, recorded, draft):
    every_kind = enumerate(product(TEXTS, SENDERS))
    lines = [message(n, n, sender, text, **more) for n, (text, (sender, more)) in every_kind]
    history, real = (Mandated(tmp_path_factory.mktemp("home"), policy=each) for each in (recorded, draft))
    history.run(*lines)
    real.run(*lines)

    def outcomes(rows):
        return {row["trigger"]: (row["outcome"], row["would_accept"]) for row in rows}

    result = under(history, draft)

    flipped = outcomes({"trigger": row["trigger"]} | row["after"] for row in result["flips"])
    assert outcomes(history.rows("decisions")) | flipped == outcomes(real.rows("decisions"))
    assert under(history, recorded)["counts"]["unchanged"] == len(lines)
