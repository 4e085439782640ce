"""How far each chat has been read, and since when it is listened to at all."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import msgspec


class Span(msgspec.Struct):
    began: int
    """Nothing older is acted on."""
    read: int


class Cursor(msgspec.Struct):
    began: int
    """When direct chats began to be heard."""
    groups: dict[str, Span] = {}
    direct: dict[str, Span] = {}
    """Direct chats that were ever watched. Feishu has no way to list them."""

    @classmethod
    def resume(cls, stored: str | None, last_received: int | None, groups: Sequence[str], now: int) -> Self:
        if stored is not None:
            with suppress(msgspec.DecodeError):
                cursor = msgspec.json.decode(stored, type=cls)
                # A group that is new in the configuration has a first start of its own.
                cursor.groups = {chat: cursor.groups.get(chat) or Span(now, now) for chat in groups}
                return cursor
        start = now if last_received is None else min(last_received, now)
        return cls(start, {chat: Span(start, start) for chat in groups})

    def floor(self, chat: str) -> int:
        return self.groups[chat].began if chat in self.groups else self.began

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()
