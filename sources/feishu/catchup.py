"""Finding, in history, the messages that no event brought."""

from collections.abc import Collection
from typing import Final

from sources.feishu.cursor import Span
from sources.feishu.history import History
from sources.feishu.payloads import Message

OVERLAP: Final = 5 * 60 * 1000
"""Read again each time. It covers clocks that differ, and the time for which a dead connection can look alive."""

TOPIC_REACH: Final = 2 * 24 * 3600 * 1000
"""How long before a gap an unwatched topic may have begun. Each topic costs a call, so not all can be read."""


class CatchUp:
    def __init__(self, history: History) -> None:
        self._history = history
        self._topics: dict[str, dict[str, str]] = {}
        """By chat, the topic id of each watched root. It saves a call a round."""

    async def missed(self, chat: str, span: Span, roots: Collection[str], *, gap: bool) -> list[Message]:
        """Oldest first. `roots` are the watched Threads; `gap` says that events may have been lost in any other."""
        since = max(span.began, span.read - OVERLAP)
        found = {
            message.id: message
            async for page in self._history.chat(chat, since - TOPIC_REACH if gap else since)
            for message in page
        }
        # After a gap each root is looked at again, because it may have been recalled.
        known = {} if gap else self._topics.get(chat, {})
        for root in roots:
            if root not in found and root not in known and (message := await self._history.message(root)):
                found[root] = message
        topics = known | {message.id: message.topic for message in found.values() if message.topic}
        self._topics[chat] = {root: topics[root] for root in roots if root in topics}

        wanted = {*self._topics[chat].values(), *(message.topic for message in found.values() if message.topic)}
        for topic in sorted(wanted):
            found |= {message.id: message for message in await self._history.topic(topic, since)}
        # History does not say when a message was recalled, so every recall that comes into view is passed on.
        fresh = (each for each in found.values() if each.created >= (span.began if each.recalled else since))
        return sorted((each for each in fresh if each.chat == chat), key=lambda message: message.created)
