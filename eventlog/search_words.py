"""The words of a text, as a search compares them. They are cut here, so that both databases find the same messages."""

import re
import unicodedata
from functools import cache
from hashlib import sha256
from operator import add
from typing import Final

from eventlog.policy import fold_case
from eventlog.word_forms import forms_of

VERSION: Final = f"1 {unicodedata.unidata_version}"
"""An index is only valid for the version that wrote it."""

_LONGEST_WORD: Final = 48
_MOST_TERMS: Final = 12
_MOST_REMEMBERED: Final = 50_000

_ASCII: Final = bytes(ord(chr(code).lower() if chr(code).isalnum() else " ") for code in range(128)) + b" " * 128
_WORD_SHAPES: Final = re.sub(rb"\S", b"x", _ASCII)
_TOO_LONG: Final = b"x" * (_LONGEST_WORD + 1)
# The `1` of `1.2.3`, or the `v1` of `v1.2.3`.
_VERSION_START: Final = re.compile(r"(?<![\w.])([vV]?(\d+))\.\d", re.ASCII)
# Accents, the vowel points of Hebrew and Arabic, and variation selectors.
_OPTIONAL_MARK: Final = re.compile(
    "[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe00-\ufe2f\U000e0100-\U000e01ef]"
)
# Unicode does not take these apart: o, l, d and h with a stroke, the dotless i, and two ligatures.
_PLAIN_LETTERS: Final = {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}


@cache
def _unspaced() -> re.Pattern[str]:
    """Thai, Lao, Burmese, Khmer, Chinese, Japanese and Korean, in which spaces do not show where a word ends.

    It is slow to compile, and most commands search nothing.
    """
    return re.compile(
        "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]+)"
    )


class _Simplified(dict[int, str]):
    """A table for `str.translate`. It goes by character, since normalizing a long run of accents takes very long."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if unicodedata.category(character) == "So":
            simple = f" {character} "
        else:
            parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
            simple = "".join(map(_simplified_part, parts))
        if len(self) < _MOST_REMEMBERED:
            self[code] = simple
        return simple


def _simplified_part(part: str) -> str:
    category = unicodedata.category(part)
    if category == "Cf" or (category[0] == "M" and _OPTIONAL_MARK.match(part)):
        return ""
    return _PLAIN_LETTERS.get(part, part) if category[0] in "LMN" else " "


_SIMPLIFIED: Final = _Simplified()


def _spaced(text: str) -> str:
    """In lower case and without accents. Only spaces separate its words and its runs of an unspaced script."""
    if text.isascii():
        return text.encode().translate(_ASCII).decode()
    return " ".join(_unspaced().split(fold_case(text.translate(_SIMPLIFIED))))


def _term(word: str) -> str:
    """Both databases limit the length of a term."""
    return word if len(word) <= _LONGEST_WORD else sha256(word.encode()).hexdigest()


def _pairs(run: str) -> list[str]:
    return list(map(add, run, run[1:]))


def terms_of(text: str) -> str:
    """What the index keeps, between spaces: each word and, of an unspaced script, each character and each pair."""
    if text.isascii() and _TOO_LONG not in text.encode().translate(_WORD_SHAPES):
        return _spaced(text)
    words = _spaced(text).split()
    terms = (term for word in words for term in ((*word, *_pairs(word)) if _unspaced().match(word) else (word,)))
    return " ".join(map(_term, terms))


class SearchWords:
    """What someone typed. A text matches if it has all of the words, in any order and in any of their forms."""

    def __init__(self, typed: str) -> None:
        words = dict.fromkeys(_spaced(typed).split())
        versions = {whole.lower(): [number, f"v{number}"] for whole, number in _VERSION_START.findall(typed)}
        runs = [word for word in words if _unspaced().match(word)]
        whole = [versions.get(word) or forms_of(word) for word in words if not _unspaced().match(word)]
        pieces = dict.fromkeys(piece for run in runs for piece in _pairs(run) or [run])
        terms = [*(list(map(_term, forms)) for forms in whole), *([piece] for piece in pieces)]
        self._runs, self._whole = runs, whole
        self.terms = sorted(terms, key=lambda forms: len(forms[0]), reverse=True)[:_MOST_TERMS]
        """What to ask the index for, each as its forms. None of them has a space, a quote or an operator."""
        self.terms_suffice = len(terms) <= _MOST_TERMS and all(len(run) <= 2 for run in runs)
        """Otherwise a text may have all the terms and still not match."""

    def found_in(self, text: str) -> bool:
        spaced = _spaced(text)
        words = set(spaced.split())
        has_the_words = all(not words.isdisjoint(forms) for forms in self._whole)
        return bool(self.terms) and has_the_words and all(run in spaced for run in self._runs)
