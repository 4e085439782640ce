"""Translates Feishu's messages and recalls into Arrivals, and names their Threads."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Final, NamedTuple, Self

from eventlog.arrivals import Arrival
from eventlog.untrusted import BadInput
from eventlog.vocabulary import Addressed
from sources.feishu.config import ID_TAIL, FeishuConfig
from sources.feishu.content import content_of
from sources.feishu.payloads import Message, Recall

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_THREAD: Final = re.compile(rf"(?P<chat>oc_{ID_TAIL})/(?:direct|(?P<root>om_{ID_TAIL}))")


class ChatThread(NamedTuple):
    """A Thread: a group message with its replies, or a whole direct chat.

    A group's Thread is named by its root message, because a topic id (`omt_`) exists only once someone replies. A
    direct chat is one Thread, because people there reply and stop by simply writing the next message.
    """

    chat: str
    root: str | None = None
    """None for a direct chat."""

    @classmethod
    def of(cls, source: str, thread: str) -> Self | None:
        name, _, rest = thread.partition(":")
        match = _THREAD.fullmatch(rest)
        return cls(match["chat"], match["root"]) if match and name == source else None

    def thread(self, source: str) -> str:
        return f"{source}:{self.chat}/{self.root or 'direct'}"

    @property
    def scope(self) -> str:
        return "groups" if self.root else "direct"


def milliseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(milliseconds=1)


class Translator:
    def __init__(self, name: str, settings: FeishuConfig, bot: str | None) -> None:
        """`bot` is the bot's open_id. Without it, only messages that mention nobody can be read."""
        self._name = name
        self._settings = settings
        self._bot = bot

    def event(self, event: Message | Recall) -> list[Arrival]:
        if isinstance(event, Message):
            return self.messages([event], direct=event.direct)
        # A recall says neither which Thread its message was in nor what kind of chat this is.
        root = event.message_id if event.chat_id in self._settings.chats else None
        return [self._recall(ChatThread(event.chat_id, root), event.message_id, event.recall_time)]

    def messages(self, messages: Iterable[Message], *, direct: bool) -> list[Arrival]:
        return [self._message(message, direct) for message in messages if self._wanted(message, direct)]

    def _wanted(self, message: Message, direct: bool) -> bool:
        own = message.sender is not None and message.sender in (self._bot, self._settings.app_id)
        return not own and message.kind != "system" and (direct or message.chat in self._settings.chats)

    def _message(self, message: Message, direct: bool) -> Arrival:
        where = ChatThread(message.chat, None if direct else message.root or message.id)
        if message.recalled:
            return self._recall(where, message.id, None)
        content = content_of(message)
        mentioned = not content.mentioned.isdisjoint({self._bot, self._settings.app_id})
        if self._bot is None and (message.by_bot or (content.mentioned and not direct and not mentioned)):
            raise BadInput(
                f"cannot tell whether the message is to or from the bot; set `bot` in [sources.{self._name}]"
                " to the open_id that `mandated doctor` prints"
            )
        addressed: Addressed | None = "direct" if direct else "mention" if mentioned else None
        return Arrival(
            key=f"{self._name}:{message.id}",
            thread=where.thread(self._name),
            scope=where.scope,
            text=content.text,
            sender=message.sender,
            sender_id=message.sender,
            sender_kind="bot" if message.by_bot else "person",
            addressed=addressed,
            sent_at=_time(message.created),
            edited_at=_edited_at(message),
            plain=True,
            place=None if where.root else f"{self._name}:{where.chat}",
            # Only a post with a title is like an issue. A bare "停止" that starts a Thread must not be a request.
            opening=False if message.root else content.titled or None,
            facts={"message_id": message.id} | ({"thread_id": message.topic} if message.topic else {}),
        )

    def _recall(self, where: ChatThread, message_id: str, at: int | None) -> Arrival:
        return Arrival(
            key=f"{self._name}:{message_id}/recalled",
            thread=where.thread(self._name),
            scope=where.scope,
            text=f"The message {self._name}:{message_id} was recalled.",
            sent_at=None if at is None else _time(at),
            # What looks like a direct chat may be a group that is not in `chats`.
            only_if_watched=where.root is None,
            plain=True,
            notice="recalled",
            target=f"{self._name}:{message_id}",
        )


def _edited_at(message: Message) -> datetime | None:
    if not message.edited:
        return None
    return _time(message.updated) if message.updated else datetime.now(UTC)


def _time(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)
