"""Feeds the Intake from live events, from polling, and by catching up after a gap."""

import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Final, NoReturn

import anyio

from eventlog.arrivals import Arrival
from eventlog.untrusted import BadInput, parse
from sources.feishu.api import QUOTA_SPENT, Api, FeishuRefusal
from sources.feishu.catchup import ArrivalBuffer, CatchUp
from sources.feishu.clock import Clock, ticks
from sources.feishu.config import FeishuConfig
from sources.feishu.cursor import ChatProgress, resume
from sources.feishu.payloads import Envelope, Recall, read_event
from sources.feishu.translation import Translator
from sources.port import Intake, Later, SourceError

_log: Final = logging.getLogger(__name__)

_HOLD_SECONDS: Final = 10
_AFTER_QUOTA_SECONDS: Final = 3600
_POLL_AFTER_MISS_SECONDS: Final = 3600
_REMEMBERED_RECALLS: Final = 1_000


@dataclass
class Receiver:
    name: str
    settings: FeishuConfig
    api: Api | None
    translator: Callable[[], Awaitable[Translator]]
    intake: Intake

    def __post_init__(self) -> None:
        self._started = ticks()
        self._buffer: ArrivalBuffer | None = None
        self._resuming = anyio.Lock()
        self._disconnected = self.settings.events == "websocket"
        self._behind = True
        self._scanned: set[str] = set()
        """Chats that have been caught up since the last gap."""
        self._wake = anyio.Event()
        self._catch_up_done = anyio.Event()
        self._hold_until = 0.0
        self._polled_at = self._missed_at = -math.inf
        self._recalls: deque[Recall] = deque(maxlen=_REMEMBERED_RECALLS)

    async def load_cursor(self) -> ArrivalBuffer:
        """Load the cursor on first use. That may need Feishu's clock, so it can raise SourceError or Later."""
        async with self._resuming:
            if self._buffer is None:
                cursor = await resume(self.intake, self.settings.chats, self._clock, self._started)
                self._buffer = ArrivalBuffer(self.intake, cursor)
            return self._buffer

    async def _clock(self) -> Clock:
        return await self.api.clock() if self.api else Clock()

    async def arrivals(self, envelope: Envelope) -> list[Arrival]:
        """Read a live event. It waits briefly for a running catch-up, so a stop cannot overtake its request."""
        if (event := read_event(envelope, self.settings.app_id)) is None:
            return []
        buffer, events = await self.load_cursor(), [event]
        if isinstance(event, Recall):
            self._recalls.append(event)
        elif event.created < buffer.cursor.floor(event.chat):
            # Feishu resends events for hours, so an event too can be older than the first start.
            return []
        elif event.direct:
            # A recall that arrived earlier was dropped, because it does not say that its chat is a direct one.
            events += [each for each in self._recalls if each.message_id == event.id]
            if event.chat not in buffer.cursor.direct:
                buffer.cursor.direct[event.chat] = ChatProgress(buffer.cursor.began, event.created)
                await buffer.store()
        with anyio.CancelScope(deadline=self._hold_until):
            await self._catch_up_done.wait()
        translator = await self.translator()
        return [arrival for each in events for arrival in translator.event(each)]

    async def event(self, payload: bytes) -> bool:
        """Store an event. Returns False if Feishu should send it again."""
        try:
            if arrivals := await self.arrivals(parse(payload, Envelope)):
                await self.intake.receive(arrivals)
        except BadInput as error:
            _log.warning("%s: skipped an event: %s", self.name, error)
            # It may have been a message. History uses another format, so polling may still find it.
            self._missed_at = anyio.current_time()
        except Exception as error:
            await self.intake.failed(f"an event could not be stored: {_cause(error)}")
            self._scanned, self._behind = set(), True
            self._wake.set()
            return False
        return True

    async def connected(self) -> None:
        """Events arrive from here on, so everything earlier has to be read from history."""
        self._disconnected, self._behind, self._scanned = False, True, set()
        self._catch_up_done, self._hold_until = anyio.Event(), anyio.current_time() + _HOLD_SECONDS
        self._wake.set()

    async def disconnected(self, cause: str) -> None:
        self._disconnected = True
        await self.intake.failed(cause)
        if not self._scanned:
            self._wake.set()

    async def alive(self) -> None:
        """Feishu answered a ping, and everything that it sent before has been stored."""
        if not self._behind:
            await self.intake.caught_up()

    async def poll(self, api: Api) -> NoReturn:
        """Read history at once after a gap, and every `poll_seconds` unless the connection is healthy."""
        pause, retry, catch_up = self.settings.poll_seconds, 1.0, None
        while True:
            with anyio.move_on_after(pause):
                await self._wake.wait()
            if not self._wake.is_set() and self._events_suffice():
                continue
            self._wake, catch_up_done = anyio.Event(), self._catch_up_done
            try:
                buffer = await self.load_cursor()
                catch_up = catch_up or CatchUp(self.name, api, self.intake, buffer, await self.translator())
                await self._round(catch_up, buffer)
            except Exception as error:
                self._behind = True
                await self.intake.failed(_cause(error))
                spent = isinstance(error, FeishuRefusal) and error.code == QUOTA_SPENT
                pause = _AFTER_QUOTA_SECONDS if spent else min(retry, self.settings.poll_seconds)
                retry = 2 * pause
            else:
                pause, retry = self.settings.poll_seconds, 1.0
                self._behind = self._wake.is_set()
                if not self._behind and not self._disconnected:
                    await self.intake.caught_up()
            finally:
                catch_up_done.set()

    def _events_suffice(self) -> bool:
        """Whether to skip a poll and save monthly quota. Never with callbacks: nothing shows that they still arrive."""
        now = anyio.current_time()
        healthy = self.settings.events == "websocket" and not self._disconnected and not self._behind
        recent = now < self._polled_at + self.settings.connected_poll_seconds
        return healthy and recent and now > self._missed_at + _POLL_AFTER_MISS_SECONDS

    async def _round(self, catch_up: CatchUp, buffer: ArrivalBuffer) -> None:
        if self._disconnected:
            self._scanned = set()
        known, after_gap, self._polled_at = buffer.new, self._behind or self._disconnected, anyio.current_time()
        if not await catch_up.round(self._scanned):
            self._wake.set()
        if buffer.new > known and not after_gap:
            self._missed_at = anyio.current_time()


def _cause(error: Exception) -> str:
    if isinstance(error, Later):
        return "Feishu's rate limit is delaying reading"
    if not isinstance(error, SourceError):
        _log.exception("reading from Feishu failed")
    return str(error) or type(error).__name__
