"""Reads chat history to find the messages whose events never arrived."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from typing import Final

import anyio

from eventlog.arrivals import Arrival
from sources.feishu.api import OUT_OF_CHAT, QUOTA_SPENT, Api, FeishuRefusal
from sources.feishu.cursor import ChatProgress, ChatScan, Cursor
from sources.feishu.history import History
from sources.feishu.payloads import Message
from sources.feishu.translation import ChatThread, Translator, milliseconds
from sources.port import Intake

OVERLAP: Final = 5 * 60 * 1000
"""Milliseconds that each round reads again, because history can lag behind the events."""

TOPIC_REACH: Final = 2 * 24 * 3600 * 1000
"""After a gap, unwatched topics are read only if they started at most this long before it. Each costs a call."""

_BATCH: Final = 500
_STORE_SECONDS: Final = 2
_LOOK_AHEAD: Final = 1_000
_REREAD_SECONDS: Final = 300


class ArrivalBuffer:
    """Messages waiting to be stored. The cursor may run ahead in memory, but is stored only after them.

    They wait briefly, so that a request and a stop that follows it are judged together.
    """

    def __init__(self, intake: Intake, cursor: Cursor) -> None:
        self.cursor = cursor
        self.new = 0
        """How many of the stored messages were not duplicates."""
        self._intake = intake
        self._waiting: list[tuple[int, Arrival]] = []
        self._storing = anyio.Lock()
        self._due = 0.0

    async def add(self, arrivals: Iterable[tuple[int, Arrival]]) -> None:
        """Add pairs of a message's time and its Arrival."""
        if not self._waiting:
            self._due = anyio.current_time() + _STORE_SECONDS
        self._waiting += arrivals
        if len(self._waiting) >= _BATCH or anyio.current_time() >= self._due:
            await self.store()

    async def store(self) -> None:
        async with self._storing:
            waiting, cursor = sorted(self._waiting, key=lambda each: each[0]), self.cursor.encode()
            for start in range(0, len(waiting), _BATCH):
                self.new += (await self._intake.receive([each for _, each in waiting[start : start + _BATCH]])).stored
            await self._intake.receive([], cursor)
            del self._waiting[: len(waiting)]


class CatchUp:
    """Reads watched Threads first, then the rest. After a failure or a restart it resumes where it stopped."""

    def __init__(self, name: str, api: Api, intake: Intake, buffer: ArrivalBuffer, translator: Translator) -> None:
        self._name, self._api, self._intake, self._buffer, self._translator = name, api, intake, buffer, translator
        self._cursor = buffer.cursor
        self._history = History(api, wait=self._wait)
        self._topics: dict[str, str] = {}
        """The topic id of each watched root message. The cache saves one call in each round."""
        self._read_at: dict[str, dict[str, float]] = defaultdict(dict)
        """By chat and watched root, when the current scan last read the root's topic."""
        self._topics_read: dict[str, set[str]] = defaultdict(set)
        self._scan_began_in: dict[str, set[str]] = {}
        """By chat, the `scanned` set of the round in which its scan began."""

    async def round(self, scanned: set[str]) -> bool:
        """Read every chat, and add each to `scanned`, the chats that have been read since the last gap.

        Returns False if another round is needed, because this one only finished a scan that began before that gap.
        """
        await self._buffer.store()
        watched = await self._watched()
        roots: dict[str, set[str]] = defaultdict(set)
        for chat, root in watched:
            roots[chat].update([root] if root else [])
        self._topics = {root: self._topics[root] for _, root in watched if root in self._topics}
        chats = [*self._cursor.groups, *(chat for chat in self._cursor.direct if chat in roots or chat not in scanned)]
        now = (await self._api.clock()).now()
        for chat in chats:
            if (progress := self._progress(chat)).scan is None:
                progress.scan, self._scan_began_in[chat] = ChatScan(now), scanned
        failures: dict[str, FeishuRefusal] = {}

        async def read(chat: str, root: str | None) -> None:
            if chat not in chats or chat in failures or (scan := self._progress(chat).scan) is None:
                return
            gap = chat not in scanned
            try:
                await (self._read_topic(chat, root, gap) if root else self._read_chat(chat, scan, roots[chat], gap))
            except FeishuRefusal as refusal:
                if refusal.code == QUOTA_SPENT:
                    raise
                # A chat that the bot cannot read must not block the others.
                if chat in self._cursor.direct and refusal.code in OUT_OF_CHAT:
                    del self._cursor.direct[chat]
                    chats.remove(chat)
                else:
                    failures[chat] = FeishuRefusal(refusal.code, f"{chat}: {refusal}")

        try:
            for chat, root in watched:
                await read(chat, root)
            for chat in sorted(chats, key=lambda chat: not roots[chat]):
                await read(chat, None)
        finally:
            await self._buffer.store()
        if failures:
            raise next(iter(failures.values()))
        return scanned.issuperset(chats)

    async def _watched(self) -> list[ChatThread]:
        """The watched Threads, those of live Tickets first. Direct chats among them are added to the cursor."""
        clock, conversations = await self._api.clock(), []
        for watched in sorted(await self._intake.watched(), key=lambda each: (each.live, each.since), reverse=True):
            where = ChatThread.of(self._name, watched.thread)
            if where is None or (where.chat in self._cursor.groups) != bool(where.root):
                continue
            conversations.append(where)
            if where.root is None:
                first = watched.first_sent
                since = min(milliseconds(first) if first else clock.from_host(milliseconds(watched.since)), clock.now())
                self._cursor.direct.setdefault(where.chat, ChatProgress(self._cursor.began, since))
        return conversations

    async def _read_topic(self, chat: str, root: str, gap: bool) -> None:
        read_at = self._read_at[chat]
        if root in read_at and anyio.current_time() < read_at[root] + _REREAD_SECONDS:
            return
        messages = []
        # After a gap, fetch the root again, because it may have been recalled.
        if (gap or root not in self._topics) and (message := await self._history.message(root)):
            messages.append(message)
            self._topics |= {root: message.topic} if message.topic else {}
        if root in self._topics:
            messages += await self._history.topic(self._topics[root], self._since(chat))
        await self._collect(chat, messages)
        read_at[root] = anyio.current_time()

    async def _read_chat(self, chat: str, scan: ChatScan, roots: Collection[str], gap: bool) -> None:
        since = self._since(chat)
        listed: deque[Message] = deque()
        read = self._topics_read[chat]
        read.update(self._topics.values())

        async def finish(message: Message) -> None:
            if message.topic and message.topic not in read:
                await self._collect(chat, [message, *await self._history.topic(message.topic, since)])
                read.add(message.topic)
            else:
                await self._collect(chat, [message])
            scan.reached = message.created

        async for page in self._history.chat(chat, max(since - TOPIC_REACH if gap else since, scan.reached)):
            # One call lists 50 messages, but each topic costs a call. So list ahead, to reach watched Threads early.
            await self._collect(chat, [each for each in page if each.root in roots])
            listed += (each for each in page if each.created >= scan.reached)
            while listed and (listed[0].topic is None or len(listed) > _LOOK_AHEAD):
                await finish(listed.popleft())
        while listed:
            await finish(listed.popleft())
        progress = self._progress(chat)
        progress.read, progress.scan = scan.started, None
        self._read_at.pop(chat, None)
        del self._topics_read[chat]
        self._scan_began_in.pop(chat, set()).add(chat)

    async def _collect(self, chat: str, messages: Iterable[Message]) -> None:
        began, since, direct = self._progress(chat).began, self._since(chat), chat not in self._cursor.groups
        await self._buffer.add(
            (message.created, arrival)
            for message in messages
            # History does not say when a message was recalled, so every recall that is seen is passed on.
            if message.chat == chat and message.created >= (began if message.recalled else since)
            for arrival in self._translator.messages([message], direct=direct)
        )

    def _progress(self, chat: str) -> ChatProgress:
        return self._cursor.groups.get(chat) or self._cursor.direct[chat]

    def _since(self, chat: str) -> int:
        progress = self._progress(chat)
        return max(progress.began, progress.read - OVERLAP)

    async def _wait(self, seconds: float) -> None:
        await self._buffer.store()
        await anyio.sleep(seconds)
