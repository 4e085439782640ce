"""How far polling has read. The cursor is committed together with the Triggers that it covers."""

from datetime import datetime, timedelta
from typing import Final

import msgspec

OVERLAP: Final = timedelta(minutes=2)
"""Each round reads this much again: times are whole seconds, and a change can appear after a newer one."""


class ListingProgress(msgspec.Struct, frozen=True, kw_only=True):
    """Where to resume a listing of changes that was interrupted."""

    feed: int
    next_page: str | None = None
    newest: datetime
    began: datetime | None = None
    """When its first page was read."""


class Position(msgspec.Struct, kw_only=True):
    """How far one repository has been read."""

    name: str
    floor: datetime
    """Nothing written before this is ever passed on."""
    newest: datetime
    """The latest change seen, by the forge's clock. While it stays the same, so do the URLs, and caching works."""
    seen: dict[int, frozenset[str]] = {}
    """What was already handled inside the overlap, by issue number; 0 is the default branch.

    The log refuses duplicates, but it would accept a comment that was dropped earlier and whose Thread is now watched.
    """
    pull_requests: frozenset[int] = frozenset()
    """The Tickets' pull requests that have been read from their beginning."""
    listing: ListingProgress | None = None
    pending: dict[int, datetime] = {}
    """Issues that have changed and are still to be read, each from this time on."""

    @property
    def start(self) -> datetime:
        return max(self.floor, self.newest - OVERLAP)


class Cursor(msgspec.Struct, kw_only=True):
    entries: dict[str, datetime] = {}
    """For each entry of `repositories`, the earliest time to read a new repository from, by the forge's clock."""
    undated: dict[str, datetime] = {}
    """Like `entries`, but by the host's clock: for new entries, until the forge's first response gives its time."""
    not_before: datetime | None = None
    """No `undated` entry counts from earlier than this."""
    listed_at: datetime | None = None
    """When the repositories behind `owner/*` were last listed."""
    positions: dict[int, Position] = {}
    """By repository id, which survives a rename."""

    def use_forge_clock(self, now: datetime, host_now: datetime) -> None:
        """Convert all times to the forge's clock, which showed `now` when the host's showed `host_now`."""
        # The forge gives only whole seconds. If the host's clock agrees with it, the host's is more exact.
        ahead = timedelta() if now == host_now.replace(microsecond=0) else host_now - now
        for entry, since in self.undated.items():
            self.entries[entry] = max(since - ahead, self.not_before or since - ahead).replace(microsecond=0)
        self.undated, self.not_before = {}, None
        # A time in the future would hide all that is written until then.
        self.entries = {entry: min(since, now) for entry, since in self.entries.items()}
        self.listed_at = self.listed_at and min(self.listed_at, now)
        for position in self.positions.values():
            if position.floor > now or position.start > now:
                position.floor, position.newest = min(position.floor, now), now

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str | None) -> "Cursor | None":
        try:
            return msgspec.json.decode(text or "", type=cls)
        except msgspec.DecodeError:
            return None
