"""Commits that are held for a second person, and what people said about them."""

from typing import ClassVar

from eventlog.events.base import Value
from eventlog.events.tickets import TicketEvent
from eventlog.events.triggers import TriggerEvent
from eventlog.texts import Text
from eventlog.vocabulary import VerdictFault


class Need(Value, frozen=True, kw_only=True):
    """What a push does to the paths of one approval rule, as digests. An approval covers exactly this."""

    rule: str
    """Its key in the policy, such as `sources.gh.approvals.infra`."""
    before: str
    """How the branch changed those paths before the push."""
    after: str
    detours: tuple[str, ...] = ()
    """One for each new commit that writes a version which the branch does not end with."""


class ApprovalRequested(TicketEvent, frozen=True, kw_only=True):
    """Nothing was pushed. It replaces any commit that was held before."""

    type: ClassVar = "approval.requested"

    commit: str
    policy: str
    places: tuple[str, ...]
    """Those whose approvals apply: of the request, and of the work."""
    needs: tuple[Need, ...]
    """Every rule that is touched, including those that an earlier approval covers."""
    files: Text
    diff: Text


class _VerdictCounted(TicketEvent, frozen=True, kw_only=True):
    trigger: str
    commit: str
    rules: tuple[str, ...]
    """The keys of the touched rules that have the sender in `by`."""
    sender: str
    sender_id: str | None = None
    policy: str


class ApprovalGiven(_VerdictCounted, frozen=True, kw_only=True):
    type: ClassVar = "approval.given"


class ApprovalRejected(_VerdictCounted, frozen=True, kw_only=True):
    """The commit stays held. Its sender's own earlier approvals for the Ticket end."""

    type: ClassVar = "approval.rejected"


class ApprovalIgnored(TriggerEvent, frozen=True, kw_only=True):
    """An `approve` or `reject` that does not count."""

    type: ClassVar = "approval.ignored"

    reason: VerdictFault
    tickets: tuple[str, ...] = ()
    """The Ticket that it seems to be meant for, if there is one."""
