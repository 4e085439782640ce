"""Reading what chats and topics hold."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Final

import msgspec

from eventlog.untrusted import BadInput
from sources.feishu.api import Answer, Api, Refused
from sources.feishu.payloads import Message, read_item
from sources.port import Later

_log: Final = logging.getLogger(__name__)


class _Page(msgspec.Struct):
    items: list[msgspec.Raw] | None = None
    has_more: bool = False
    page_token: str | None = None


class History:
    def __init__(self, api: Api, *, wait: Callable[[float], Awaitable[None]] | None = None) -> None:
        """`wait` sits out a rate limit, so that a long read never starts over. Without it, Later is raised."""
        self._api = api
        self._wait = wait

    async def message(self, message_id: str) -> Message | None:
        page = await self._page(f"/im/v1/messages/{message_id}", {})
        return next((each for each in _messages(page) if each.id == message_id), None)

    async def chat(self, chat: str, since: int) -> AsyncIterator[list[Message]]:
        """Pages, oldest first, from the whole second of `since`. Of a topic they may hold only the root."""
        query = {"container_id_type": "chat", "container_id": chat, "start_time": str(max(since, 0) // 1000)}
        page = None
        while page is None or (page.has_more and page.page_token):
            page = await self._list(query | {"sort_type": "ByCreateTimeAsc"}, page)
            yield _messages(page)

    async def topic(self, topic: str, since: int, at_most: int | None = None) -> list[Message]:
        """Oldest first, back to `since` at least: a topic cannot be asked for a span of time."""
        return await self._newest({"container_id_type": "thread", "container_id": topic}, since, at_most)

    async def latest(self, chat: str, at_most: int) -> list[Message]:
        return await self._newest({"container_id_type": "chat", "container_id": chat}, 0, at_most)

    async def _newest(self, query: dict[str, str], since: int, at_most: int | None) -> list[Message]:
        found: list[Message] = []
        page = None
        while page is None or (page.has_more and page.page_token):
            page = await self._list(query | {"sort_type": "ByCreateTimeDesc"}, page)
            found += _messages(page)
            if (found and found[-1].created < since) or (at_most is not None and len(found) >= at_most):
                break
        return found[:at_most][::-1]

    async def _list(self, query: dict[str, str], previous: _Page | None) -> _Page:
        paging = {"page_token": previous.page_token} if previous and previous.page_token else {}
        return await self._page("/im/v1/messages", query | {"page_size": "50"} | paging)

    async def _page(self, path: str, query: Mapping[str, str]) -> _Page:
        while True:
            try:
                return (await self._api.get(path, Answer[_Page], query)).data
            except Refused as refusal:
                # A message or topic that is gone, hidden or made up must not jam the reading of its whole chat.
                if not refusal.for_its_target or query.get("container_id_type") == "chat":
                    raise
                return _Page()
            except Later as later:
                if self._wait is None:
                    raise
                await self._wait(later.seconds)


def _messages(page: _Page) -> list[Message]:
    messages = []
    for item in page.items or ():
        try:
            messages.append(read_item(bytes(item)))
        except BadInput as error:
            _log.warning("skipped an entry of Feishu's history: %s", error)
    return messages
