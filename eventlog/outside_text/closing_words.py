"""Keeps an agent's words from closing or reopening other people's issues when its work is merged."""

import html
import re
from collections.abc import Collection
from typing import Final

_FILLER: Final = "issue "

_KEYWORD: Final = r"(?<![a-z0-9])(?:clos(?:e[sd]?)|fix(?:e[sd])?|resolv(?:e[sd]?)|reopen(?:s|ed)?)"
_GAP: Final = r"""(?:[\s:*_~`("'\\>\u200b-\u200d\u2060]++|(?=[#!\[<&]))"""
_NUMBER: Final = r"(?:[#!]|gh-|/(?:issues|pulls?)/)[0-9]"
_REFERENCE: Final = rf"(?:https?://[\w.:-]{{1,255}}+)?[\w./-]{{0,300}}?{_NUMBER}[\w/%]*+"
# A link, a tag or an entity can stand for any reference in the text.
_CLOSING: Final = re.compile(rf"{_KEYWORD}{_GAP}(?=(?P<reference>{_REFERENCE})|[\[<]|&#?\w+;)", re.IGNORECASE)
_ANY_REFERENCE: Final = re.compile(rf"(?<![\w./-]){_REFERENCE}", re.IGNORECASE)
_STYLE: Final = re.compile(r"[*~`\\]")
_DISGUISE: Final = re.compile(r"&(?=#|[a-z]+;)(?!amp;|lt;)|(?<=\S)[*~`\\](?=\S)", re.IGNORECASE)


def without_closing_words(text: str, own_issue: Collection[str] = ()) -> str:
    """Turn `fixes #57` into `fixes issue #57`, which no forge acts on. `own_issue` are the spellings that may stay.

    Code is changed too, because a squash merge copies it into a commit message, where it is plain text.
    """
    own = {spelling.lower() for spelling in own_issue}
    text = _separate(text, own)
    # Markup inside a keyword or a reference, as in `f&#105;xes`, is gone by the time that the forge reads it.
    shown = _STYLE.sub("", html.unescape(text))
    if any(found["reference"] and found["reference"].lower() not in own for found in _CLOSING.finditer(shown)):
        return _separate(_DISGUISE.sub(lambda mark: f"{mark[0]} ", text), own)
    return text


def _separate(text: str, own: set[str]) -> str:
    if not _CLOSING.search(text):
        return text
    names_others = any(found[0].lower() not in own for found in _ANY_REFERENCE.finditer(html.unescape(text)))

    def separated(found: re.Match[str]) -> str:
        is_other = found["reference"].lower() not in own if found["reference"] else names_others
        space = " " if found[0][-1].isalpha() or found[0].endswith(":") else ""
        return f"{found[0]}{space}{_FILLER}" if is_other else found[0]

    return _CLOSING.sub(separated, text)
