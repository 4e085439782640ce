"""What all events share."""

from typing import ClassVar

import msgspec

from eventlog.texts import Text


# Defaults are not stored, so they must never change: each is None, False, zero or empty.
class Value(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A part of an event."""


class Event(Value, frozen=True, kw_only=True):
    """Something that happened. The log adds its position and time."""

    type: ClassVar[str]
    """A literal name, so that classes can move and be renamed while the stored rows stay readable."""
    version: ClassVar[int] = 1

    @property
    def subject(self) -> str:
        """What the event is about. The log indexes it, so that one story is read without a scan."""
        return self.type.partition(".")[0]


class Actor(Value, frozen=True, kw_only=True):
    """Who gave a command: a system user, or a token's name."""

    actor: str
    reason: Text | None = None
