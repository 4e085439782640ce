"""What an edited text said before."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Final, NamedTuple

from msgspec.structs import replace

from sources.forge.payloads import Issue, IssueEvent, UserText

FROM_THE_START: Final = datetime.fromtimestamp(0, UTC)
LOST: Final = "(This text may have been edited later, and the earlier version cannot be read.)"


class Versions(NamedTuple):
    """The earlier states of one text."""

    written: UserText
    bodies: Sequence[tuple[datetime, str]]
    """Oldest first, each with the time at which it was written."""
    renames: Sequence[IssueEvent]

    @classmethod
    def unknown(cls, written: UserText, events: Sequence[IssueEvent]) -> "Versions":
        return cls(written, [(FROM_THE_START, LOST)], renames(written, events))

    @property
    def times(self) -> list[datetime]:
        return sorted({*(at for at, _ in self.bodies), *(event.created_at for event in self.renames)})

    def before(self, time: datetime) -> UserText:
        """The text without the edits made at `time` or later."""
        body = next((body for at, body in reversed(self.bodies) if at < time), self.bodies[0][1])
        written = replace(self.written, body=body)
        undone = next((event.rename for event in self.renames if event.created_at >= time), None)
        return replace(written, title=undone.before) if undone and isinstance(written, Issue) else written


def is_lost(written: UserText) -> bool:
    return written.body == LOST


def renames(written: UserText, events: Sequence[IssueEvent]) -> list[IssueEvent]:
    return [event for event in events if event.event == "renamed" and isinstance(written, Issue)]
