"""Keeps an Intake up to date: live events, polling, and catching up after a gap."""

import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, NoReturn

import anyio

from eventlog.arrivals import Arrival
from eventlog.untrusted import BadInput
from sources.feishu.api import OUT_OF_CHAT, QUOTA_SPENT, Refused
from sources.feishu.catchup import CatchUp
from sources.feishu.cursor import Cursor, Span
from sources.feishu.keys import Conversation
from sources.feishu.payloads import Envelope, Message, read_envelope, read_event
from sources.feishu.settings import FeishuSettings
from sources.feishu.translation import Translator, milliseconds
from sources.port import Intake, Later, SourceError

_log: Final = logging.getLogger(__name__)

_HOLD_SECONDS: Final = 10
_AFTER_QUOTA_SECONDS: Final = 3600
_BATCH: Final = 500


def _now() -> int:
    return time.time_ns() // 1_000_000


async def resume(intake: Intake, groups: Sequence[str]) -> Cursor:
    """The cursor to go on from. It is stored at once, so that a restart cannot move the time of the first start."""
    last = await intake.last_received()
    cursor = Cursor.resume(await intake.cursor(), milliseconds(last) if last else None, groups, _now())
    await intake.receive([], cursor.encode())
    return cursor


class Reader:
    def __init__(
        self,
        name: str,
        settings: FeishuSettings,
        translator: Callable[[], Awaitable[Translator]],
        intake: Intake,
        cursor: Cursor,
    ) -> None:
        self._name = name
        self._settings = settings
        self._translator = translator
        self._intake = intake
        self._cursor = cursor
        self._link_down = settings.events == "websocket"
        self._behind = True
        self._swept: set[str] = set()
        """Chats that have been caught up since the last gap."""
        self._wake = anyio.Event()
        self._in_order = anyio.Event()
        self._hold_until = 0.0

    async def arrivals(self, envelope: Envelope) -> list[Arrival]:
        """What a live event holds. It waits a little for a catch-up, or a stop could overtake its request."""
        event = read_event(envelope, self._settings.app_id)
        # Feishu sends events again for hours, so they too can be older than the first start.
        if event is None or (isinstance(event, Message) and event.created < self._cursor.floor(event.chat)):
            return []
        with anyio.CancelScope(deadline=self._hold_until):
            await self._in_order.wait()
        return (await self._translator()).event(event)

    async def event(self, payload: bytes) -> bool:
        try:
            if arrivals := await self.arrivals(read_envelope(payload)):
                await self._intake.receive(arrivals)
        except BadInput as error:
            _log.warning("%s: skipped an event: %s", self._name, error)
        except Exception as error:
            await self._intake.failed(f"an event could not be stored: {_cause(error)}")
            self._swept, self._behind = set(), True
            self._wake.set()
            return False
        return True

    async def connected(self) -> None:
        """Events flow from now on, so whatever came before has to be read from history."""
        self._link_down, self._behind, self._swept = False, True, set()
        self._in_order, self._hold_until = anyio.Event(), anyio.current_time() + _HOLD_SECONDS
        self._wake.set()

    async def disconnected(self, cause: str) -> None:
        self._link_down = True
        await self._intake.failed(cause)
        if not self._swept:
            self._wake.set()

    async def alive(self) -> None:
        if not self._behind:
            await self._intake.caught_up()

    async def poll(self, catch_up: CatchUp) -> NoReturn:
        """Read history every `poll_seconds`, and at once after a gap."""
        pause, retry = self._settings.poll_seconds, 1.0
        while True:
            with anyio.move_on_after(pause):
                await self._wake.wait()
            self._wake, in_order = anyio.Event(), self._in_order
            try:
                await self._round(catch_up)
            except Exception as error:
                self._behind = True
                await self._intake.failed(_cause(error))
                spent = isinstance(error, Refused) and error.code == QUOTA_SPENT
                pause = _AFTER_QUOTA_SECONDS if spent else min(retry, self._settings.poll_seconds)
                retry = 2 * pause
            else:
                pause, retry = self._settings.poll_seconds, 1.0
                self._behind = self._wake.is_set()
                if not self._behind and not self._link_down:
                    await self._intake.caught_up()
            finally:
                in_order.set()

    async def _round(self, catch_up: CatchUp) -> None:
        if self._link_down:
            self._swept = set()
        swept, translator, failure = self._swept, await self._translator(), None
        roots, direct = await self._watched()
        for chat, span in [*self._cursor.groups.items(), *self._cursor.direct.items()]:
            is_direct = chat not in self._cursor.groups
            if is_direct and chat not in direct and chat in swept:
                continue
            started = _now()
            try:
                missed = await catch_up.missed(chat, span, roots[chat], gap=chat not in swept)
            except Refused as refusal:
                # One chat that is closed to the bot must not hold up the others.
                if is_direct and refusal.code in OUT_OF_CHAT:
                    del self._cursor.direct[chat]
                elif refusal.code == QUOTA_SPENT:
                    raise
                else:
                    failure = Refused(refusal.code, f"{chat}: {refusal}")
                continue
            await self._store(translator.messages(missed, direct=is_direct), span, started)
            swept.add(chat)
        if failure:
            raise failure

    async def _watched(self) -> tuple[dict[str, set[str]], set[str]]:
        """The watched roots by group, and the watched direct chats, which the cursor takes on."""
        roots: dict[str, set[str]] = defaultdict(set)
        direct = set()
        for watched in await self._intake.watched():
            match Conversation.of(self._name, watched.thread):
                case Conversation(chat, str(root)):
                    roots[chat].add(root)
                case Conversation(chat, None) if chat not in self._cursor.groups:
                    direct.add(chat)
                    self._cursor.direct.setdefault(chat, Span(self._cursor.began, milliseconds(watched.since)))
        return roots, direct

    async def _store(self, arrivals: Sequence[Arrival], span: Span, read: int) -> None:
        *batches, last = [arrivals[start : start + _BATCH] for start in range(0, len(arrivals), _BATCH)] or [[]]
        for batch in batches:
            await self._intake.receive(batch)
        before, span.read = span.read, read
        try:
            await self._intake.receive(last, self._cursor.encode())
        except BaseException:
            span.read = before
            raise


def _cause(error: Exception) -> str:
    if isinstance(error, Later):
        return "Feishu's rate limit holds up reading"
    if not isinstance(error, SourceError):
        _log.exception("reading from Feishu failed")
    return str(error) or type(error).__name__
