import pytest

from eventlog.policy import Policy, Rule, canonical
from mandated.assessment.builtin import matching_rules


def matches(text, labels=(), **rule):
    return bool(matching_rules(canonical(Policy(rules={"r": Rule(text="A rule.", **rule)})), text, labels))


@pytest.mark.parametrize(
    ("keyword", "text", "expected"),
    [
        ("slow", "Search is SLOW.", True),
        ("slow", "slowly, not unslow", False),
        ("slow", "页面slow了", True),
        ("太慢", "登录太慢了", True),
        ("遅い", "ログインが遅いです", True),
        ("time out", "requests time\nout", True),
        ("c++", "the C++ build", True),
        ("a.b", "axb", False),
        ("café", "the cafe\u0301 page", True),
        ("caf", "café", False),
    ],
)
def test_a_keyword_is_a_whole_word_where_the_script_has_words(keyword, text, expected):
    assert matches(text, keywords=(keyword,)) == expected


def test_a_label_matches_in_any_case_and_a_disabled_rule_matches_nothing():
    assert matching_rules(canonical(Policy(rules={"r": Rule(text="A rule.", labels=("Perf",))})), "", ["PERF"]) == (
        "r",
    )
    assert not matches("slow", keywords=("slow",), enabled=False)
