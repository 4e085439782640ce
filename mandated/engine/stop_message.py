"""Telling "stop" from a sentence that merely begins with it."""

import re
from typing import Final, NamedTuple

_MENTION: Final = r"@(?:(?!停)[\w\[\]-]|\.(?=\w))++"
_END_OF_WORD: Final = r"(?![a-z0-9_])"
_TICKET: Final = rf"T-[0-9]{{1,12}}{_END_OF_WORD}"
_SPACE: Final = r"[^\S\r\n]"
# Ids count after a comma only if the clause ends with them: "Stop, T-2 has done this" names no Ticket to stop.
_NAMED: Final = rf"(?:(?:[,:，：、]|and){_SPACE}*+)?{_TICKET}"
_FILLER: Final = rf"(?:please|it|now){_END_OF_WORD}|{_MENTION}"
# ASCII marks also stand inside `stop.sh` and `cancel:all`, so they end a clause only before a space or the end.
_CLAUSE_END: Final = r"$|[\r\n]|[.,;:!?]++(?![\w/])|[,!?]|[。，；：！？、…—–]|(?<=[停止])[.;:]|(?<=\s)--?\s"
_STOP: Final = re.compile(
    rf"[\s\ufeff]*+(?:{_MENTION}[\s,:，：]*+)*+(?:(?:please{_END_OF_WORD}|请)[\s,]*+)?"
    rf"(?:停止|停|(?:stop|cancel){_END_OF_WORD})"
    rf"(?P<rest>(?:{_SPACE}*+(?:{_NAMED}|{_FILLER})){{0,50}})"
    rf"{_SPACE}*+(?:{_CLAUSE_END})",
    re.IGNORECASE,
)
_TICKETS: Final = re.compile(rf"{_MENTION}|({_TICKET})", re.IGNORECASE)


class Stop(NamedTuple):
    tickets: tuple[str, ...] = ()


def read_stop(text: str) -> Stop | None:
    found = _STOP.match(text)
    if found is None:
        return None
    return Stop(tuple(dict.fromkeys(id.upper() for id in _TICKETS.findall(found["rest"]) if id)))
