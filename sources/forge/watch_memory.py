"""What the Watch must still know after a restart. It is stored as a cursor."""

from contextlib import suppress
from datetime import datetime

import msgspec

from sources.watch_port import WatchHost


class WatchMemory(msgspec.Struct):
    merges_read_to: dict[int, datetime] = {}
    """By repository id, the time before which no merge was missed, by the forge's clock."""
    green: dict[int, dict[str, int]] = {}
    """By repository id, the commits with a Ticket's work whose status may be green, each with its pull request."""
    unread_merges: set[tuple[str, int, int]] = set()
    """The repository, its id and the number of each merge that a webhook reported while the API was failing."""

    @classmethod
    async def load(cls, host: WatchHost) -> "WatchMemory":
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(await host.cursor() or "", type=cls)
        return cls()

    async def save(self, host: WatchHost) -> None:
        await host.receive((), msgspec.json.encode(self).decode())
