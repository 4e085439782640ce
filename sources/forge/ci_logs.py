"""What an agent is told about a failed check."""

import re
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Final

from msgspec.structs import replace

from eventlog.arrivals import Arrival, source_of
from sources.port import SourceError

MAX_LOGS: Final = 5
_TAIL_LINES: Final = 80
TAIL_CHARACTERS: Final = 6_000
_LOG_NOISE: Final = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[\d;]*[A-Za-z]", re.MULTILINE)


def with_details(failure: Arrival, name: str, details: Sequence[str | None]) -> Arrival:
    """It gets a key of its own, because the log holds the failure without these details."""
    text = "\n\n".join(filter(None, [failure.text, *details]))
    return replace(failure, key=f"{source_of(failure.key)}:{name}-log", text=text)


async def log_tail(log: AsyncIterator[str]) -> str:
    """The lines up to the log's last error. What follows that is only the runner cleaning up."""
    lines: deque[str] = deque(maxlen=_TAIL_LINES)
    until_error: list[str] = []
    try:
        async for line in log:
            lines.append(line[:TAIL_CHARACTERS])
            if "##[error]" in line:
                until_error = list(lines)
    except SourceError as error:
        return f"Its log could not be read: {error}"
    return "The end of its log:\n" + _LOG_NOISE.sub("", "\n".join(until_error or lines))[-TAIL_CHARACTERS:]
