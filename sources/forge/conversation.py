"""Reads the texts on an issue or pull request through the API, and works out who is responsible for each."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import anyio.to_thread
from msgspec.structs import replace

from eventlog.arrivals import NO_EDIT_HISTORY, UNVERIFIED_AUTHOR, Arrival
from sources.forge.client import Endpoints
from sources.forge.edits import renames
from sources.forge.payloads import Comment, Edit, Issue, IssueEvent, Review, User, UserText, same_person
from sources.forge.translation import Handover, Translator, without_sender
from sources.port import WatchedThread


class TimelineItem(NamedTuple):
    arrival: Arrival
    at: datetime
    """When others could first read it."""
    written: UserText
    by: User | None
    handover: bool = False
    """`by` did not write the text, but assigned or labeled the issue, and so requested the text as it was then."""


async def messages(
    api: Endpoints, translator: Translator, issue: Issue, comments: Sequence[Comment]
) -> list[TimelineItem]:
    """The opening post, these comments, and all reviews with their inline comments, oldest first."""
    texts: list[tuple[UserText, datetime | None]] = [(text, text.created_at) for text in (issue, *comments)]
    if issue.is_pull_request:
        reviews, inline = await api.reviews(issue.number)
        texts += [(review, review.submitted_at) for review in reviews]
        # An inline comment is dated when drafted, but appears with its review. Until the review is here, it waits.
        submitted: dict[int | None, datetime | None] = {review.id: review.submitted_at for review in reviews}
        for comment in inline:
            at = submitted.get(review) if (review := comment.pull_request_review_id) else comment.created_at
            # A reply can join a review that was submitted long before.
            texts.append((comment, at and max(at, comment.created_at or at)))

    def read() -> list[TimelineItem]:
        found = ((translator.message(issue, text), at, text) for text, at in texts)
        return [
            TimelineItem(replace(arrival, sent_at=at), at, text, text.user)
            for arrival, at, text in found
            if arrival and at
        ]

    # Hostile Markdown can take the parser a second or two.
    return sorted(await anyio.to_thread.run_sync(read), key=lambda item: item.at)


def handovers(translator: Translator, issue: Issue, events: Sequence[IssueEvent]) -> list[TimelineItem]:
    """The latest assignment to the bot and the latest adding of the label, unless they were undone."""
    history: dict[Handover, list[IssueEvent]] = {
        "assigned": [event for event in events if event.event == "assigned" and translator.is_our_bot(event.assignee)],
        "labeled": [e for e in events if e.event == "labeled" and e.label and translator.is_our_label(e.label.name)],
    }
    found = []
    for how, still_applies in translator.is_handed_over(issue).items():
        if still_applies and history[how]:
            *earlier, event = history[how]
            # GitHub sometimes names the assignee instead of the person who assigned.
            by = next(
                (user for user in (event.assigner, event.actor) if user and not translator.is_our_bot(user)), None
            )
            previous = max((each.created_at for each in earlier if each.created_at < event.created_at), default=None)
            if arrival := translator.handover(issue, how, by, event.created_at, "event", previous):
                found.append(TimelineItem(arrival, event.created_at, issue, by, handover=True))
    return found


def verify_senders(
    timeline: Sequence[TimelineItem], known: Mapping[str, list[Edit]], events: Sequence[IssueEvent], now: datetime
) -> list[Arrival]:
    """Remove the sender from each text that someone else has edited, and set `edited_at`.

    Anyone with write access can edit anyone's text. Read the texts before their `known` edits and the `events`, so that
    no edit can be missed in between.
    """
    verified = []
    for item in timeline:
        edits = known.get(item.written.node_id, _suspected_edits(item, now))
        edits = [*edits, *(Edit(event.created_at, event.actor) for event in renames(item.written, events))]
        if item.handover:
            own = all(edit.at < item.at or same_person(edit.by, item.by) for edit in edits)
        else:
            own = all(same_person(edit.by, item.by) for edit in edits)
        # An edit can add the mention, and an id does not tell when that was.
        arrival = replace(item.arrival, edited_at=max(e.at for e in edits), sequence=None) if edits else item.arrival
        verified.append(arrival if own else without_sender(arrival))
    return verified


def needs_repeating(item: TimelineItem, edits: Sequence[Edit], watched: WatchedThread | None) -> bool:
    """Whether it was meant for the agent, and loses its sender only because someone else may have edited it."""
    is_followup = watched and (watched.pull_request or watched.first_sent) and not item.arrival.opening
    is_for_agent = bool(item.arrival.addressed or is_followup)
    return is_for_agent and not item.handover and not all(same_person(edit.by, item.by) for edit in edits)


def marked_unverified(arrival: Arrival, item: TimelineItem, edits: Sequence[Edit]) -> Arrival:
    """The log may have the text from before an edit added the mention, so a mention gets a key of its own."""
    if not item.arrival.sender:
        return arrival
    facts = {**arrival.facts, UNVERIFIED_AUTHOR: item.arrival.sender}
    if any(edit.is_assumed for edit in edits):
        facts[NO_EDIT_HISTORY] = "true"
    return replace(arrival, key=f"{arrival.key}-edited" if item.arrival.addressed else arrival.key, facts=facts)


def _suspected_edits(item: TimelineItem, now: datetime) -> list[Edit]:
    """Without an edit history, any later change counts as a stranger's edit. A review has no time of change."""
    if isinstance(item.written, Review):
        return [Edit(now, None)]
    changed = item.written.updated_at or item.at
    return [Edit(changed, None)] if changed > item.at else []
