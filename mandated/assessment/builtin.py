"""The router that needs no model: keywords and labels."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Final

from eventlog.policy import Policy, fold_case
from mandated.assessment.words import UNSPACED

# Next to a script without spaces a word needs none either: "slow" is a whole word in "页面slow了".
_LETTER: Final = rf"[^\W{UNSPACED}]"


def matching_rules(policy: Policy, text: str, labels: Iterable[str]) -> tuple[str, ...]:
    text, carried = fold_case(text), set(map(fold_case, labels))
    rules = policy.enabled_rules.items()
    return tuple([name for name, rule in rules if not carried.isdisjoint(rule.labels) or _has_any(text, rule.keywords)])


def _has_any(text: str, keywords: Iterable[str]) -> bool:
    return any(pattern.search(text) for first, pattern in map(_pattern, keywords) if first in text)


@lru_cache(maxsize=4096)
def _pattern(keyword: str) -> tuple[str, re.Pattern[str]]:
    """The keyword's first word, which rules most texts out at little cost, and the full test."""
    words = keyword.split()
    before = f"(?<!{_LETTER})" if re.match(_LETTER, keyword[0]) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, keyword[-1]) else ""
    return words[0], re.compile(before + r"\s+".join(map(re.escape, words)) + after)
