import csv
import io

import pytest

from tests.audit.traffic import CRASH, SLOW, by_reading, on_day, policy, with_model
from tests.fakes.router_model import RouterModel
from tests.support.home import INBOX, Mandated, message


def numbers(mandated, *options):
    return [int(row["id"][2:]) for row in mandated.rows("decisions", *options)]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    config, desk = INBOX + '[sources.desk]\nkind = "inbox"\n', '[sources.desk]\nallow = ["carol"]\n'
    mandated = Mandated(tmp_path_factory.mktemp("mixed"), config, policy() + desk)
    first = [on_day(0, 1, "slow", "Bob", sender_id="77"), on_day(1, 2, "hello"), on_day(2, 3, "@agent go", "alice")]
    mandated.run(*first, source="inbox")
    mandated.apply(policy(rules=SLOW + CRASH) + desk)
    mandated.run(on_day(3, 4, "crash", "carol"), source="desk")
    mandated("backfill", mandated.lines(on_day(4, 5, "a slow crash")), "--source", "inbox")
    mandated("label", "D-4", "wrong")
    return mandated


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([], [1, 4, 5]),
        (["--rule", "crash"], [4, 5]),
        (["--source", "desk"], [4]),
        (["--sender", "BOB"], [1, 5]),
        (["--sender", "77"], [1]),
        (["--thread", "inbox:t1"], [1]),
        (["--backfilled"], [5]),
        (["--live", "--unlabelled"], [1]),
        (["--label", "wrong"], [4]),
        (["--limit", "2"], [4, 5]),
        (["--until", "2020-01-01"], []),
    ],
)
def test_filters_narrow_what_would_have_been_accepted(mixed, filters, expected):
    assert numbers(mixed, "--would-accept", *filters) == expected


def test_policy_and_time_are_those_of_the_decision(mixed):
    fourth = mixed.rows("decisions")[3]

    assert numbers(mixed, "--policy", fourth["policy"][:8]) == numbers(mixed, "--since", fourth["at"]) == [4, 5]
    assert numbers(mixed, "--until", fourth["at"]) == [1, 2, 3]


def test_the_table_names_the_rules(mixed):
    assert "would accept [crash] [slow]" in mixed("decisions", "--would-accept").out


def test_unmatched_is_what_the_report_counts_whatever_the_models_reason(tmp_path):
    with RouterModel(by_reading("slow")) as model:
        mandated = Mandated(tmp_path, with_model(model), policy())
        mandated.run(*(message(n, n, "bob", text) for n, text in enumerate(["slow", "hello", "stop", "@agent go"])))

    assert [row["reason"] for row in mandated.rows("decisions", "--unmatched")] == ["ignored_from_card"]
    assert mandated.one("report")["policies"][0]["unmatched"] == 1


def test_a_sample_is_seeded_spread_and_part_of_any_larger_one(tmp_path):
    mandated = Mandated(tmp_path, policy=policy())
    mandated.run(*(message(n, n, "bob", "slow" if n % 2 else "hello") for n in range(400)))

    def sample(size, *options):
        return numbers(mandated, "--would-accept", "--sample", size, *options)

    drawn = sample(40)

    assert drawn == sample(40) == sorted(drawn) != sample(40, "--seed", 1)
    assert {number % 2 for number in drawn} == {0}
    assert {(number - 1) // 100 for number in drawn} == {0, 1, 2, 3}
    assert set(sample(10)) < set(drawn)
    assert len(sample(1_000)) == 200


def test_csv_cells_stay_text(tmp_path):
    mandated = Mandated(tmp_path, policy=policy())
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1", "＝1", "0012", "1e5", "3/4"]
    plain = ['say "hi",\nthen go', "页面很慢", "a = b"]
    mandated.run(*(message(n, n, "=bob", text) for n, text in enumerate(risky + plain)))

    printed = mandated("decisions", "--csv").out

    assert printed.startswith("\ufeff")
    rows = list(csv.DictReader(io.StringIO(printed[1:], newline="")))
    assert [row["text"] for row in rows] == [f"'{text}" for text in risky] + plain
    assert {(row["sender"], row["would_accept"], row["label"]) for row in rows} == {("'=bob", "false", "")}
    mandated("decisions", "--csv", "--json", status=2)
