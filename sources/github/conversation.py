"""What is said on an issue or pull request, read through the API, and who stands behind each text."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import anyio.to_thread
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.github.edits import renames, same_person
from sources.github.endpoints import Endpoints
from sources.github.payloads import Comment, Edit, Issue, IssueEvent, Review, User, Written
from sources.github.translation import Handover, Reader, unsigned


class Said(NamedTuple):
    arrival: Arrival
    at: datetime
    """When others could first read it."""
    written: Written
    by: User | None
    handover: bool = False
    """`by` did not write the text, but made a request of it as it stood `at` that time."""


async def messages(api: Endpoints, reader: Reader, issue: Issue, comments: Sequence[Comment]) -> list[Said]:
    """The opening post, these comments, and all reviews with their inline comments, oldest first."""
    texts: list[tuple[Written, datetime | None]] = [(text, text.created_at) for text in (issue, *comments)]
    if issue.is_pull_request and (reviews := await api.reviews(issue.number)):
        texts += [(review, review.submitted_at) for review in reviews]
        # An inline comment dates from its draft but shows with its review. One whose review is not here yet waits.
        submitted: dict[int | None, datetime | None] = {review.id: review.submitted_at for review in reviews}
        texts += [
            (comment, submitted.get(review) if (review := comment.pull_request_review_id) else comment.created_at)
            for comment in await api.review_comments(issue.number)
        ]

    def read() -> list[Said]:
        found = ((reader.message(issue, text), at, text) for text, at in texts)
        return [
            Said(replace(arrival, sent_at=at), at, text, text.user) for arrival, at, text in found if arrival and at
        ]

    # Hostile Markdown can take the parser a second or two.
    return sorted(await anyio.to_thread.run_sync(read), key=lambda said: said.at)


def is_handed_over(reader: Reader, issue: Issue) -> dict[Handover, bool]:
    return {
        "assigned": any(map(reader.is_us, issue.assignees or ())),
        "labeled": any(map(reader.is_our_label, issue.label_names)),
    }


def handovers(reader: Reader, issue: Issue, events: Sequence[IssueEvent]) -> list[Said]:
    """The latest assignment to the bot and the latest adding of the label, where they still stand."""
    history: dict[Handover, list[IssueEvent]] = {
        "assigned": [event for event in events if event.event == "assigned" and reader.is_us(event.assignee)],
        "labeled": [e for e in events if e.event == "labeled" and e.label and reader.is_our_label(e.label.name)],
    }
    found = []
    for how, standing in is_handed_over(reader, issue).items():
        if standing and history[how]:
            *earlier, event = history[how]
            # GitHub has been seen to give the assignee in place of whoever assigned.
            by = next((user for user in (event.assigner, event.actor) if user and not reader.is_us(user)), None)
            previous = max((each.created_at for each in earlier if each.created_at < event.created_at), default=None)
            if arrival := reader.handover(issue, how, by, event.created_at, "event", previous):
                found.append(Said(arrival, event.created_at, issue, by, handover=True))
    return found


def vouch(
    said: Sequence[Said], known: Mapping[str, list[Edit]], events: Sequence[IssueEvent], now: datetime
) -> list[Arrival]:
    """Take the sender off each text that someone else has had a hand in, and set `edited_at`.

    Anyone with write access can edit anyone's text. The texts must have been read before their `known` edits and
    the `events`, so that no edit can slip in between.
    """
    vouched = []
    for item in said:
        edits = known.get(item.written.node_id, _suspected_edits(item, now))
        edits = [*edits, *(Edit(event.created_at, event.actor) for event in renames(item.written, events))]
        relevant = [edit for edit in edits if edit.at >= item.at] if item.handover else edits
        own = all(same_person(edit.by, item.by) for edit in relevant)
        arrival = replace(item.arrival, edited_at=max((edit.at for edit in edits), default=None))
        vouched.append(arrival if own else unsigned(arrival))
    return vouched


def _suspected_edits(said: Said, now: datetime) -> list[Edit]:
    """Where GitHub does not say, any later change counts as a stranger's edit. A review shows no time of change."""
    if isinstance(said.written, Review):
        return [Edit(now, None)]
    changed = said.written.updated_at or said.at
    return [Edit(changed, None)] if changed > said.at else []
