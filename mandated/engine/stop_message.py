"""Telling "stop" from a sentence that merely begins with it."""

import re
from typing import Final, NamedTuple

_MENTION: Final = r"@(?:(?!停)[\w\[\]-]|\.(?=\w))++"
_END_OF_WORD: Final = r"(?![a-z0-9_])"
_FILLER: Final = rf"(?:please|it|now){_END_OF_WORD}|{_MENTION}"
_SPACE: Final = r"[^\S\r\n]"
# ASCII marks also stand inside `stop.sh` and `cancel:all`, so they end a clause only before a space or the end.
_CLAUSE_END: Final = r"$|[\r\n]|[.,;:!?]++(?![\w/])|[,!?]|[。，；：！？、…—–]|(?<=[停止])[.;:]"
_STOP: Final = re.compile(
    rf"[\s\ufeff]*+(?:{_MENTION}[\s,:，：]*+)*+(?:(?:please{_END_OF_WORD}|请)[\s,]*+)?"
    rf"(?:停止|停|(?:stop|cancel){_END_OF_WORD})"
    rf"(?:{_SPACE}*+(?:(?P<ticket>T-[0-9]{{1,12}}){_END_OF_WORD}|{_FILLER}))*"
    rf"{_SPACE}*+(?:{_CLAUSE_END})",
    re.IGNORECASE,
)


class Stop(NamedTuple):
    ticket: str | None


def read_stop(text: str) -> Stop | None:
    found = _STOP.match(text)
    if found is None:
        return None
    return Stop(found["ticket"].upper() if found["ticket"] else None)
