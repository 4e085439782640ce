"""What Gitea noted when a comment was posted. No edit changes the note, so it shows even one in the same second."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Final

import msgspec

from sources.forge.client import Endpoints
from sources.forge.payloads import Comment, Payload, Time
from sources.forge.refusals import ignore_refusal
from sources.gitea.transport import is_forgejo

_MAX_REMEMBERED: Final = 20_000
_CUT_MARK: Final = "…"
_SHORTEST_CUT: Final = 150
"""In bytes. The feed keeps about 200 characters, less a broken word."""
_JUST_POSTED: Final = timedelta(seconds=3)


class _FeedEntry(Payload, frozen=True):
    op_type: str
    created: Time
    comment_id: int = 0
    content: str = ""

    @property
    def beginning(self) -> str | None:
        """Of the comment, if it is about one. Gitea writes `7|text`, and newer releases of Forgejo `["7","text"]`."""
        if self.op_type not in ("comment_issue", "comment_pull"):
            return None
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self.content, type=tuple[str, str])[1]
        number, bar, text = self.content.partition("|")
        return text if bar and number.isdecimal() else None


class OriginalComments:
    """The repository's activity feed has the beginning of each comment."""

    def __init__(self) -> None:
        self._beginnings: dict[int, str] = {}

    async def has_unchanged(self, api: Endpoints, comment: Comment) -> bool:
        """Whether the feed has the whole comment as it is now. It has nothing of people who hide their activity."""
        # Of an inline comment it has one line, from when the review was submitted. Others can edit the draft.
        if comment.path or comment.created_at is None or _looks_cut(comment.body or ""):
            return False
        # Forgejo may keep only the first line, and that would hide an edit that removed the others.
        if comment.updated_at != comment.created_at and await is_forgejo(api.client):
            return False
        if comment.id not in self._beginnings:
            with ignore_refusal(403, 404):
                await self._read_day(api, comment, comment.created_at)
        return self._beginnings.get(comment.id) == (comment.body or "")

    async def _read_day(self, api: Endpoints, comment: Comment, posted: datetime) -> None:
        # The API's times are in the server's zone, and so are the feed's days.
        url = api.url("/activities/feeds", date=posted.date().isoformat())
        async for page in api.each_page(url, list[_FeedEntry]):
            for each in page.content:
                if (beginning := each.beginning) is not None:
                    self._beginnings[each.comment_id] = beginning
            while len(self._beginnings) > _MAX_REMEMBERED:
                del self._beginnings[next(iter(self._beginnings))]
            if comment.id in self._beginnings or any(each.created < posted - _JUST_POSTED for each in page.content):
                return


def _looks_cut(text: str) -> bool:
    # A browser ends each line with CRLF. Forgejo cuts at the LF, which leaves the CR.
    return text.endswith("\r") or (text.endswith(_CUT_MARK) and len(text.encode()) >= _SHORTEST_CUT)
