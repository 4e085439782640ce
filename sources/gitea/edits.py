"""Works out which texts may have been edited, and when. Gitea's API never says by whom."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Final, NamedTuple, TypeVar

import msgspec

from sources.forge.client import Endpoints
from sources.forge.payloads import Comment, Edit, Issue, Payload, Repository, Review, Time, User, UserText
from sources.gitea import timeline
from sources.gitea.originals import OriginalComments
from sources.gitea.payloads import InlineComment
from sources.gitea.transport import is_forgejo
from sources.gitea.website import Website

T = TypeVar("T")

_MAX_REMEMBERED: Final = 50_000
_DONE_ON_ITS_PAGE: Final = ("comment", "review", "label", "assignees")
_EDITOR: Final = re.compile(r'<img [^<>]*src="([^"]*/(?:user/avatar|avatars)/[^"]+)"[^<>]*><strong>')
"""Anyone can take another's full name or Gravatar, but not the address of a picture that Gitea itself serves."""
_EDIT_COUNT: Final = re.compile(r'/comments/(\d+)" data-content-version="(\d+)"')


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


class _EditCounts(Payload, frozen=True):
    edited: dict[str, int] = msgspec.field(name="editedHistoryCountMap")


class _Revision(Payload, frozen=True):
    name: str
    """HTML, with the editor's picture and the time of the edit."""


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
        overview = await self._history("overview", _EditCounts) if texts else None
        # Forgejo keeps no history of a draft, though anyone with write access can edit it.
        has_drafts = overview is not None and any(isinstance(text, InlineComment) for text in texts)
        ever_edited = await self._ever_edited() if has_drafts and await is_forgejo(self.api.client) else None
        found: dict[str, list[Edit]] = {}
        for text in {text.node_id: text for text in texts}.values():
            if isinstance(text, Review):
                found[text.node_id] = []
            elif overview is None:
                found[text.node_id] = await self._not_ruled_out(text, texts)
            elif ever_edited is not None and isinstance(text, InlineComment):
                edited = ever_edited.get(text.node_id)
                found[text.node_id] = (
                    [] if edited is False else [Edit(self._changed(text), None, is_assumed=not edited)]
                )
            else:
                found[text.node_id] = await self._from_history(text) if text.node_id in overview.edited else []
        return found

    async def _ever_edited(self) -> dict[str, bool]:
        """By node id. The pull request's page counts every edit of a comment, so that two editors notice each other."""
        path, edited = f"/{self.api.name}/pulls/{self.issue.number}", dict[str, bool]()
        for count in await self.website.find(path, _EDIT_COUNT, public=self.repository.is_public):
            # The page also has people's texts, so no match may overrule one that shows an edit.
            edited[count[1]] = edited.get(count[1], False) or count[2] != "0"
        return edited

    async def _from_history(self, text: UserText) -> list[Edit]:
        if isinstance(text, Issue):
            return [Edit(_last_time(await self._revisions(text)) or self._changed(text), None)]
        # Only its author sees a draft, but anyone with write access can edit it.
        is_draft_edit = isinstance(text, InlineComment) and text.changed_only_as_draft
        if is_draft_edit and _are_by_one_person(await self._revisions(text)):
            return []
        return [Edit(self._changed(text), None)]

    async def _not_ruled_out(self, text: UserText, texts: Sequence[UserText]) -> list[Edit]:
        """Times are whole seconds, so one that has not moved proves nothing."""
        if isinstance(text, Issue):
            body = self.seen.note(text, self._changed(text))
            seen_by = () if body.replaced_another else await self._acted_at(body.since, texts)
            return [Edit(body.since, None, seen_by, is_assumed=True)]
        if isinstance(text, Comment) and await self.originals.has_unchanged(self.api, text):
            return []
        return [Edit(self._changed(text), None, is_assumed=True)]

    async def _acted_at(self, time: datetime, texts: Sequence[UserText]) -> tuple[User, ...]:
        """Those who acted on the issue at its last change had this body before them."""
        entries = await timeline.entries(self.api, self.issue.number)
        users = [entry.user for entry in entries if entry.type in _DONE_ON_ITS_PAGE and entry.created_at == time]
        users += [text.user for text in texts if isinstance(text, InlineComment) and text.created_at == time]
        return tuple(filter(None, users))

    def _changed(self, text: UserText) -> datetime:
        return text.updated_at or self.api.client.transport.now

    async def _history(self, page: str, response_type: type[T], **params: str) -> T | None:
        """What the website shows behind "edited"."""
        path = f"/{self.api.name}/issues/{self.issue.number}/content-history/{page}"
        return await self.website.read(path, response_type, public=self.repository.is_public, **params)

    async def _revisions(self, text: UserText) -> list[_Revision]:
        """The text as it was posted is one of them."""
        found = await self._history("list", _Revisions, comment_id=text.node_id)
        return found.results if found else []


def _last_time(revisions: Sequence[_Revision]) -> datetime | None:
    times: list[datetime] = []
    with suppress(msgspec.ValidationError, IndexError):
        times = [msgspec.convert(re.findall(r'datetime="([^"]+)"', each.name)[-1], Time) for each in revisions]
    return max(times, default=None)


def _are_by_one_person(revisions: Sequence[_Revision]) -> bool:
    editors = {found[1] if (found := _EDITOR.match(each.name)) else None for each in revisions}
    return len(editors) == 1 and None not in editors
