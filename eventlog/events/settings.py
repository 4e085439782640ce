"""What people changed about the installation."""

from typing import ClassVar

from eventlog.events.base import Actor, Event, Identity, Value
from eventlog.instants import Instant
from eventlog.policy import Policy
from eventlog.texts import Text
from eventlog.vocabulary import ListName


class PolicyChanged(Event, frozen=True, kw_only=True):
    type: ClassVar = "policy.changed"

    hash: str
    previous: str | None = None
    policy: Policy
    origin: str
    """Where it was applied from: `file`, `panel` or `api`."""
    by: Actor
    """With `approved_by`, who proposed it."""
    approved_by: Actor | None = None
    only_revokes: bool = False
    """It skipped the second person for that reason, so renamed repositories keep their old names' settings."""
    made_from: str | None = None
    """Only if a restore copied it: the version that it followed in the original log, or "" for none."""


class ProposalEvent(Event, frozen=True, kw_only=True):
    hash: str

    @property
    def subject(self) -> str:
        return "proposal"


class PolicyProposed(ProposalEvent, frozen=True, kw_only=True):
    """It waits for a second person, until it is withdrawn or the policy changes."""

    type: ClassVar = "policy.proposed"

    base: str | None = None
    policy: Policy
    origin: str
    by: Actor


class ProposalWithdrawn(ProposalEvent, frozen=True, kw_only=True):
    type: ClassVar = "policy.withdrawn"

    by: Actor


class NameReleased(Event, frozen=True, kw_only=True):
    """The name was removed from its list, so it is no longer bound to an account."""

    type: ClassVar = "name.released"

    source: str
    list: ListName
    name: str


class PromptSaved(Event, frozen=True, kw_only=True):
    type: ClassVar = "prompt.saved"

    name: str
    revision: int
    previous: int = 0
    text: Text | None = None
    """None: back to the default or, for a skill, removed."""
    default: str | None = None
    """The digest of the built-in text that this was based on."""
    origin: str
    by: Actor


class Gap(Value, frozen=True, kw_only=True):
    """Messages written in this time may have been handled, but that part of the log is lost."""

    since: Instant
    until: Instant


class Restore(Value, frozen=True, kw_only=True):
    position: int
    """Where the backup ended. The events from there to this one were carried over from the log that it replaced."""
    gap: Gap | None = None


class ServicePaused(Event, frozen=True, kw_only=True):
    type: ClassVar = "service.paused"

    by: Actor
    restore: Restore | None = None


class ServiceResumed(Event, frozen=True, kw_only=True):
    type: ClassVar = "service.resumed"

    by: Actor


class TokenCreated(Event, frozen=True, kw_only=True):
    """Its digest stays outside the log, so replaying this grants nothing."""

    type: ClassVar = "token.created"

    name: str
    role: str
    by: Actor
    fingerprint: str | None = None
    """The digest of its digest, so that no other token can be put in its place."""
    expires_at: Instant | None = None
    owner: Identity | None = None
    """Who first created it, if a restore records it again."""


class TokenRevoked(Event, frozen=True, kw_only=True):
    type: ClassVar = "token.revoked"

    name: str
    by: Actor


class TextsRedacted(Event, frozen=True, kw_only=True):
    type: ClassVar = "texts.redacted"

    triggers: tuple[str, ...]
    texts: tuple[int, ...]
    """The Triggers' own texts, and those that quote them."""
    by: Actor
    transcripts: tuple[str, ...] = ()
    """The subjects of the transcripts that were erased for their age."""
