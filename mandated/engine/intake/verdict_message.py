"""Recognizes `approve COMMIT` and `reject COMMIT`, in the same way as a stop message."""

import re
from typing import Final

from eventlog.events import Verdict
from mandated.engine.authority.approvers import MIN_DIGITS
from mandated.engine.intake.stop_message import CLAUSE_END, LEAD_IN, MENTION, SPACE, contains_any, own_words

_VERDICT_WORDS: Final = ("approve", "reject", "批准", "拒绝")
# People copy the line from the reply, with its backticks or in a code block.
_MARKS: Final = re.compile(r"""[`"'“”‘’「」]""")
_VERDICT: Final = re.compile(
    rf"{LEAD_IN}/?(?:(?P<approve>approve(?![a-z0-9_])|批准)|reject(?![a-z0-9_])|拒绝)"
    rf"(?:(?:{SPACE}|[:：])*+(?:commit{SPACE}++)?(?P<commit>[0-9a-f]{{1,64}}+)(?![a-z0-9_]))?"
    rf"(?:{SPACE}*+(?:(?:please|now|thanks)(?![a-z0-9_])|{MENTION})){{0,20}}{SPACE}*+",
    re.IGNORECASE,
)
_CLAUSE_END: Final = re.compile(CLAUSE_END)


def read_verdict(text: str, *, plain: bool = False, expected: bool = False) -> Verdict | None:
    """`expected`: a commit is held on the Thread, so a near miss is an attempt, which gets an answer."""
    if not contains_any(text, _VERDICT_WORDS):
        return None
    words = _MARKS.sub("", own_words(text, plain=plain))
    if (found := _VERDICT.match(words)) is None:
        return None
    commit, rest = (found["commit"] or "").lower(), words[found.end() :]
    names_one, ends = len(commit) >= MIN_DIGITS, bool(_CLAUSE_END.match(rest))
    # "Reject bad input" is a request, although `bad` could begin a commit's id.
    if not ((names_one and ends) or (expected and (names_one or ends))):
        return None
    if found["approve"]:
        return Verdict(word="approve", commit=commit, complete=ends and not rest.startswith(("?", "？")))
    return Verdict(word="reject", commit=commit, complete=any(map(str.isalnum, rest)))
