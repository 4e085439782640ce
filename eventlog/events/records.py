"""What an agent did and what it pushed. These can be large, so they are filed apart from the Ticket's own events."""

from typing import ClassVar

from eventlog.events.base import Event
from eventlog.instants import Instant
from eventlog.texts import Text


def turn_subject(ticket: str, turn: int) -> str:
    return f"{ticket}/turn:{turn}"


def diff_subject(ticket: str, commit: str) -> str:
    return f"{ticket}/diff:{commit}"


class WorkRecord(Event, frozen=True, kw_only=True):
    """Its texts consist of lines, and `redact` removes only the lines that quote."""

    ticket: str
    is_copy: bool = False
    """`redact` made it. It takes the place of the earlier event with the same subject and `part`."""

    @property
    def part(self) -> int:
        """Orders the events of one subject."""
        return 0


class TranscriptRecorded(WorkRecord, frozen=True, kw_only=True):
    """What a turn did since its last such event."""

    type: ClassVar = "transcript.recorded"

    turn: int
    end: int
    """How many bytes of the turn's recording are in the log with this event."""
    lines: Text | None = None
    tool_calls: Text | None = None
    hosts: Text | None = None
    """Like `tool_calls`, one JSON object on each line."""
    imported: bool = False
    """It comes from a file that release 0.1 wrote, which anyone with access to the home could have changed."""
    written_at: Instant | None = None
    """Set if the event was appended later, by an import, a restore or a redaction."""
    request: str | None = None
    """Set if a restore left the Ticket behind. It takes the place of the id, which another Ticket may get."""

    @property
    def subject(self) -> str:
        return turn_subject(self.request or self.ticket, self.turn)

    @property
    def part(self) -> int:
        return self.end


class DiffRecorded(WorkRecord, frozen=True, kw_only=True):
    """The Ticket's branch after a push, compared with its base."""

    type: ClassVar = "diff.recorded"

    commit: str
    diff: Text

    @property
    def subject(self) -> str:
        return diff_subject(self.ticket, self.commit)
