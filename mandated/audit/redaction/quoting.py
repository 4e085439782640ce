"""Telling whether a text repeats another's words, however it was cased, wrapped or escaped."""

import html
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import filterfalse
from typing import Final
from unicodedata import category
from urllib.parse import unquote

from eventlog.outside_text.invisible import without_invisible
from eventlog.policy import fold_case
from mandated.assessment.words import UNSPACED

_WORDS_IN_A_ROW: Final = 5
_SHORTEST_BYTES: Final = 6
_SHORTEST_RUN: Final = 8
_LONGEST_PLAIN_WORD: Final = 12
_MOST_REMEMBERED: Final = 100_000
_LONGEST_REMEMBERED: Final = 60
_BUCKETS: Final = 2**17

_UNICODE_ESCAPE: Final = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))?")
_SPACE_ESCAPE: Final = re.compile(r"\\[nrtbf]?")
_PUNCTUATION_ESCAPE: Final = re.compile(r"\\(?=[^\w\s]|_)")
_BACKSLASHES: Final = re.compile(r"\\{2,}")
_ENTITY: Final = re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]{2,31});")
_SCHEME: Final = re.compile(r"https?://(?:www\.)?")
# To `\w`, the accents and vowel signs of Indian scripts are no letters.
_WORD: Final = re.compile(rf"(?:[^\W{UNSPACED}]++|[\u0900-\u0963\u0966-\u0dff]++)++|[^\x00-\x7f\s]")
_ASCII_WORDS: Final = bytes(code if _WORD.match(chr(code)) else ord(" ") for code in range(128)).ljust(256)
_RUN: Final = re.compile(rf"\S{{{_SHORTEST_RUN},}}")
_POSSIBLE_SECRET: Final = re.compile(rf"[^\W_{UNSPACED}]{{4,}}")
# What a sentence puts around a word.
_OPENING: Final = "([{<\"'`*_“‘«（「"
_CLOSING: Final = ")]}>\"'`*_”’»）」"
_STOP: Final = re.compile(r"(?:\.\.\.|[.,;:!?…。，；：！？、])\Z")


class _Phrases:
    """Phrases of one length. One sender can have written millions, so only a hash of eight bytes is kept of each.

    If two phrases have the same hash, a text too many counts as a quotation, but never one too few.
    """

    def __init__(self, length: int) -> None:
        self.length = length
        self._buckets: defaultdict[int, array[int]] = defaultdict(partial(array, "q"))
        self._longest_words: set[str] = set()
        """Of each phrase. A text that has none of them needs no closer look."""

    def add(self, words: list[str]) -> None:
        for phrase in self._all_in(words):
            self._longest_words.add(max(phrase, key=len))
            if (hashed := hash(phrase)) not in (bucket := self._buckets[hashed % _BUCKETS]):
                bucket.append(hashed)

    def starts_in(self, words: list[str]) -> Iterator[int]:
        if self._longest_words.isdisjoint(words):
            return iter(())
        bucket, hashes = self._buckets.get, map(hash, self._all_in(words))
        return (start for start, hashed in enumerate(hashes) if hashed in bucket(hashed % _BUCKETS, ()))

    def _all_in(self, words: list[str]) -> Iterator[tuple[str, ...]]:
        return zip(*(words[skip:] for skip in range(self.length)), strict=False)


class Quotations:
    """What counts as quoting some texts:

    - eight or more characters without a space, unless they are a plain word of at most twelve letters
    - five words in a row, or the whole of a shorter text, unless that is as short as "ok" or "+1"
    - any of `words`
    """

    def __init__(self, texts: Iterable[str], words: Iterable[str] = ()) -> None:
        self._phrases: dict[int, _Phrases] = {}
        self._own_words: set[str] = set()
        runs: set[str] = set()
        for text in texts:
            spellings = _spellings(text)
            found = _words(spellings)
            if len("".join(found).encode()) >= _SHORTEST_BYTES or re.search("[0-9]{4}", text):
                length = min(len(found), _WORDS_IN_A_ROW)
                if length not in self._phrases:
                    self._phrases[length] = _Phrases(length)
                self._phrases[length].add(found)
            # Every link begins alike.
            runs.update(run for spelling in spellings for run in _RUN.findall(_SCHEME.sub(" ", spelling)))
            self._own_words |= _possible_secrets(text)
        # Each piece of a run counts, since a quotation may take the password out of `password=...`, or cut it short.
        self._pieces = {piece for run in runs if not _is_plain_word(run) for piece in _pieces(run)}
        self._given = re.compile(pattern) if (pattern := "|".join(map(_as_pattern, words))) else None
        self._harmless: set[str] = set()
        """Runs that share nothing. A redaction reads every text in the log, and those repeat the same words."""

    def found_in(self, text: str) -> bool:
        spellings = _spellings(text)
        if any(map(self._has_word_or_run, spellings)):
            return True
        words = _words(spellings)
        return any(True for phrases in self._phrases.values() for _ in phrases.starts_in(words))

    def lines_with_any(self, lines: Sequence[str]) -> set[int]:
        """The indexes of the lines that hold a quotation, or a part of one that goes on in the next."""
        words: list[str] = []
        line_of: list[int] = []
        found = set()
        for number, line in enumerate(lines):
            spellings = _spellings(line)
            words += _words(spellings)
            line_of += [number] * (len(words) - len(line_of))
            if any(map(self._has_word_or_run, spellings)):
                found.add(number)
        for phrases in self._phrases.values():
            for start in phrases.starts_in(words):
                found.update(line_of[start : start + phrases.length])
        return found

    def words_in(self, text: str) -> set[str]:
        """Single words that this text shares with the quoted ones. Only a person can tell if one is a secret."""
        return self._own_words & _possible_secrets(text)

    def _has_word_or_run(self, spelling: str) -> bool:
        if self._given and self._given.search(spelling):
            return True
        for run in filterfalse(self._harmless.__contains__, spelling.split() if self._pieces else ()):
            if self._shares_run(run):
                return True
            if len(run) <= _LONGEST_REMEMBERED and len(self._harmless) < _MOST_REMEMBERED:
                self._harmless.add(run)
        return False

    def _shares_run(self, run: str) -> bool:
        if self._pieces.isdisjoint(_pieces(run)):
            return False
        shared = "".join("x" if piece in self._pieces else " " for piece in _pieces(run))
        spans = (stretch.span() for stretch in re.finditer("x+", shared))
        return not all(_is_plain_word(run[start : end + _SHORTEST_RUN - 1]) for start, end in spans)


def _spellings(text: str) -> list[str]:
    """The text as it is, and with its escapes undone. A password may itself look like an escape."""
    if "\\" not in text and "&" not in text and "%" not in text:
        return [fold_case(spelling) for spelling in dict.fromkeys((text, without_invisible(text)))]
    decoded = text
    if "\\" in text:
        decoded = _UNICODE_ESCAPE.sub(_unescaped, text)
        # JSON writes an emoji as two escapes, which this joins.
        decoded = decoded.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    bare = unquote(_ENTITY.sub(lambda entity: html.unescape(entity[0]), _PUNCTUATION_ESCAPE.sub("", decoded)))
    spellings = dict.fromkeys((_BACKSLASHES.sub(r"\\", text), decoded, without_invisible(bare)))
    return [fold_case(spelling) for spelling in spellings]


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(code, 16)) if (code := escape[1] or escape[2]) else "\\"


def _words(spellings: list[str]) -> list[str]:
    text = _SPACE_ESCAPE.sub(" ", spellings[-1])
    # The table gives the same words as the pattern, many times faster.
    return text.encode().translate(_ASCII_WORDS).decode().split() if text.isascii() else _WORD.findall(text)


def _possible_secrets(text: str) -> set[str]:
    plain = _SPACE_ESCAPE.sub(" ", _spellings(text)[-1])
    short = (word for word in map(_bare, set(plain.split())) if 4 <= len(word) < _SHORTEST_RUN)
    return {*_POSSIBLE_SECRET.findall(plain), *short}


def _as_pattern(word: str) -> str:
    """A short word counts only as a whole word, though `\\n` may come before it."""
    pattern, letter = re.escape(word := fold_case(word.strip())), rf"[^\W\d_{UNSPACED}]"
    if len(word) >= _SHORTEST_RUN or not re.fullmatch(f"{letter}+", word):
        return pattern
    return rf"(?:(?<!{letter})|(?<=\\[nrt])){pattern}(?!{letter})"


def _pieces(run: str) -> list[str]:
    return [run[start : start + _SHORTEST_RUN] for start in range(len(run) - _SHORTEST_RUN + 1)]


def _bare(run: str) -> str:
    return _STOP.sub("", run.lstrip(_OPENING).rstrip(_CLOSING)).rstrip(_CLOSING)


def _is_plain_word(run: str) -> bool:
    word = re.sub("['’]", "", _bare(run), count=1)
    return len(word) <= _LONGEST_PLAIN_WORD and all(category(letter)[0] in "LM" for letter in word)
