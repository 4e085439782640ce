"""A merge as its Source reported it, and as the host judged it."""

from typing import ClassVar, Literal

from eventlog.events.base import Event, Value
from eventlog.instants import Instant
from eventlog.vocabulary import Flag, ReviewFault


class Review(Value, frozen=True, kw_only=True):
    """A reviewer's verdict on a pull request. A review that only comments is not one."""

    by: str
    by_id: str | None = None
    """The account, as a Trigger's `sender_id` has it."""
    commit: str | None = None
    against: Literal["changes_requested", "dismissed"] | None = None
    """None for an approval. Otherwise it also ends this reviewer's earlier approvals."""
    bot: bool = False
    can_write: bool = False
    """The forge confirmed that the reviewer has write access."""


class Merge(Value, frozen=True, kw_only=True):
    """What a Source knows about a merged pull request. None: it could not tell."""

    by: str | None = None
    commit: str | None = None
    head: str | None = None
    reviews: tuple[Review, ...] | None = None
    """Those from before the merge, oldest first."""
    commits: tuple[str, ...] | None = None
    """The pull request's commits."""
    branch: str | None = None
    """The branch that was merged, unless it is in a fork."""
    base: str | None = None
    """The branch that it was merged into."""

    @classmethod
    def from_facts(cls, facts: dict[str, str] | None) -> "Merge":
        """The little that release 0.1 kept in a Trigger's `facts`."""
        facts = facts or {}
        reviews = tuple(Review(by=login) for login in facts.get("approved_by", "").split(",") if login)
        return cls(by=facts.get("merged_by"), commit=facts.get("merge_commit"), reviews=reviews or None)


class CheckedReview(Value, frozen=True, kw_only=True):
    """An approval that still stood."""

    by: str
    by_id: str | None = None
    commit: str | None = None
    fault: ReviewFault | None = None
    """Why it is no independent review. None if it is one."""
    directed: bool = False
    """The agent had read an owned message from this reviewer."""


class PushApproval(Value, frozen=True, kw_only=True):
    """A second person's approval of a held commit, which was then pushed."""

    by: str
    commit: str
    rule: str
    branch: str


class Contribution(Value, frozen=True, kw_only=True):
    """One Ticket's part in a merge. None: it was not recorded."""

    ticket: str
    request: str
    left_behind: bool = False
    """A restore did not copy the Ticket, so its id may be given to another."""
    requester: str | None = None
    policy: str | None = None
    directed_by: tuple[str, ...] | None = None
    executors: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    approvals: tuple[PushApproval, ...] | None = None


class MergeRecorded(Event, frozen=True, kw_only=True):
    """It is complete in itself, because it outlives a Ticket that a restore drops.

    A later one for the same Trigger replaces it. That happens when a push is logged after its merge.
    """

    type: ClassVar = "merge.recorded"

    trigger: str
    """The notice, whose `merge` has what the Source reported."""
    merged_at: Instant
    """By the Source's clock or, if it gave no time, when the notice first arrived."""
    place: str
    url: str | None = None
    contributions: tuple[Contribution, ...]
    """The oldest Ticket first."""
    reviews: tuple[CheckedReview, ...] | None = None
    foreign_commits: tuple[str, ...] | None = None
    flags: tuple[Flag, ...] = ()

    @property
    def subject(self) -> str:
        return self.trigger
