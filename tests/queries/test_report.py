from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import astuple

from mandated.home.folder import Home
from mandated.queries.answers import as_dict
from mandated.queries.figures import wilson
from mandated.queries.report import ReportFilter, report, would_accept_series
from tests.audit.traffic import CRASH, SLOW, on_day, policy
from tests.support.home import INBOX, Mandated, message


@pytest.fixture
def two_rules(tmp_path):
    return Mandated(tmp_path, policy=policy(rules=SLOW + CRASH))


def figures(mandated, *options):
    return mandated.one("report", *options)["policies"][-1]


def rule(figures, name="slow"):
    return next(row for row in figures["rules"] if row["rule"] == name)


def label(mandated, verdict, *numbers):
    for number in numbers:
        mandated("label", f"D-{number}", verdict)


def read(mandated, question, *arguments):
    home = Home(mandated.path)
    with home.snapshot() as state:
        answer = as_dict(question(state, *arguments))
    home.close()
    return answer


# Newcombe, "Two-sided confidence intervals for the single proportion", Statistics in Medicine 17 (1998), method 3.
@pytest.mark.parametrize(
    ("hits", "trials", "low", "high"),
    [(81, 263, 0.2553, 0.3662), (15, 148, 0.0624, 0.1605), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718)],
)
def test_the_interval_is_wilsons(hits, trials, low, high):
    assert astuple(wilson(hits, trials)) == pytest.approx((hits / trials, low, high), abs=5e-5)


def test_each_rule_has_its_matches_labels_and_precision(two_rules):
    texts = ["slow", "slow", "slow and a crash", "slow", "crash", "hello", "@agent do it"]
    two_rules.run(*(on_day(day, day, text, "alice") for day, text in enumerate(texts)))
    label(two_rules, "right", 1, 3)
    label(two_rules, "wrong", 2)

    found = figures(two_rules)

    assert [found[kind] for kind in ("messages", "matched", "unmatched", "explicit")] == [7, 5, 1, 1]
    assert rule(found) == {
        "rule": "slow",
        **{"would_accept": 4, "accepted": 0, "labelled": 3, "right": 2, "wrong": 1},
        "precision": {"estimate": 0.6667, "low": 0.2077, "high": 0.9385},
        **{"threads": 4, "tickets_per_week": 4.67},
    }
    assert (rule(found, "crash")["would_accept"], found["any_rule"]["would_accept"]) == (2, 5)
    assert "66.7% (20.8% to 93.8%)" in two_rules("report").out
    assert [row["rule"] for row in figures(two_rules, "--rule", "crash")["rules"]] == ["crash"]


def test_the_latest_label_counts_and_a_repeat_appends_nothing(two_rules):
    two_rules.run(on_day(0, 1, "slow"))
    label(two_rules, "right", 1)

    assert two_rules.one("label", "d-1", "wrong", "--reason", "It is about a person.")["changed"]
    assert not two_rules.one("label", "D-1", "wrong")["changed"]
    assert (rule(figures(two_rules))["right"], rule(figures(two_rules))["wrong"]) == (0, 1)
    assert "no Decision D-2" in two_rules("label", "D-2", "right", status=1).err
    two_rules("label", "D-1", "maybe", status=2)


def test_a_rule_on_trial_is_not_credited_with_what_another_accepted(two_rules):
    two_rules.apply(policy("auto", SLOW + CRASH + "trial = true\n"))
    two_rules.run(on_day(0, 1, "slow crash"), on_day(1, 2, "crash"))

    found = figures(two_rules)

    counts = [(row["accepted"], row["would_accept"]) for row in (rule(found), rule(found, "crash"), found["any_rule"])]
    assert counts == [(1, 0), (0, 2), (1, 1)]


def test_the_weekly_rate_goes_by_sending_and_counts_a_thread_once(two_rules):
    lines = [on_day(day, day, "slow", thread="one") for day in range(5)] + [on_day(14, 9, "slow")]
    two_rules("backfill", two_rules.lines(*lines))

    assert (figures(two_rules)["days"], rule(figures(two_rules))["tickets_per_week"]) == ({"inbox": 14}, 1)
    assert rule(figures(two_rules, "--until", "2026-03-03"))["would_accept"] == 2


def test_a_thread_that_began_with_a_request_brings_no_further_ticket(two_rules):
    asked = [on_day(0, 1, "@agent look", "alice", "asked"), on_day(1, 2, "slow", thread="asked")]
    noticed = [on_day(2, 3, "slow", thread="noticed"), on_day(7, 4, "@agent look", "alice", "noticed")]
    two_rules("backfill", two_rules.lines(*asked, *noticed))

    assert (rule(figures(two_rules))["would_accept"], rule(figures(two_rules))["tickets_per_week"]) == (2, 1)


def test_less_than_a_day_gives_no_weekly_rate(two_rules):
    two_rules.run(on_day(0, 1, "slow"), on_day(0.1, 2, "slow"))

    assert rule(figures(two_rules))["tickets_per_week"] is None
    assert "at least a day" in two_rules("report").out


def test_time_in_which_a_version_saw_nothing_does_not_thin_its_rate(two_rules):
    two_rules("backfill", two_rules.lines(on_day(0, 1, "slow"), on_day(7, 2, "hello")))
    two_rules.run(on_day(100, 3, "slow"), on_day(107, 4, "hello"))
    two_rules.apply(policy("off"))
    two_rules.apply(policy(rules=SLOW + CRASH))
    two_rules.run(on_day(200, 5, "slow"), on_day(207, 6, "hello"))

    assert (figures(two_rules)["days"], rule(figures(two_rules))["tickets_per_week"]) == ({"inbox": 21}, 1)


def test_sources_seen_for_different_times_add_their_rates(tmp_path):
    both = policy() + '[sources.desk]\nallow = ["bob"]\n'
    mandated = Mandated(tmp_path, INBOX + '[sources.desk]\nkind = "inbox"\n', both)
    mandated.run(on_day(0, 1, "slow"), on_day(70, 2, "hello"), source="inbox")
    mandated.run(on_day(63, 1, "slow"), on_day(70, 2, "hello"), source="desk")

    assert rule(figures(mandated))["tickets_per_week"] == 1.1
    assert rule(figures(mandated, "--source", "desk"))["tickets_per_week"] == 1


def test_a_message_heard_live_and_backfilled_counts_once_and_keeps_its_label(two_rules):
    lines = [on_day(0, 1, "slow"), on_day(7, 2, "slow"), on_day(14, 3, "slow")]
    two_rules("backfill", two_rules.lines(*lines[:2]))
    label(two_rules, "right", 2)
    two_rules.run(*lines[1:])

    found = rule(figures(two_rules))

    assert (found["would_accept"], found["right"], found["tickets_per_week"]) == (3, 1, 1.5)
    assert rule(figures(two_rules, "--live"))["would_accept"] == 2


def test_a_message_judged_again_counts_once_and_does_not_stretch_the_new_version(two_rules):
    two_rules.run(on_day(0, 1, "slow"))
    two_rules("reevaluate", "D-1")
    two_rules.run()
    two_rules.apply(policy())
    two_rules("reevaluate", "D-2")
    two_rules.run(on_day(100, 2, "slow"), on_day(107, 3, "hello"))

    old, new = two_rules.one("report")["policies"]

    assert (old["messages"], new["messages"], new["days"], rule(new)["tickets_per_week"]) == (1, 3, {"inbox": 7}, 1)
    assert (old["in_force"], new["in_force"]) == (False, True)


def test_versions_with_the_same_rules_are_also_taken_together(two_rules):
    two_rules.run(on_day(0, 1, "slow"))
    for id, allow in ((2, ["alice"]), (3, ["carol"])):
        two_rules.apply(policy(allow=allow))
        two_rules.run(on_day(id, id, "slow"))
    label(two_rules, "right", 1, 2, 3)

    result = two_rules.one("report")

    assert result["rules_in_force"]["policies"] == [each["policy"] for each in result["policies"][1:]]
    assert rule(result["rules_in_force"])["labelled"] == 2
    assert len(two_rules.one("report", "--policy", result["policies"][0]["policy"][:8])["policies"]) == 1


def test_misses_are_estimated_only_from_what_can_be_a_sample(two_rules):
    two_rules.run(on_day(0, 1, "slow"))
    assert "failed to match" in figures(two_rules)["missed"]["why_not"]
    two_rules.run(*(on_day(1, id, "it takes ages") for id in range(2, 42)), on_day(1, 42, "beep", sender_kind="bot"))
    assert "has a label" in figures(two_rules)["missed"]["why_not"]
    label(two_rules, "wrong", 2, 42)
    assert "picked by hand" in two_rules("report").out
    label(two_rules, "right", 3, 4, 5)

    assert figures(two_rules)["missed"] == {
        **{"labelled": 4, "wrong": 1, "why_not": None},
        "share": {"estimate": 0.25, "low": 0.0456, "high": 0.6994},
        "messages": {"estimate": 10, "low": 2.6, "high": 26.2},
    }
    assert "about 10 (3 to 26) of the 40" in two_rules("report").out


def test_a_limit_looks_at_the_latest_decisions(two_rules):
    two_rules.run(on_day(0, 1, "slow"), on_day(1, 2, "crash"), on_day(2, 3, "crash"))

    (found,) = read(two_rules, report, ReportFilter(limit=2))["policies"]

    assert (rule(found)["would_accept"], rule(found, "crash")["would_accept"]) == (0, 2)


def test_an_empty_log_has_an_empty_report(tmp_path):
    mandated = Mandated(tmp_path, policy=None)
    mandated.run(message(1, 1, "bob", "slow"))

    assert mandated.one("report")["policies"] == []
    assert "No Decisions" in mandated("report").out


def test_the_series_counts_each_message_once_on_the_day_it_was_sent(two_rules):
    def ago(days, id, text):
        return message(id, id, "bob", text, at=(datetime.now(UTC) - timedelta(days=days)).isoformat())

    lines = [ago(30, 1, "slow"), ago(3, 2, "slow"), ago(3, 3, "slow"), ago(2, 4, "slow")]
    two_rules("backfill", two_rules.lines(*lines[:3]))
    two_rules.run(*lines[2:])
    two_rules("reevaluate", "D-5")
    two_rules.run()

    series = read(two_rules, would_accept_series, 7)

    counted = {day: count for day, count in zip(series["days"], series["rules"]["slow"], strict=True) if count}
    assert counted == {lines[1]["at"][:10]: 2, lines[3]["at"][:10]: 1}
    assert series["rules"]["crash"] == [0] * 7
