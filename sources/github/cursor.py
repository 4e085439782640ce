"""How far polling has read. It is committed with the Triggers that it accounts for."""

from datetime import datetime, timedelta
from typing import Final

import msgspec
from msgspec.structs import replace

OVERLAP: Final = timedelta(minutes=2)
"""Read again each time: times are whole seconds, and a change can show up later than a newer one."""


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    """How far a listing of changes had come when it was cut short."""

    feed: int
    next_page: str | None = None
    newest: datetime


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
    listing: Listing | None = None
    pending: dict[int, datetime] = {}
    """Issues that have changed and are still to be read, each from this time on."""

    @property
    def start(self) -> datetime:
        return max(self.floor, self.newest - OVERLAP)


class Cursor(msgspec.Struct, kw_only=True):
    entries: dict[str, datetime] = {}
    """Since when each entry of `repositories` has been listened to, by GitHub's clock."""
    undated: dict[str, datetime] = {}
    """The same by the host's clock, for new entries, until GitHub has answered and so told its time."""
    not_before: datetime | None = None
    """No `undated` entry counts from earlier than this."""
    listed_at: datetime | None = None
    """When the repositories behind `owner/*` were last listed."""
    positions: dict[int, Position] = {}
    """By the repository's id, which outlasts its name."""

    def adopt(self, now: datetime, host_now: datetime) -> None:
        """Put all times on GitHub's clock, which showed `now` when the host's showed `host_now`."""
        # GitHub tells whole seconds. Within that second, the host knows better.
        ahead = timedelta() if now == host_now.replace(microsecond=0) else host_now - now
        for entry, since in self.undated.items():
            self.entries[entry] = max(since - ahead, self.not_before or since - ahead).replace(microsecond=0)
        self.undated, self.not_before = {}, None
        # A time in the future would hide all that is written until then.
        self.entries = {entry: min(since, now) for entry, since in self.entries.items()}
        self.listed_at = self.listed_at and min(self.listed_at, now)
        for identity, position in self.positions.items():
            if position.floor > now or position.start > now:
                self.positions[identity] = replace(position, floor=min(position.floor, now), newest=now)

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str | None) -> "Cursor | None":
        try:
            return msgspec.json.decode(text or "", type=cls)
        except msgspec.DecodeError:
            return None
