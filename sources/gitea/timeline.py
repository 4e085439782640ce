"""Reads the timeline of an issue or pull request, and the reviews that are dated by it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import count
from typing import Final, TypeVar

import msgspec
from msgspec.structs import replace

from sources.forge.client import PER_PAGE, Endpoints
from sources.forge.payloads import Issue, IssueEvent, Payload, PushPayload, Rename, Review, Sha
from sources.forge.refusals import ignore_refusal
from sources.gitea.payloads import InlineComment, ReviewEntry, TimelineEntry, review_key
from sources.gitea.transport import is_forgejo

T = TypeVar("T", TimelineEntry, ReviewEntry)

_EVENTS: Final = {"change_target_branch": "base_ref_changed", "reopen": "reopened", "close": "closed"}
_FIRST_PUSH: Final = timedelta(seconds=10)
"""Gitea notes the commits of a new pull request a moment after it has dated it."""


class _PushComment(Payload, frozen=True):
    commit_ids: list[Sha]
    is_force_push: bool = False


async def entries(api: Endpoints, number: int) -> list[TimelineEntry]:
    hidden = 0
    if await is_forgejo(api.client):
        # Inline comments are not shown, but take up room, and can fill whole pages.
        with ignore_refusal(404):
            hidden = sum(each.comments_count for each in await _all_reviews(api, number))
    return await _whole(api, f"/issues/{number}/timeline", list[TimelineEntry], hidden)


def event_of(entry: TimelineEntry) -> IssueEvent | None:
    event = IssueEvent(_EVENTS.get(entry.type, ""), entry.created_at, entry.user)
    match entry.type:
        case "label" if entry.body == "1":
            return replace(event, event="labeled", label=entry.label)
        case "assignees" if not entry.removed_assignee:
            return replace(event, event="assigned", assignee=entry.assignee)
        case "change_title":
            return replace(event, event="renamed", rename=Rename(entry.old_title))
    return event if event.event else None


def _first_push(pull: Issue, timeline: Sequence[TimelineEntry]) -> TimelineEntry | None:
    """The entry for the commits that the pull request was opened with."""
    first = next((entry for entry in timeline if entry.type == "pull_push"), None)
    return first if first and pull.created_at and first.created_at - pull.created_at <= _FIRST_PUSH else None


async def pushes(api: Endpoints, pull: Issue) -> list[PushPayload]:
    timeline, found = await entries(api, pull.number), []
    first = _first_push(pull, timeline)
    for entry in reversed(timeline):
        if entry.type == "pull_push":
            with suppress(msgspec.DecodeError, IndexError):
                pushed, at = msgspec.json.decode(entry.body, type=_PushComment), entry.created_at
                if entry is first and pull.created_at and not pushed.is_force_push:
                    at = pull.created_at - timedelta(seconds=1)
                found.append(PushPayload(pushed.commit_ids[-1], at))
    return found


async def reviews(api: Endpoints, number: int) -> list[tuple[Review, bool]]:
    """Oldest first, each with whether it has inline comments."""
    found = [each for each in await _all_reviews(api, number) if each.verdict]
    # A review's own `submitted_at` is when its draft was begun.
    timeline = await entries(api, number) if found else []
    submitted = {entry.review_id: entry for entry in timeline if entry.type == "review"}
    found.sort(key=lambda each: submitted[each.id].id if each.id in submitted else 0)
    result, keys = [], set()
    for each in found:
        at = submitted[each.id].created_at if each.id in submitted else each.updated_at
        key = review_key(each.user, at)
        review = Review(
            id=each.id,
            node_id=f"review-{each.id}",
            key=f"{key}-{each.id}" if key in keys else key,
            user=each.user,
            body=each.body,
            html_url=each.html_url,
            state=each.verdict or "",
            submitted_at=at,
            commit_id=each.commit_id,
            official=each.official,
        )
        keys.add(key)
        result.append((review, each.comments_count > 0))
    return result


async def own_drafts(api: Endpoints, number: int) -> list[int]:
    """The ids of the bot's reviews that were never submitted."""
    found, is_bot = await _all_reviews(api, number), api.client.settings.is_bot
    return [each.id for each in found if each.state == "PENDING" and each.user and is_bot(each.user.login)]


async def inline_comments(api: Endpoints, number: int, review: Review) -> list[InlineComment]:
    found = []
    for comment in await api.get(f"/pulls/{number}/reviews/{review.id}/comments", list[InlineComment]):
        created, updated, submitted = comment.created_at, comment.updated_at, review.submitted_at
        first = comment.position or comment.original_position
        found.append(
            replace(
                comment,
                # Its webhook, if it has one, looks like that of any other comment.
                key=f"comment-{comment.id}",
                start_line=first if comment.extra_lines_count > 0 else None,
                line=first + max(0, comment.extra_lines_count),
                side="RIGHT" if comment.position else "LEFT",
                changed_only_as_draft=bool(created and updated and submitted and created <= updated < submitted),
            )
        )
    return sorted(found, key=lambda comment: comment.id)


async def _all_reviews(api: Endpoints, number: int) -> list[ReviewEntry]:
    return await _whole(api, f"/pulls/{number}/reviews", list[ReviewEntry])


async def _whole(api: Endpoints, path: str, page_type: type[list[T]], hidden: int = 0) -> list[T]:
    """Without a page number Gitea gives the whole list, and Forgejo its first page.

    Both hide entries after they have cut the pages, so neither a short page nor its count shows where the list ends.
    An empty page does, unless the `hidden` entries could reach that far.
    """
    first = (await api.page(api.url(path, limit=PER_PAGE), page_type)).content
    found = {each.id: each for each in first}
    for number in count(2) if (first or hidden) and len(first) <= PER_PAGE else ():
        page = (await api.page(api.url(path, limit=PER_PAGE, page=number), page_type)).content
        new = {each.id: each for each in page if each.id not in found}
        if not new and number * PER_PAGE > len(found) + hidden:
            break
        found |= new
    return list(found.values())
