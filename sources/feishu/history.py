"""Reads the messages of chats and topics from Feishu's API."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Final

import msgspec

from eventlog.untrusted import BadInput
from sources.feishu.api import Api, ApiResponse, FeishuRefusal
from sources.feishu.payloads import Message, read_item
from sources.port import Later

_log: Final = logging.getLogger(__name__)


class _HistoryPage(msgspec.Struct):
    items: list[msgspec.Raw] | None = None
    has_more: bool = False
    page_token: str | None = None


class History:
    def __init__(self, api: Api, *, wait: Callable[[float], Awaitable[None]] | None = None) -> None:
        """With `wait`, a rate limit is waited out, so a long read never starts over. Without it, Later is raised."""
        self._api = api
        self._wait = wait

    async def message(self, message_id: str) -> Message | None:
        page = await self._page(f"/im/v1/messages/{message_id}", {})
        return next((each for each in _messages(page) if each.id == message_id), None)

    def chat(self, chat: str, since: int) -> AsyncIterator[list[Message]]:
        """Yield pages, oldest first, from the second of `since`. Of a topic, they may hold only the root message."""
        query = {"container_id_type": "chat", "container_id": chat, "start_time": str(max(since, 0) // 1000)}
        return self._pages(query | {"sort_type": "ByCreateTimeAsc"})

    async def topic(self, topic: str, since: int, at_most: int | None = None) -> list[Message]:
        """Oldest first. It may hold messages from before `since`, because Feishu cannot filter a topic by time."""
        return await self._newest({"container_id_type": "thread", "container_id": topic}, since, at_most)

    async def latest(self, chat: str, at_most: int) -> list[Message]:
        return await self._newest({"container_id_type": "chat", "container_id": chat}, 0, at_most)

    async def _newest(self, query: dict[str, str], since: int, at_most: int | None) -> list[Message]:
        found: list[Message] = []
        async for page in self._pages(query | {"sort_type": "ByCreateTimeDesc"}):
            found += page
            if (found and found[-1].created < since) or (at_most is not None and len(found) >= at_most):
                break
        return found[:at_most][::-1]

    async def _pages(self, query: dict[str, str]) -> AsyncIterator[list[Message]]:
        while True:
            page = await self._page("/im/v1/messages", query | {"page_size": "50"})
            yield _messages(page)
            if not (page.has_more and page.page_token):
                return
            query = query | {"page_token": page.page_token}

    async def _page(self, path: str, query: Mapping[str, str]) -> _HistoryPage:
        while True:
            try:
                return (await self._api.get(path, ApiResponse[_HistoryPage], query)).data
            except FeishuRefusal as refusal:
                # A message or topic that is deleted, hidden or made up must not block reading the rest of its chat.
                if not refusal.about_target or query.get("container_id_type") == "chat":
                    raise
                return _HistoryPage()
            except Later as later:
                if self._wait is None:
                    raise
                await self._wait(later.seconds)


def _messages(page: _HistoryPage) -> list[Message]:
    messages = []
    for item in page.items or ():
        try:
            messages.append(read_item(bytes(item)))
        except BadInput as error:
            _log.warning("skipped an entry of Feishu's history: %s", error)
    return messages
