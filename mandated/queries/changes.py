"""`changes`: one row for each merge of the agent's work."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Annotated, Final

from msgspec import Meta, Struct

from eventlog.instants import Instant
from eventlog.vocabulary import Flag, ReviewFault
from mandated.queries.answers import view_of
from mandated.queries.filters import Filter, ListQuery, Place, Reach, is_in_place
from projections.queries import changes as stored
from projections.queries.lists import Window
from projections.records import Change
from projections.snapshot import Snapshot

FLAG_MEANINGS: Final[dict[Flag, str]] = {
    "unreviewed": "the merged head had no independent review",
    "reviewer_directed": "its only independent reviewers had also directed the agent",
    "requester_unmatched": "the request came from another Source, so the reviewer may be the requester",
    "after_stop": "the Mandate had been withdrawn",
    "requester_removed": "the policy no longer admitted the requester",
    "unlisted_input": "the agent read a follow-up from someone unlisted",
    "foreign_commits": "it has commits that the host did not push",
    "unsandboxed": "a turn ran without the sandbox, or with an open network",
}
FAULT_MEANINGS: Final[dict[ReviewFault, str]] = {
    "bot": "the reviewer is a bot",
    "requester": "the reviewer is the requester",
    "no_access": "the reviewer was not listed, and not known to have write access",
    "unknown_commit": "it is not known to be of the merged head",
    "other_commit": "another commit was merged",
}
CHANGE_FIELDS: Final = (
    *("ticket", "place", "pull_request", "url", "merged_at", "merged_by", "merge_commit", "head", "requester"),
    *("directed_by", "policy", "executor", "agent", "model", "reviews", "approvals", "flags"),
    *("tickets", "request", "foreign_commits", "left_behind"),
)
"""The columns of the CSV."""


class ChangeFilter(Filter, frozen=True, kw_only=True):
    place: Place = None
    flagged: Annotated[bool, Meta(description="Only those with a flag.")] = False


class ReviewView(Struct):
    by: str
    commit: str | None
    independent: bool | None
    fault: ReviewFault | None

    def __str__(self) -> str:
        return f"{self.by}@{self.commit}" if self.commit else self.by


class ApprovalView(Struct):
    by: str
    commit: str
    rules: list[str]

    def __str__(self) -> str:
        return f"{self.by}@{self.commit}"


class ChangeRow(Struct):
    """None: it was not recorded. `ticket`, `request`, `requester` and `policy` are those of the oldest Ticket."""

    ticket: str
    place: str
    pull_request: str
    url: str | None
    merged_at: Instant
    merged_by: str | None
    merge_commit: str | None
    head: str | None
    requester: str | None
    directed_by: tuple[str, ...] | None
    policy: str | None
    executor: str | None
    agent: str | None
    model: str | None
    reviews: tuple[ReviewView, ...] | None
    approvals: tuple[ApprovalView, ...] | None
    flags: tuple[Flag, ...]
    tickets: tuple[str, ...]
    request: str
    foreign_commits: tuple[str, ...] | None
    left_behind: bool
    """A restore did not copy the Ticket, so its id may belong to another by now."""
    notice: str
    """The Trigger that reported the merge."""
    position: int


def change_row(change: Change) -> ChangeRow:
    recorded, parts = change.recorded, change.recorded.contributions
    # Whoever asked for a later Ticket on the pull request has directed the work too.
    directors = [name for each in parts for name in each.directed_by or ()]
    directors += [each.requester for each in parts[1:] if each.requester and each.requester != change.requester]
    return view_of(
        change,
        ChangeRow,
        directed_by=None if all(each.directed_by is None for each in parts) else tuple(dict.fromkeys(directors)),
        reviews=_reviews(change),
        approvals=_approvals(change),
        flags=recorded.flags,
        tickets=tuple(each.ticket for each in parts),
        request=parts[0].request,
        notice=recorded.trigger,
        foreign_commits=recorded.foreign_commits,
        left_behind=parts[0].left_behind,
    )


def _reviews(change: Change) -> tuple[ReviewView, ...] | None:
    if (checked := change.recorded.reviews) is not None:
        return tuple(ReviewView(each.by, each.commit, each.fault is None, each.fault) for each in checked)
    named = change.reported.reviews
    return None if named is None else tuple(ReviewView(each.by, None, None, None) for each in named)


def _approvals(change: Change) -> tuple[ApprovalView, ...] | None:
    known = [each.approvals for each in change.recorded.contributions if each.approvals is not None]
    rules: dict[tuple[str, str], list[str]] = {}
    for approval in (approval for approvals in known for approval in approvals):
        rules.setdefault((approval.by, approval.commit), []).append(approval.rule)
    return tuple(ApprovalView(by, commit, its) for (by, commit), its in rules.items()) if known else None


def _matching(state: Snapshot, wanted: ChangeFilter, window: Window) -> Iterator[Change]:
    found = stored.changes(state, window, wanted.span, flagged=wanted.flagged)
    is_there = cache(partial(is_in_place, state, wanted.place))
    return (change for change in found if is_there(change.place))


def _scan(state: Snapshot, wanted: ChangeFilter, window: Window) -> Iterator[ChangeRow]:
    return map(change_row, _matching(state, wanted, window))


def _count(state: Snapshot, wanted: ChangeFilter, window: Window) -> int:
    by_place = stored.count_by_place(state, wanted.span, flagged=wanted.flagged)
    return sum(count for place, count in by_place if is_in_place(state, wanted.place, place))


def _reach(state: Snapshot, wanted: ChangeFilter) -> Reach:
    return Reach(range(1, (state.through or state.log.head().position) + 1), None)


CHANGES: Final = ListQuery("changes", ChangeFilter, ChangeRow, _scan, lambda _, row: row.position, _reach, _count)
