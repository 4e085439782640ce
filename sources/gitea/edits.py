"""Works out which texts may have been edited, and when. Gitea's API never says by whom."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Final, NamedTuple, TypeVar

import msgspec

from sources.forge.client import Endpoints
from sources.forge.payloads import Comment, Edit, Issue, Payload, Repository, Review, Time, UserText, same_person
from sources.gitea import timeline
from sources.gitea.originals import OriginalComments, is_whole, may_have_gained_mention, still_begins_with
from sources.gitea.payloads import OPENING_POST, InlineComment
from sources.gitea.website import Website

T = TypeVar("T")

_MAX_REMEMBERED: Final = 50_000
_OPENING: Final = timedelta(seconds=2)
"""The labels and assignees of a new issue are added one by one, and each moves its time of change."""
_SET_WHEN_OPENING: Final = ("label", "assignees", "milestone", "project", "review_request")
_DONE_ON_ITS_PAGE: Final = ("comment", "review", "label", "assignees")


class _Body(NamedTuple):
    digest: int
    since: datetime
    """It has not changed after this time."""
    replaced_another: bool


class SeenBodies:
    """Anything that happens on an issue moves its time of change. This remembers how long its body has stood."""

    def __init__(self) -> None:
        self._bodies: dict[str | None, _Body] = {}

    def note(self, issue: Issue, now: datetime) -> _Body:
        known, digest = self._bodies.pop(issue.html_url, None), hash((issue.created_at, issue.body))
        if known is None or known.digest != digest:
            known = _Body(digest, issue.updated_at or now, replaced_another=known is not None)
        self._bodies[issue.html_url] = known
        if len(self._bodies) > _MAX_REMEMBERED:
            del self._bodies[next(iter(self._bodies))]
        return known


class _Overview(Payload, frozen=True):
    edited: dict[str, int] = msgspec.field(name="editedHistoryCountMap")


class _Revision(Payload, frozen=True):
    name: str
    """HTML, with the time of the edit."""


class _Revisions(Payload, frozen=True):
    results: list[_Revision]


@dataclass(frozen=True)
class EditFinder:
    api: Endpoints
    website: Website
    seen: SeenBodies
    originals: OriginalComments
    repository: Repository
    issue: Issue

    async def edits_of(self, texts: Sequence[UserText]) -> dict[str, list[Edit]]:
        """By node id. The website's history is exact. Without it, the edits are those that cannot be ruled out."""
        overview = await self._history("overview", _Overview) if texts else None
        found: dict[str, list[Edit]] = {}
        for text in {text.node_id: text for text in texts}.values():
            changed = text.updated_at or self.api.client.transport.now
            if (
                isinstance(text, Review)
                or (isinstance(text, InlineComment) and text.changed_only_as_draft)
                or (overview and text.node_id not in overview.edited)
            ):
                found[text.node_id] = []
            elif isinstance(text, Issue) and overview:
                found[text.node_id] = [Edit(await self._last_edit() or changed, None)]
            elif isinstance(text, Issue):
                edits = await _possible_edits(self.api, text, self.seen.note(text, changed), texts)
                if not edits and await self._may_be_edited_at_once(text, posted := text.created_at or changed):
                    edits = [Edit(posted, None)]
                found[text.node_id] = edits
            elif overview or not isinstance(text, Comment) or await self._may_differ(text):
                found[text.node_id] = [Edit(changed, None)]
            else:
                found[text.node_id] = []
        return found

    async def _may_differ(self, comment: Comment) -> bool:
        if (posted := comment.created_at) is None:
            return True
        if (beginning := await self.originals.beginning_of(self.api, comment, posted)) is not None:
            if not still_begins_with(comment, beginning):
                return True
            if is_whole(comment, beginning):
                return False
        return comment.updated_at != posted or await self._may_be_edited_at_once(comment, posted, beginning or "")

    async def _may_be_edited_at_once(self, text: UserText, posted: datetime, beginning: str = "") -> bool:
        """Times are whole seconds, so one that has not moved does not rule out an edit of what follows `beginning`."""
        # Whoever gives a password relies on the history, and must not get a weaker check when it cannot be read.
        return self.website.signs_in or await may_have_gained_mention(self.api, self.issue, text, posted, beginning)

    async def _history(self, page: str, response_type: type[T], **params: str) -> T | None:
        """What the website shows behind "edited"."""
        path = f"/{self.api.name}/issues/{self.issue.number}/content-history/{page}"
        return await self.website.read(path, response_type, public=self.repository.is_public, **params)

    async def _last_edit(self) -> datetime | None:
        revisions = await self._history("list", _Revisions, comment_id=OPENING_POST)
        newest = revisions.results[0].name if revisions and revisions.results else ""
        with suppress(msgspec.ValidationError, IndexError):
            last: datetime = msgspec.convert(re.findall(r'datetime="([^"]+)"', newest)[-1], Time)
            return last
        return None


async def _possible_edits(api: Endpoints, issue: Issue, body: _Body, texts: Sequence[UserText]) -> list[Edit]:
    """A later comment proves nothing about the body: whoever edits it can write one to cover the time of the edit."""
    if issue.created_at is None or (body.since <= issue.created_at and not body.replaced_another):
        return []
    entries = await timeline.entries(api, issue.number)
    first_push, opened_until = timeline.first_push(issue, entries), issue.created_at + _OPENING
    opening = [
        entry.created_at
        for entry in entries
        if entry is first_push or (entry.type in _SET_WHEN_OPENING and entry.created_at <= opened_until)
        if same_person(entry.user, issue.user)
    ]
    if body.since in opening and not body.replaced_another:
        return []
    # Those who acted on the issue at its last change had this body before them.
    last = [entry.user for entry in entries if entry.type in _DONE_ON_ITS_PAGE and entry.created_at == body.since]
    last += [text.user for text in texts if isinstance(text, InlineComment) and text.created_at == body.since]
    seen_by = tuple(user for user in last if user and (same_person(user, issue.user) or not body.replaced_another))
    return [Edit(body.since, None, seen_by)]
