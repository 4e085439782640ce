"""Finding, in history, the messages that no event brought."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from typing import Final

import anyio

from eventlog.arrivals import Arrival
from sources.feishu.api import OUT_OF_CHAT, QUOTA_SPENT, Api, Refused
from sources.feishu.cursor import Cursor, Span, Sweep
from sources.feishu.history import History
from sources.feishu.keys import Conversation
from sources.feishu.payloads import Message
from sources.feishu.translation import Translator, milliseconds
from sources.port import Intake

OVERLAP: Final = 5 * 60 * 1000
"""Read again each time, since history can lag behind the events."""

TOPIC_REACH: Final = 2 * 24 * 3600 * 1000
"""How long before a gap an unwatched topic may have begun. Each topic costs a call, so not all can be read."""

_BATCH: Final = 500
_STORE_SECONDS: Final = 2
_LOOK_AHEAD: Final = 1_000
_REREAD_SECONDS: Final = 300


class Found:
    """Messages on their way to the Intake. The cursor may run ahead in memory, and is stored only after them.

    They are held for a moment, so that a request and the stop that follows it are judged together.
    """

    def __init__(self, intake: Intake, cursor: Cursor) -> None:
        self.cursor = cursor
        self.new = 0
        """How many were not known yet."""
        self._intake = intake
        self._held: list[tuple[int, Arrival]] = []
        self._storing = anyio.Lock()
        self._due = 0.0

    async def add(self, arrivals: Iterable[tuple[int, Arrival]]) -> None:
        """Each with the time of its message."""
        if not self._held:
            self._due = anyio.current_time() + _STORE_SECONDS
        self._held += arrivals
        if len(self._held) >= _BATCH or anyio.current_time() >= self._due:
            await self.store()

    async def store(self) -> None:
        async with self._storing:
            held, cursor = sorted(self._held, key=lambda each: each[0]), self.cursor.encode()
            for start in range(0, len(held), _BATCH):
                self.new += (await self._intake.receive([each for _, each in held[start : start + _BATCH]])).stored
            await self._intake.receive([], cursor)
            del self._held[: len(held)]


class CatchUp:
    """Reads watched Threads first, then the rest. After a failure or a restart it goes on where it was."""

    def __init__(self, name: str, api: Api, intake: Intake, found: Found, translator: Translator) -> None:
        self._name, self._api, self._intake, self._found, self._translator = name, api, intake, found, translator
        self._cursor = found.cursor
        self._history = History(api, wait=self._wait)
        self._topics: dict[str, str] = {}
        """The topic id of each watched root. It saves a call a round."""
        self._read_at: dict[str, dict[str, float]] = defaultdict(dict)
        """By chat, when each watched root's topic was read in the sweep under way."""
        self._topics_read: dict[str, set[str]] = defaultdict(set)
        self._began_in: dict[str, set[str]] = {}
        """By chat, the `swept` of the round in which its sweep began."""

    async def round(self, swept: set[str]) -> bool:
        """Read every chat. `swept` has those that were read since the last gap, and gains the others.

        False if a sweep from before that gap was finished, so that another round is needed.
        """
        await self._found.store()
        watched = await self._watched()
        roots: dict[str, set[str]] = defaultdict(set)
        for chat, root in watched:
            roots[chat].update([root] if root else [])
        self._topics = {root: self._topics[root] for _, root in watched if root in self._topics}
        chats = [*self._cursor.groups, *(chat for chat in self._cursor.direct if chat in roots or chat not in swept)]
        now = (await self._api.clock()).now()
        for chat in chats:
            if (span := self._span(chat)).sweep is None:
                span.sweep, self._began_in[chat] = Sweep(now), swept
        failures: dict[str, Refused] = {}

        async def read(chat: str, root: str | None) -> None:
            if chat not in chats or chat in failures or (sweep := self._span(chat).sweep) is None:
                return
            gap = chat not in swept
            try:
                await (self._topic(chat, root, gap) if root else self._chat(chat, sweep, roots[chat], gap))
            except Refused as refusal:
                if refusal.code == QUOTA_SPENT:
                    raise
                # One chat that is closed to the bot must not hold up the others.
                if chat in self._cursor.direct and refusal.code in OUT_OF_CHAT:
                    del self._cursor.direct[chat]
                    chats.remove(chat)
                else:
                    failures[chat] = Refused(refusal.code, f"{chat}: {refusal}")

        try:
            for chat, root in watched:
                await read(chat, root)
            for chat in sorted(chats, key=lambda chat: not roots[chat]):
                await read(chat, None)
        finally:
            await self._found.store()
        if failures:
            raise next(iter(failures.values()))
        return swept.issuperset(chats)

    async def _watched(self) -> list[Conversation]:
        """Live Tickets' first. The cursor takes on the direct chats."""
        clock, conversations = await self._api.clock(), []
        for watched in sorted(await self._intake.watched(), key=lambda each: (each.live, each.since), reverse=True):
            where = Conversation.of(self._name, watched.thread)
            if where is None or (where.chat in self._cursor.groups) != bool(where.root):
                continue
            conversations.append(where)
            if where.root is None:
                first = watched.first_sent
                since = min(milliseconds(first) if first else clock.from_host(milliseconds(watched.since)), clock.now())
                self._cursor.direct.setdefault(where.chat, Span(self._cursor.began, since))
        return conversations

    async def _topic(self, chat: str, root: str, gap: bool) -> None:
        read_at = self._read_at[chat]
        if root in read_at and anyio.current_time() < read_at[root] + _REREAD_SECONDS:
            return
        messages = []
        # After a gap the root is looked at again, because it may have been recalled.
        if (gap or root not in self._topics) and (message := await self._history.message(root)):
            messages.append(message)
            self._topics |= {root: message.topic} if message.topic else {}
        if root in self._topics:
            messages += await self._history.topic(self._topics[root], self._since(chat))
        await self._keep(chat, messages)
        read_at[root] = anyio.current_time()

    async def _chat(self, chat: str, sweep: Sweep, roots: Collection[str], gap: bool) -> None:
        since = self._since(chat)
        listed: deque[Message] = deque()
        read = self._topics_read[chat]
        read.update(self._topics.values())

        async def finish(message: Message) -> None:
            if message.topic and message.topic not in read:
                await self._keep(chat, [message, *await self._history.topic(message.topic, since)])
                read.add(message.topic)
            else:
                await self._keep(chat, [message])
            sweep.reached = message.created

        async for page in self._history.chat(chat, max(since - TOPIC_REACH if gap else since, sweep.reached)):
            # Listing takes a call for 50 messages and topics a call each, so it runs ahead for watched Threads.
            await self._keep(chat, [each for each in page if each.root in roots])
            listed += (each for each in page if each.created >= sweep.reached)
            while listed and (listed[0].topic is None or len(listed) > _LOOK_AHEAD):
                await finish(listed.popleft())
        while listed:
            await finish(listed.popleft())
        span = self._span(chat)
        span.read, span.sweep = sweep.started, None
        self._read_at.pop(chat, None)
        del self._topics_read[chat]
        self._began_in.pop(chat, set()).add(chat)

    async def _keep(self, chat: str, messages: Iterable[Message]) -> None:
        began, since, direct = self._span(chat).began, self._since(chat), chat not in self._cursor.groups
        await self._found.add(
            (message.created, arrival)
            for message in messages
            # History does not say when a message was recalled, so every recall that comes into view is passed on.
            if message.chat == chat and message.created >= (began if message.recalled else since)
            for arrival in self._translator.messages([message], direct=direct)
        )

    def _span(self, chat: str) -> Span:
        return self._cursor.groups.get(chat) or self._cursor.direct[chat]

    def _since(self, chat: str) -> int:
        span = self._span(chat)
        return max(span.began, span.read - OVERLAP)

    async def _wait(self, seconds: float) -> None:
        await self._found.store()
        await anyio.sleep(seconds)
