"""What Gitea noted when a text was posted. No edit changes these notes, so they show even one in the same second."""

from datetime import datetime, timedelta
from typing import Final

import anyio
import anyio.to_thread

from sources.forge.client import Endpoints, timestamp
from sources.forge.mentions import mentions
from sources.forge.payloads import Comment, Issue, Payload, Time
from sources.forge.refusals import ignore_refusal

_MAX_REMEMBERED: Final = 20_000
_CUT_MARK: Final = "…"
_SHORTEST_CUT: Final = 150
"""In bytes. The feed keeps about 200 characters, less a broken word."""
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


async def gained_mention(api: Endpoints, issue: Issue, body: str, posted: datetime) -> bool:
    """Whether `body` mentions the bot, though nothing on this issue did when it was posted."""
    if not await anyio.to_thread.run_sync(mentions, api.client.settings.login, body):
        return False
    if await _was_mentioned(api, issue):
        return False
    if api.client.transport.now - posted > _JUST_POSTED:
        return True
    # Gitea shows a text a moment before it notes the mentions.
    await anyio.sleep(1)
    return not await _was_mentioned(api, issue)


async def _was_mentioned(api: Endpoints, issue: Issue) -> bool:
    url = api.url("/issues", state="all", mentioned_by=api.client.settings.login)
    if issue.updated_at:
        url = url.copy_set_param("since", timestamp(issue.updated_at))
    async for page in api.each_page(url, list[Issue]):
        if any(each.number == issue.number for each in page.content):
            return True
    return False
