"""How far polling has read. It is committed with the Triggers that it accounts for."""

from datetime import datetime, timedelta
from typing import Final

import msgspec

OVERLAP: Final = timedelta(minutes=2)
"""Read again each time: times are whole seconds, and a change can show up later than a newer one."""


class Position(msgspec.Struct, frozen=True, kw_only=True):
    """In one repository."""

    name: str
    floor: datetime
    """Nothing written before this is ever handed in."""
    newest: datetime
    """The latest change seen, by GitHub's clock. It stands still while the repository does, and so do the URLs."""
    seen: dict[int, frozenset[str]] = {}
    """What has been dealt with inside the overlap, by issue number; 0 is the default branch.

    The log would refuse duplicates, but not a remark that was dropped and whose Thread is watched by now.
    """
    pull_requests: frozenset[int] = frozenset()
    """The Tickets' pull requests that have been read from their beginning."""

    @property
    def start(self) -> datetime:
        return max(self.floor, self.newest - OVERLAP)


class Cursor(msgspec.Struct, kw_only=True):
    entries: dict[str, datetime] = {}
    """Since when each entry of `repositories` has been listened to."""
    listed_at: datetime | None = None
    """When the repositories behind `owner/*` were last listed."""
    positions: dict[int, Position] = {}
    """By the repository's id, which outlasts its name."""

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str | None) -> "Cursor | None":
        try:
            return msgspec.json.decode(text or "", type=cls)
        except msgspec.DecodeError:
            return None
