"""What all events share."""

from typing import ClassVar

import msgspec

from eventlog.texts import Text
from eventlog.vocabulary import ActorKind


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


class Identity(Value, frozen=True, kw_only=True):
    """A system user, a token, a signed-in account, or the sender of a stop message that had to wait for the log."""

    actor: str
    """Its name."""
    kind: ActorKind | None = None
    """None if it is unknown, as in all that release 0.1 recorded."""
    sudo_user: str | None = None
    account: str | None = None
    """The sign-in provider's issuer and subject. Unlike a name, they never change."""


class Actor(Identity, frozen=True, kw_only=True):
    """Who gave a command, and why."""

    owner: Identity | None = None
    """For a token: who created it, or the first token in its chain."""
    reason: Text | None = None

    @property
    def behind(self) -> Identity:
        """Who answers for this actor: a token's owner, or else the actor itself."""
        return self.owner or Identity(actor=self.actor, kind=self.kind, sudo_user=self.sudo_user, account=self.account)
