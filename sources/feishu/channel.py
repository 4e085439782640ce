"""Replies: in the right topic, once, at a pace that Feishu takes, and as nothing but text."""

import re
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Final

import anyio
import msgspec

from sources.feishu.api import NO_TOPICS, TARGET_GONE, TEXT_REFUSED, Api, Refused
from sources.feishu.content import content_of
from sources.feishu.history import History
from sources.feishu.keys import Conversation
from sources.feishu.payloads import Message
from sources.feishu.translation import milliseconds
from sources.port import Channel, Outgoing, SourceError, Undeliverable

MAX_CHARACTERS: Final = 20_000
"""A request may have 150 KB, and a character takes up to 7 bytes once it is escaped twice."""

_KEY_TRUSTED_FOR: Final = 50 * 60 * 1000
"""Feishu remembers a `uuid` for an hour."""
_CLOCK_SLACK: Final = 60 * 1000
# Five messages a second to one chat and 1,000 a minute in all.
_CHAT_GAP_SECONDS: Final = 0.21
_APP_GAP_SECONDS: Final = 0.06
_REMEMBERED_REPLIES: Final = 10_000

_TAG: Final = re.compile(r"<(?=\s*+/?\s*+at\b|/?[bius]>)", re.IGNORECASE)


def defuse(text: str) -> str:
    """Feishu reads mentions, styles and disguised links even in plain text."""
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
        self._known: deque[tuple[str | None, str]] = deque(maxlen=_REMEMBERED_REPLIES)
        """Our messages' ids, each with the key of its reply. No other reply can be that message."""
        self._queued: dict[str, int] = {}
        """Feishu's time at which each unfinished reply was queued. It is kept in case this machine's clock jumps."""

    async def send(self, replies: Sequence[Outgoing]) -> None:
        for reply in replies:
            where = Conversation.of(self._name, reply.thread)
            if where is None:
                raise SourceError(f"{reply.thread} is no Thread of {self._name}")
            whole = await self._write_once(where, reply)
            self._queued.pop(reply.key, None)
            if not whole:
                raise Undeliverable("Feishu's content filter refused it, and the chat got a note that says so")

    async def _write_once(self, where: Conversation, reply: Outgoing) -> bool:
        """False if the chat got the stand-in."""
        text, stand_in = defuse(reply.text), _stand_in(reply)
        clock = await self._api.clock()
        queued = min(clock.from_host(milliseconds(reply.queued_at)), self._queued.get(reply.key, clock.now()))
        self._queued[reply.key] = queued
        key_may_have_expired = reply.maybe_sent and clock.now() - queued > _KEY_TRUSTED_FOR
        texts = {_words(text), _words(stand_in)}
        if key_may_have_expired and (found := await self._landed(where, reply, texts, queued - _CLOCK_SLACK)):
            self._known.append((found.id, reply.key))
            return _words(content_of(found).text) == _words(text)
        try:
            self._known.append((await self._deliver(where, reply, text, reply.key), reply.key))
        except Refused as refusal:
            if refusal.code not in TEXT_REFUSED:
                raise
            # The same text would be refused for ever, and hold up every later reply on the Thread.
            self._known.append((await self._deliver(where, reply, stand_in, f"{reply.key}-stand-in"), reply.key))
            return False
        return True

    async def _deliver(self, where: Conversation, reply: Outgoing, text: str, uuid: str) -> str | None:
        # One uuid for every target, so that an attempt whose answer was lost is not repeated elsewhere.
        body = {"msg_type": "text", "content": msgspec.json.encode({"text": text}).decode(), "uuid": uuid}
        async for target in self._targets(where, reply):
            try:
                return await self._answer(where, target, body)
            except Refused as refusal:
                if refusal.code not in TARGET_GONE:
                    raise
        body["receive_id"] = where.chat
        return await self._post(where.chat, "/im/v1/messages", body, {"receive_id_type": "chat_id"})

    async def _targets(self, where: Conversation, reply: Outgoing) -> AsyncIterator[str]:
        """Messages to answer, best first.

        In a group that is the root: a topic opened on any other message would be another Thread, where a stop would
        not reach the Ticket.
        """
        asker = reply.in_reply_to.get("message_id")
        if where.root is None:
            if asker:
                yield asker
            return
        yield where.root
        if left := [each.id for each in await self._topic(where.root, reply, at_most=50) if not each.recalled]:
            yield left[-1]

    async def _answer(self, where: Conversation, target: str, body: dict[str, str]) -> str | None:
        path = f"/im/v1/messages/{target}/reply"
        if where.root is not None:
            try:
                return await self._post(where.chat, path, body | {"reply_in_thread": True})
            except Refused as refusal:
                if refusal.code not in NO_TOPICS:
                    raise
        return await self._post(where.chat, path, body)

    async def _landed(self, where: Conversation, reply: Outgoing, texts: set[str], since: int) -> Message | None:
        """A text message has no room for a hidden marker, so a reply is known by its words, its place and its time."""
        messages = [each async for page in self._history.chat(where.chat, since) for each in page]
        if where.root:
            messages = [each for each in messages if each.root in (None, where.root)]
        if start := where.root or reply.in_reply_to.get("message_id"):
            messages += await self._topic(start, reply, since=since)
        others = {message for message, key in self._known if key != reply.key}
        own = (each for each in messages if each.sender == self._api.app_id and each.id not in others)
        return next((each for each in own if each.created >= since and _words(content_of(each).text) in texts), None)

    async def _topic(self, start: str, reply: Outgoing, since: int = 0, at_most: int | None = None) -> list[Message]:
        message = await self._history.message(start)
        topic = (message and message.topic) or reply.in_reply_to.get("thread_id")
        return await self._history.topic(topic, since, at_most) if topic else []

    async def _post(self, chat: str, path: str, body: object, query: dict[str, str] | None = None) -> str | None:
        """Gaps count from the end of a request. From its start, a slow one would let the next ones bunch up."""
        async with self._pacing:
            await anyio.sleep_until(max(self._app_free_at, self._chat_free_at.get(chat, 0)))
            try:
                return await self._api.post(path, body, query)
            finally:
                now = anyio.current_time()
                self._app_free_at = now + _APP_GAP_SECONDS
                self._chat_free_at = {each: at for each, at in self._chat_free_at.items() if at > now}
                self._chat_free_at[chat] = now + _CHAT_GAP_SECONDS


def _stand_in(reply: Outgoing) -> str:
    about = f" about {reply.ticket}" if reply.ticket else ""
    return f"Feishu's content filter refused my {reply.purpose}{about}. Operators find it in `mandated replies --json`."


def _words(text: str) -> str:
    """What is left of a text however Feishu trims it or marks its links."""
    return "".join(re.findall(r"\w+", text)) or text.strip()
