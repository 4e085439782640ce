"""Markdown that no person writes, and that costs a parser far more than its size."""

import re
from typing import Final

_DEEPEST: Final = 100
_SPARE_CELLS: Final = 100
_NESTING: Final = re.compile(
    rf"(?<![^\r\n])(?:[ \t]*+(?:>|\[\^[^\]\r\n]*+\]:|(?:[-+*]|\d{{1,9}}[.)])(?=[ \t]))){{{_DEEPEST},}}+"
)
_TABLE_RULE: Final = re.compile(r"(?<![^\r\n])[ \t>]*+[ \t|:]*+-[ \t\v\f|:-]*+(?=[\r\n])")
_LINES: Final = re.compile(r"(?:[^\r\n]++|(?:\r\n?+|\n)(?![ \t]*+[\r\n]))++")


def without_costly_markup(text: str, *, keep_words: bool) -> str:
    """Take out absurdly deep nesting, and tables whose rows are nearly all missing cells.

    With `keep_words` only that markup goes. Otherwise the lines go too, up to the next blank one, since some of them
    may be hidden.
    """
    if len(text) < _DEEPEST:
        return text

    def simplify(lines: re.Match[str]) -> str:
        block = lines[0]
        columns = max((rule.count("|") for rule in _TABLE_RULE.findall(block)), default=0)
        rows = block.count("\n") + block.count("\r") - block.count("\r\n")
        if columns * rows > len(block) + _SPARE_CELLS:
            block = _TABLE_RULE.sub("", block) if keep_words else ""
        if deep := _NESTING.search(block):
            return _NESTING.sub(_one_level, block) if keep_words else block[: deep.start()]
        return block

    return _LINES.sub(simplify, text)


def _one_level(nesting: re.Match[str]) -> str:
    return ">" if ">" in nesting[0] else "-"
