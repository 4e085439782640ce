"""Sends replies: to the right topic, exactly once, within Feishu's rate limits, and as plain text."""

import re
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Final

import anyio
import msgspec

from sources.feishu.api import NO_TOPICS, TARGET_GONE, TEXT_REFUSED, Api, FeishuRefusal
from sources.feishu.content import content_of
from sources.feishu.history import History
from sources.feishu.payloads import Message
from sources.feishu.translation import ChatThread, milliseconds
from sources.port import Channel, Outgoing, SourceError, Undeliverable

MAX_CHARACTERS: Final = 20_000
"""A request may have 150 KB, and a character takes up to 7 bytes once it is escaped twice."""

_UUID_TRUSTED_FOR: Final = 50 * 60 * 1000
"""Feishu remembers a `uuid` for an hour."""
_CLOCK_SLACK: Final = 60 * 1000
# Five messages a second to one chat and 1,000 a minute in all.
_CHAT_GAP_SECONDS: Final = 0.21
_APP_GAP_SECONDS: Final = 0.06
_REMEMBERED_REPLIES: Final = 10_000

_TAG: Final = re.compile(r"<(?=\s*+/?\s*+at\b|/?[bius]>)", re.IGNORECASE)


def defuse(text: str) -> str:
    """Escape mentions, styles and disguised links, which Feishu interprets even in plain text."""
    text = _TAG.sub("＜", text).replace("@_", "＠_").replace("](", "] (")
    if len(text) > MAX_CHARACTERS:
        return f"{text[: MAX_CHARACTERS - 100]}\n[cut here; `mandated replies --json` has the whole text]"
    return text


class FeishuChannel(Channel):
    def __init__(self, name: str, api: Api) -> None:
        self._name = name
        self._api = api
        self._history = History(api)
        self._pacing = anyio.Lock()
        self._app_free_at = 0.0
        self._chat_free_at: dict[str, float] = {}
        self._sent_ids: deque[tuple[str | None, str]] = deque(maxlen=_REMEMBERED_REPLIES)
        """The id of each message that we sent, with its reply's key, so that it is not mistaken for another reply."""
        self._queued: dict[str, int] = {}
        """When each unsent reply was queued, by Feishu's clock. Kept in case this machine's clock jumps."""

    async def send(self, replies: Sequence[Outgoing]) -> None:
        for reply in replies:
            where = ChatThread.of(self._name, reply.thread)
            if where is None:
                raise SourceError(f"{reply.thread} is not a Thread of {self._name}")
            accepted = await self._write_once(where, reply)
            self._queued.pop(reply.key, None)
            if not accepted:
                raise Undeliverable("Feishu's content filter refused it, and the chat got a note that says so")

    async def _write_once(self, where: ChatThread, reply: Outgoing) -> bool:
        """Returns False if the content filter refused the text, and the chat got a notice instead."""
        text, notice = defuse(reply.text), _filter_notice(reply)
        clock = await self._api.clock()
        queued = min(clock.from_host(milliseconds(reply.queued_at)), self._queued.get(reply.key, clock.now()))
        self._queued[reply.key] = queued
        key_may_have_expired = reply.maybe_sent and clock.now() - queued > _UUID_TRUSTED_FOR
        texts = {_words(text), _words(notice)}
        if key_may_have_expired and (found := await self._find_sent(where, reply, texts, queued - _CLOCK_SLACK)):
            self._sent_ids.append((found.id, reply.key))
            return _words(content_of(found).text) == _words(text)
        try:
            self._sent_ids.append((await self._deliver(where, reply, text, reply.key), reply.key))
        except FeishuRefusal as refusal:
            if refusal.code not in TEXT_REFUSED:
                raise
            # The same text would be refused forever, and block every later reply on the Thread.
            self._sent_ids.append((await self._deliver(where, reply, notice, f"{reply.key}-stand-in"), reply.key))
            return False
        return True

    async def _deliver(self, where: ChatThread, reply: Outgoing, text: str, uuid: str) -> str | None:
        # Use one uuid for all targets, so that a message whose response was lost is not sent again to another.
        body = {"msg_type": "text", "content": msgspec.json.encode({"text": text}).decode(), "uuid": uuid}
        async for target in self._targets(where, reply):
            try:
                return await self._reply_to(where, target, body)
            except FeishuRefusal as refusal:
                if refusal.code not in TARGET_GONE:
                    raise
        body["receive_id"] = where.chat
        return await self._post(where.chat, "/im/v1/messages", body, {"receive_id_type": "chat_id"})

    async def _targets(self, where: ChatThread, reply: Outgoing) -> AsyncIterator[str]:
        """The messages to reply to, best first.

        In a group that is the root. A topic started on any other message would be a different Thread, and a stop
        written there would not reach the Ticket.
        """
        request = reply.in_reply_to.get("message_id")
        if where.root is None:
            if request:
                yield request
            return
        yield where.root
        if left := [each.id for each in await self._topic(where.root, reply, at_most=50) if not each.recalled]:
            yield left[-1]

    async def _reply_to(self, where: ChatThread, target: str, body: dict[str, str]) -> str | None:
        path = f"/im/v1/messages/{target}/reply"
        if where.root is not None:
            try:
                return await self._post(where.chat, path, body | {"reply_in_thread": True})
            except FeishuRefusal as refusal:
                if refusal.code not in NO_TOPICS:
                    raise
        return await self._post(where.chat, path, body)

    async def _find_sent(self, where: ChatThread, reply: Outgoing, texts: set[str], since: int) -> Message | None:
        """Look for a reply that was already sent, by its words, place and time. Feishu has no hidden markers."""
        messages = [each async for page in self._history.chat(where.chat, since) for each in page]
        if where.root:
            messages = [each for each in messages if each.root in (None, where.root)]
        if start := where.root or reply.in_reply_to.get("message_id"):
            messages += await self._topic(start, reply, since=since)
        others = {message for message, key in self._sent_ids if key != reply.key}
        own = (each for each in messages if each.sender == self._api.app_id and each.id not in others)
        return next((each for each in own if each.created >= since and _words(content_of(each).text) in texts), None)

    async def _topic(self, start: str, reply: Outgoing, since: int = 0, at_most: int | None = None) -> list[Message]:
        message = await self._history.message(start)
        topic = (message and message.topic) or reply.in_reply_to.get("thread_id")
        return await self._history.topic(topic, since, at_most) if topic else []

    async def _post(self, chat: str, path: str, body: object, query: dict[str, str] | None = None) -> str | None:
        """The pause is measured from the end of a request. Otherwise requests would bunch up after a slow one."""
        async with self._pacing:
            await anyio.sleep_until(max(self._app_free_at, self._chat_free_at.get(chat, 0)))
            try:
                return await self._api.post(path, body, query)
            finally:
                now = anyio.current_time()
                self._app_free_at = now + _APP_GAP_SECONDS
                self._chat_free_at = {each: at for each, at in self._chat_free_at.items() if at > now}
                self._chat_free_at[chat] = now + _CHAT_GAP_SECONDS


def _filter_notice(reply: Outgoing) -> str:
    about = f" about {reply.ticket}" if reply.ticket else ""
    return f"Feishu's content filter refused my {reply.purpose}{about}. Operators find it in `mandated replies --json`."


def _words(text: str) -> str:
    """Only the words of a text, which stay the same however Feishu trims it or formats its links."""
    return "".join(re.findall(r"\w+", text)) or text.strip()
