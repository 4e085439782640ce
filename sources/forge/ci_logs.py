"""What an agent is told about a failed check."""

import re
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Final

from msgspec.structs import replace

from eventlog.arrivals import Arrival, source_of
from eventlog.masking import Secrets
from eventlog.outside_text.invisible import without_invisible
from sources.port import SourceError

MAX_LOGS: Final = 5
_TAIL_LINES: Final = 80
TAIL_CHARACTERS: Final = 6_000
_TIMESTAMP: Final = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ")
# Colours and cursor moves, titles and links, and the short codes of ECMA-48.
_TERMINAL_CODE: Final = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]?|\x1b[\]PX^_][^\x07\x1b\n]*+\x07?|\x1b[ -/]*+[0-~]?"
)
_FIRST_WORD: Final = re.compile(r"\S{0,500}")


def with_details(failure: Arrival, name: str, details: Sequence[str | None]) -> Arrival:
    """It gets a key of its own, because the log holds the failure without these details."""
    text = "\n\n".join(filter(None, [failure.text, *(_plain(each) for each in details if each)]))
    return replace(failure, key=f"{source_of(failure.key)}:{name}-log", text=text)


async def log_tail(log: AsyncIterator[str]) -> str:
    """The lines up to the log's last error. What follows that is only the runner cleaning up."""
    lines: deque[str] = deque(maxlen=_TAIL_LINES)
    until_error: list[str] = []
    try:
        async for line in log:
            lines.append(_end_of(_TIMESTAMP.sub("", line), 2 * TAIL_CHARACTERS))
            if "##[error]" in line:
                until_error = list(lines)
    except SourceError as error:
        return f"Its log could not be read: {error}"
    return "The end of its log:\n" + _end_of(_plain("\n".join(until_error or lines)), TAIL_CHARACTERS)


def _plain(output: str) -> str:
    """The service masks its own secrets afterwards, when no code can split one. This masks passwords in addresses."""
    return Secrets(()).mask(without_invisible(_TERMINAL_CODE.sub("", output)))


def _end_of(text: str, characters: int) -> str:
    """A word that is cut goes altogether, because the rest of a secret would not be recognized."""
    return text if len(text) <= characters else _FIRST_WORD.sub("", text[-characters:], count=1)
