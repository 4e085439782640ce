"""Recognizes a stop message, as opposed to a sentence that only begins with that word."""

import re
from typing import Final, NamedTuple

from eventlog.outside_text.visible import visible_text

_READ_CHARACTERS: Final = 4_000
"""How much is read after any quotation, so that no message is expensive to check."""

_STOP_WORDS: Final = ("stop", "cancel", "停")
# Mail programs put a line such as "On Monday, Bob wrote:" above what they quote.
_QUOTATION: Final = re.compile(r"[\s\ufeff]*+(?:(?:[^\r\n]{0,200}wrote:\s*+)?>[^\r\n]*+\s*+)*+")
_EMPHASIS: Final = re.compile(
    r"\*++(?=\S)|(?<=[^\s*])\*++|(?<![a-z0-9])_++|(?<!_)_++(?![a-z0-9])|</?(?:b|i|u|em|strong)>|^#{1,6} ", re.IGNORECASE
)
# The acknowledgement says: Reply "stop". People copy that with its quotation marks.
_ONLY_QUOTED: Final = re.compile(r"""["'`“‘「](stop|cancel|停止|停)["'`”’」](?=[.!]?\s*+$)""", re.IGNORECASE)

MENTION: Final = r"@(?:(?!停)[\w\[\]-]|\.(?=\w))++"
_END_OF_WORD: Final = r"(?![a-z0-9_])"
_TICKET: Final = rf"T-[0-9]{{1,12}}{_END_OF_WORD}"
SPACE: Final = r"[^\S\r\n]"
# Ids count after a comma only if the clause ends with them: "Stop, T-2 has done this" names no Ticket to stop.
_NAMED: Final = rf"(?:(?:[,:，：、]|and|on){SPACE}*+)?{_TICKET}"
_PLEASE: Final = "please|pls|plz"
_FILLER_WORDS: Final = (
    rf"{_PLEASE}|(?:on{SPACE}++)?(?:it|(?:this|that)(?:{SPACE}++(?:issue|pr|task|ticket))?)"
    rf"|(?:right{SPACE}++)?now|immediately|everything|work(?:ing)?"
)
_FILLER: Final = rf"(?:{_FILLER_WORDS}){_END_OF_WORD}|{MENTION}"
# ASCII marks also stand inside `stop.sh` and `cancel:all`, so they end a clause only before a space or the end.
CLAUSE_END: Final = r"$|[\r\n]|[.,;:!?]++(?![\w/])|[,!?]|[。，；：！？、…—–]|(?<=[停止])[.;:]|(?<=\s)--?\s"
_EMOJI: Final = r"[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]|(?<=\s):\w++:"
_AFTERTHOUGHT: Final = rf"(?:(?:{_EMOJI}){SPACE}*+)++|(?<=\s)\([^()\r\n]*+\)[.!]?{SPACE}*+"
LEAD_IN: Final = rf"\s*+(?:(?:{MENTION}|(?:{_PLEASE}|hey|hi|ok|okay){_END_OF_WORD}|请|{_EMOJI})[\s,:，：]*+)*+"
_STOP: Final = re.compile(
    rf"{LEAD_IN}/?(?:停止|停|(?:stop|cancel){_END_OF_WORD})"
    rf"(?P<rest>(?:{SPACE}*+(?:{_NAMED}|{_FILLER})){{0,50}})"
    rf"{SPACE}*+(?:{CLAUSE_END}|(?:{_AFTERTHOUGHT})(?:$|[\r\n]))",
    re.IGNORECASE,
)
_TICKETS: Final = re.compile(rf"{MENTION}|({_TICKET})", re.IGNORECASE)


class StopMessage(NamedTuple):
    tickets: tuple[str, ...] = ()


def contains_any(text: str, words: tuple[str, ...]) -> bool:
    """Rules most texts out, several times faster than a pattern that ignores case."""
    return any(map(text.casefold().__contains__, words))


def own_words(text: str, *, plain: bool) -> str:
    """What a reader sees after any quotation, without emphasis."""
    return _EMPHASIS.sub("", visible_text(_QUOTATION.sub("", text, count=1)[:_READ_CHARACTERS], plain=plain))


def may_be_stop(text: str) -> bool:
    return contains_any(text, _STOP_WORDS)


def read_stop(text: str, *, plain: bool = False) -> StopMessage | None:
    if not may_be_stop(text):
        return None
    found = _STOP.match(_ONLY_QUOTED.sub(r"\1", own_words(text, plain=plain)))
    if found is None:
        return None
    return StopMessage(tuple(dict.fromkeys(id.upper() for id in _TICKETS.findall(found["rest"]) if id)))
