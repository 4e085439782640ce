"""How Feishu's chats and messages are named as Threads and Triggers."""

import re
from typing import Final, NamedTuple, Self

from sources.feishu.config import ID_TAIL

_THREAD: Final = re.compile(rf"(?P<chat>oc_{ID_TAIL})/(?:direct|(?P<root>om_{ID_TAIL}))")


class Conversation(NamedTuple):
    """A Thread: a group message with all that answers it, or a whole direct chat.

    A message gets a topic id (`omt_`) only once someone answers it in a topic, so its own id names the Thread.
    In a direct chat people answer and stop by simply writing the next message, so that must be the same Thread.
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
