"""What Gitea noted when a comment was posted. No edit changes the note, so it shows even one in the same second."""

from datetime import datetime, timedelta
from typing import Final

from sources.forge.client import Endpoints
from sources.forge.payloads import Comment, Payload, Time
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
    """The repository's activity feed has the beginning of each comment."""

    def __init__(self) -> None:
        self._beginnings: dict[int, str] = {}

    async def has_unchanged(self, api: Endpoints, comment: Comment) -> bool:
        """Whether the feed has the whole comment as it is now. It has nothing of people who hide their activity."""
        # Of an inline comment it has one line, from when the review was submitted. Others can edit the draft.
        if comment.path or comment.created_at is None or _looks_cut(comment.body or ""):
            return False
        if comment.id not in self._beginnings:
            with ignore_refusal(403, 404):
                await self._read_day(api, comment, comment.created_at)
        return self._beginnings.get(comment.id) == (comment.body or "")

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


def _looks_cut(text: str) -> bool:
    return text.endswith(_CUT_MARK) and len(text.encode()) >= _SHORTEST_CUT
