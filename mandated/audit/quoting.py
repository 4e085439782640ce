"""Telling whether a text repeats another's words, however it was cased, wrapped or escaped as JSON."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from eventlog.policy import fold_case
from mandated.assessment.words import UNSPACED

_RUN: Final = 5
_SHORTEST_BYTES: Final = 6
_ESCAPE: Final = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|[nrtbf])?")
_WORD: Final = re.compile(rf"[^\W{UNSPACED}]+|[^\x00-\x7f\s]")
_UNBROKEN: Final = re.compile(r"[a-z0-9][a-z0-9_.+@-]{6,}[a-z0-9]")


class Quotations:
    """A quotation is five words in a row, the whole of a shorter text, or something like a key, number or address.

    A text as slight as "ok" or "+1" is looked for nowhere: finding it would show nothing.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._runs: dict[int, set[tuple[str, ...]]] = {}
        self._marks: set[str] = set()
        for text in map(_plain, texts):
            words = _WORD.findall(text)
            if len("".join(words).encode()) >= _SHORTEST_BYTES or re.search("[0-9]{4}", text):
                length = min(len(words), _RUN)
                self._runs.setdefault(length, set()).update(_runs(words, length))
            self._marks.update(mark for mark in _UNBROKEN.findall(text) if len(mark) >= 20 or re.search("[0-9@]", mark))

    def found_in(self, text: str) -> bool:
        return bool(self.lines_with_any([text]))

    def lines_with_any(self, lines: Sequence[str]) -> set[int]:
        """The indexes of the lines that hold a quotation, or a part of one that goes on in the next."""
        words: list[str] = []
        line_of: list[int] = []
        found = set()
        for number, line in enumerate(map(_plain, lines)):
            words += _WORD.findall(line)
            line_of += [number] * (len(words) - len(line_of))
            if not self._marks.isdisjoint(_UNBROKEN.findall(line)):
                found.add(number)
        for length, known in self._runs.items():
            for start, run in enumerate(_runs(words, length)):
                if run in known:
                    found.update(line_of[start : start + length])
        return found


def _runs(words: list[str], length: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[skip:] for skip in range(length)), strict=False)


def _plain(text: str) -> str:
    if "\\" in text:
        text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
        # JSON writes an emoji as two escapes, which this joins.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return fold_case(text)
