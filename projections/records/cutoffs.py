"""When a stop or a rejection was written, and which messages came before it."""

from typing import Protocol, Self

from eventlog.instants import Instant
from projections.records.base import Record


class _Message(Protocol):
    position: int
    sent_at: Instant
    sequence: int | None


class Cutoff(Record):
    """By the Source's clock. A forge's times are whole seconds, so another message can have the same time."""

    at: Instant
    sequence: int | None = None
    message: int = 0
    """The position of its Trigger, if it has exactly one."""
    by_command: bool = False
    """Nothing on the Thread shows when it came."""

    @classmethod
    def of(cls, message: _Message) -> Self:
        return cls(message.sent_at, message.sequence, message.position)

    def covers(self, message: _Message) -> bool:
        """Whether the message was written before it, or may have been."""
        if message.sent_at != self.at or message.position == self.message:
            return message.sent_at < self.at
        return message.sequence is None or self.sequence is None or message.sequence <= self.sequence

    def ties_with(self, message: _Message) -> bool:
        """Whether nothing tells which of the two was written first."""
        return message.sent_at == self.at and None in (message.sequence, self.sequence)

    def joined(self, other: "Cutoff | None") -> "Cutoff":
        """One that covers all that either of the two covers."""
        if other is None or other == self:
            return self
        if self.at != other.at:
            return self if self.at > other.at else other
        if self.sequence is None or other.sequence is None:
            return Cutoff(self.at, by_command=self.by_command or other.by_command)
        return self if self.sequence > other.sequence else other
