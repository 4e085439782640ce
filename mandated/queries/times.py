"""Times as people type them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Final

from eventlog.instants import Instant, instant
from eventlog.untrusted import BadInput

_UNITS: Final = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_time(text: str) -> Instant:
    """A date, a time, or an age such as `7d`. Without a zone it is UTC, like every time that is shown."""
    try:
        if age := re.fullmatch(r"([0-9]+)([mhdw])", text.strip()):
            return instant(datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])}))
        moment = datetime.fromisoformat(text.strip())
        return instant(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise BadInput(f"`{text}` is not a time; write 2026-03-01, 2026-03-01T09:30Z or an age such as 7d") from None


def parse_moment(text: str) -> int | Instant:
    """A position in the log, or a time."""
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text.strip()) else parse_time(text)
