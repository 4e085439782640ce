"""What is counted as the log grows agrees with what a reading of every Decision gives."""

import random
from collections import Counter

from mandated.home.folder import Home
from mandated.queries.label_queue import next_to_label
from tests.audit.traffic import CRASH, SLOW, on_day, policy
from tests.support.home import Mandated

POLICIES = (
    policy(rules=SLOW + CRASH),
    policy(rules=SLOW + CRASH, allow=["alice", "carol"]),
    policy("auto", SLOW + CRASH + "trial = true\n"),
    policy(),
)


def drawn(mandated, times, *, matched=True, rule=None, skipped=()):
    home = Home(mandated.path)
    with home.snapshot() as state:
        found = [next_to_label(state, matched=matched, rule=rule, skipped=skipped) for _ in range(times)]
    home.close()
    return Counter(decision and decision.id for decision in found)


def test_the_report_is_the_same_from_the_counts_as_from_the_decisions(tmp_path):
    chance, mandated = random.Random(0), Mandated(tmp_path, policy=POLICIES[0])
    texts = ("slow", "crash", "slow crash", "hello", "@agent look")
    lines = [on_day(id % 17, id, chance.choice(texts), chance.choice(("alice", "bob")), id % 23) for id in range(90)]

    for each in (*POLICIES, POLICIES[0]):
        mandated.apply(each)
        mandated("backfill", mandated.lines(*chance.sample(lines, 20)))
        mandated.run(*chance.sample(lines, 15))
        for row in chance.sample(mandated.rows("decisions"), 5):
            mandated("label", row["id"], chance.choice(("right", "wrong")))
        mandated("reevaluate", "--outcome", "ignore", "--sender", "bob", status=None)

    assert mandated.one("report") == mandated.one("report", "--since", "2000-01-01")
    of_one = "report", "--policy", mandated.one("policy", "show")["hash"]
    assert mandated.one(*of_one) == mandated.one(*of_one, "--since", "2000-01-01")
    mandated("rebuild", "--check")


def test_each_rule_has_a_random_queue_that_offers_a_message_once(each_database):
    mandated = each_database
    mandated.apply(POLICIES[0])
    lines = [on_day(id, id, text) for id, text in enumerate(("slow", "slow crash", "crash", "hello"))]
    mandated("backfill", mandated.lines(*lines, on_day(9, 9, "@agent look", "alice")))
    mandated("label", "D-3", "right")
    mandated.run(*lines[1:])

    assert drawn(mandated, 40).keys() == drawn(mandated, 40, rule="slow").keys() == {"D-1", "D-6"}
    assert drawn(mandated, 5, rule="crash").keys() == {"D-6"}
    assert drawn(mandated, 5, matched=False).keys() == {"D-8"}
    mandated("label", "D-2", "wrong")
    assert drawn(mandated, 5).keys() == {"D-1"}
    assert drawn(mandated, 1, skipped=[1]).keys() == {None}


def test_a_message_whose_copies_differ_counts_once_with_its_label(each_database):
    mandated = each_database
    mandated.apply(POLICIES[0])
    mandated("backfill", mandated.lines(on_day(1, 1, "slow", "bob")))
    mandated("label", "D-1", "right")
    mandated.run(on_day(9, 1, "slow", "robert"))
    whole, between = mandated.one("report"), on_day(5, 0, "")["at"]

    assert mandated.one("report", "--sender", "bob") == mandated.one("report", "--until", between) == whole
    assert mandated.one("report", "--sender", "robert")["policies"] == []
    assert mandated.one("report", "--since", between)["policies"] == []
    assert mandated.one("report", "--sender", "robert", "--limit", 1) == mandated.one("report", "--live")
