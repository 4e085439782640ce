"""What Gitea noted when a text was posted. No edit changes these notes, so they show even one in the same second."""

import string
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Final

import anyio
import anyio.to_thread

from sources.forge.client import Endpoints, timestamp
from sources.forge.mentions import mentions
from sources.forge.payloads import Comment, Issue, Payload, Time, UserText, same_person
from sources.forge.refusals import ignore_refusal
from sources.gitea import timeline
from sources.gitea.payloads import TimelineEntry

_MAX_REMEMBERED: Final = 20_000
_CUT_MARK: Final = "…"
_SHORTEST_CUT: Final = 150
"""In bytes. The feed keeps about 200 characters, less a broken word."""
_NAME_CHARACTERS: Final = string.ascii_letters + string.digits + "-_."
_JUST_POSTED: Final = timedelta(seconds=3)


class _Activity(Payload, frozen=True):
    op_type: str
    created: Time
    comment_id: int = 0
    content: str = ""


class OriginalComments:
    """The repository's activity feed has the beginning of each comment, and the first line of an inline one."""

    def __init__(self) -> None:
        self._beginnings: dict[int, str] = {}

    async def beginning_of(self, api: Endpoints, comment: Comment, posted: datetime) -> str | None:
        """None if the feed lacks it, as it does for people who hide their activity."""
        if comment.id not in self._beginnings:
            with ignore_refusal(403, 404):
                await self._read_day(api, comment, posted)
        return self._beginnings.get(comment.id)

    async def _read_day(self, api: Endpoints, comment: Comment, posted: datetime) -> None:
        # The API's times are in the server's zone, and so are the feed's days.
        url = api.url("/activities/feeds", date=posted.date().isoformat())
        async for page in api.each_page(url, list[_Activity]):
            for each in page.content:
                number, bar, beginning = each.content.partition("|")
                if each.op_type in ("comment_issue", "comment_pull") and bar and number.isdecimal():
                    self._beginnings[each.comment_id] = beginning
            while len(self._beginnings) > _MAX_REMEMBERED:
                del self._beginnings[next(iter(self._beginnings))]
            if comment.id in self._beginnings or any(each.created < posted - _JUST_POSTED for each in page.content):
                return


def is_whole(comment: Comment, beginning: str) -> bool:
    return comment.path is None and not _was_cut(beginning)


def still_begins_with(comment: Comment, beginning: str) -> bool:
    body = comment.body or ""
    if _was_cut(beginning):
        return body.startswith(beginning.removesuffix(_CUT_MARK))
    return beginning in (body, body.partition("\n")[0] if comment.path else body)


def _was_cut(beginning: str) -> bool:
    return beginning.endswith(_CUT_MARK) and len(beginning.encode()) >= _SHORTEST_CUT


async def may_have_gained_mention(
    api: Endpoints, issue: Issue, text: UserText, posted: datetime, beginning: str
) -> bool:
    """Whether `text` mentions the bot, and nothing shows that it did when it was posted.

    Gitea notes that a new text mentioned someone, but only for the issue as a whole.
    """
    if not await _any_mentions_bot(api, [text.body]) or await _any_mentions_bot(api, [_whole_words(beginning)]):
        return False
    if await _any_mentions_bot(api, await _other_texts(api, issue, text)):
        return True
    if await _was_mentioned(api, issue):
        return False
    if api.client.transport.now - posted > _JUST_POSTED:
        return True
    # Gitea shows a text a moment before it notes the mentions.
    await anyio.sleep(1)
    return not await _was_mentioned(api, issue)


def _whole_words(beginning: str) -> str:
    """The feed may have cut another name down to the bot's."""
    return beginning.removesuffix(_CUT_MARK).rstrip(_NAME_CHARACTERS) if _was_cut(beginning) else beginning


async def _any_mentions_bot(api: Endpoints, bodies: Sequence[str | None]) -> bool:
    login = api.client.settings.login
    return await anyio.to_thread.run_sync(lambda: any(mentions(login, body) for body in bodies if body))


async def _other_texts(api: Endpoints, issue: Issue, text: UserText) -> list[str | None]:
    """Those that may have caused the note instead. The author's later ones are left out, as no editor can add them."""
    entries = await timeline.entries(api, issue.number)
    inline = (await api.reviews(issue.number))[1] if issue.is_pull_request else []
    others: list[UserText | TimelineEntry] = [issue, *entries, *inline]
    return [
        other.body
        for other in others
        if other.node_id != text.node_id
        if not (same_person(other.user, text.user) and _number(other) > _number(text))
    ]


def _number(text: UserText | TimelineEntry) -> int:
    """Comments of all kinds are numbered in one sequence."""
    return int(text.node_id) if text.node_id.isdecimal() else 0


async def _was_mentioned(api: Endpoints, issue: Issue) -> bool:
    url = api.url("/issues", state="all", mentioned_by=api.client.settings.login)
    if issue.updated_at:
        url = url.copy_set_param("since", timestamp(issue.updated_at))
    async for page in api.each_page(url, list[Issue]):
        if any(each.number == issue.number for each in page.content):
            return True
    return False
