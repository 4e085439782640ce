"""The keys of Feishu's Threads."""

import re
from typing import Final, NamedTuple, Self

from sources.feishu.config import ID_TAIL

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
