"""The words for a merge: who merged what, who had reviewed it, and its flags."""

from collections.abc import Iterator, Sequence

from eventlog import events
from eventlog.store import LoggedEvent
from mandated.audit.why.wording import first_few, listed, name, short_id
from mandated.queries.changes import FAULT_MEANINGS, FLAG_MEANINGS, ChangeRow, ReviewView, change_row
from projections.records import Change, Trigger
from projections.snapshot import Snapshot


def merges_in(state: Snapshot, story: Sequence[LoggedEvent]) -> list[ChangeRow]:
    recorded = {event.trigger: event for *_, event in story if isinstance(event, events.MergeRecorded)}
    found = []
    for position, at, event in story:
        if isinstance(event, events.TriggerReceived) and event.notice == "merged":
            if event.trigger in recorded:
                found.append(Change.of(Trigger.received(event, position, at), recorded[event.trigger]))
            elif from_old_release := state.changes.get(position):
                found.append(from_old_release)
    return [change_row(change) for change in found]


def about_merge(row: ChangeRow) -> Iterator[str]:
    pull_request = name(row.pull_request)
    merged = f"{name(row.merged_by)} merged {pull_request}" if row.merged_by else f"{pull_request} was merged"
    commit = f" as {short_id(row.merge_commit)}" if row.merge_commit else ""
    head = f", and its last commit was {short_id(row.head)}" if row.head else ""
    yield f"{merged}{commit}."
    yield f"It held the work of {listed(row.tickets)}{head}."
    yield from map(_about_review, row.reviews or ())
    if not row.reviews:
        yield "Its reviews were not recorded." if row.reviews is None else "Nobody had approved it."
    if row.directed_by:
        yield f"The agent had read follow-ups from {listed(map(name, row.directed_by))}."
    ran = {"executor": row.executor, "agent": row.agent, "model": row.model}
    if known := [f"the {what} {name(value)}" for what, value in ran.items() if value]:
        yield f"The work was done with {listed(known)}."
    for flag in row.flags:
        which = f" ({some_commits(row.foreign_commits or ())})" if flag == "foreign_commits" else ""
        yield f"It is flagged {flag}: {FLAG_MEANINGS[flag]}{which}."


def _about_review(review: ReviewView) -> str:
    approved = f"{name(review.by)} had approved {short_id(review.commit) if review.commit else 'it'}"
    if review.independent is None:
        return f"{approved}, but the log does not say at which commit."
    if review.fault:
        return f"{approved}, which does not count: {FAULT_MEANINGS[review.fault]}."
    return f"{approved}, as an independent review."


def merge_recorded(event: events.MergeRecorded) -> str:
    reviewers = [name(each.by) for each in event.reviews or () if each.fault is None]
    reviewed = f"an independent review by {listed(dict.fromkeys(reviewers))}" if reviewers else "no independent review"
    return f"The merge was recorded with {reviewed}. Flags: {', '.join(event.flags) or 'none'}."


def some_commits(ids: Sequence[str]) -> str:
    return first_few([short_id(id) for id in ids])
