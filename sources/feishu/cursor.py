"""How far each chat has been read, and when listening to it began. Times are by Feishu's clock."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Final

import msgspec

from sources.feishu.clock import Clock, host_now
from sources.feishu.translation import milliseconds
from sources.port import Intake

_MAX_FAILED_START_AGE: Final = 24 * 3600 * 1000


class ChatScan(msgspec.Struct):
    """A read of a chat's history that has not finished."""

    started: int
    reached: int = 0
    """Messages before this time are done, with their topics."""


class ChatProgress(msgspec.Struct, omit_defaults=True):
    began: int
    """Nothing older is acted on."""
    read: int
    scan: ChatScan | None = msgspec.field(name="sweep", default=None)


class Cursor(msgspec.Struct):
    began: int
    """When listening to direct chats began."""
    groups: dict[str, ChatProgress] = {}
    direct: dict[str, ChatProgress] = {}
    """The direct chats that ever sent a message or were watched. Feishu has no way to list them."""
    feishu_time: bool = False
    """False if the times are by this machine's clock: release 0.1 stored them, or a Source without an App Secret."""

    def floor(self, chat: str) -> int:
        return self.groups[chat].began if chat in self.groups else self.began

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class _FirstStart(msgspec.Struct):
    """Stored instead of a cursor until Feishu has answered once."""

    host_time: int


async def resume(intake: Intake, groups: Sequence[str], clock: Callable[[], Awaitable[Clock]], started: int) -> Cursor:
    """Load or create the cursor. `started` is the tick at which listening began. Raises SourceError or Later."""
    stored, cursor = await intake.cursor() or "", None
    with suppress(msgspec.DecodeError):
        cursor = msgspec.json.decode(stored, type=Cursor)
    if cursor is None:
        began = await _first_start(intake, stored, clock, started)
        cursor = Cursor(
            began, {chat: ChatProgress(began, began) for chat in groups}, feishu_time=(await clock()).is_set
        )
    if not cursor.feishu_time:
        _convert_to_feishu_time(cursor, await clock())
    for chat in set(groups) - cursor.groups.keys():
        # A group that was just added to the configuration is read from this start on.
        began = (await clock()).at(started)
        cursor.groups[chat] = ChatProgress(began, began)
    cursor.groups = {chat: cursor.groups[chat] for chat in groups}
    await intake.receive([], cursor.encode())
    return cursor


async def _first_start(intake: Intake, stored: str, clock: Callable[[], Awaitable[Clock]], started: int) -> int:
    if last := await intake.last_received():
        # An old event that was sent again must not move the start back to before the Source existed.
        feishu, first = await clock(), await intake.first_received()
        return min(max(milliseconds(last), feishu.from_host(milliseconds(first or last))), feishu.at(started))
    try:
        failed = msgspec.json.decode(stored, type=_FirstStart)
    except msgspec.DecodeError:
        await intake.receive([], msgspec.json.encode(_FirstStart(host_now())).decode())
        return (await clock()).at(started)
    # The bounds guard against a clock that has jumped since the start that could not reach Feishu.
    feishu = await clock()
    start = feishu.at(started)
    return min(max(feishu.from_host(failed.host_time), start - _MAX_FAILED_START_AGE), start)


def _convert_to_feishu_time(cursor: Cursor, clock: Clock) -> None:
    for progress in [*cursor.groups.values(), *cursor.direct.values()]:
        progress.read = min(progress.read, clock.from_host(progress.read), clock.now())
        progress.began = min(progress.began, progress.read)
    cursor.began, cursor.feishu_time = min(cursor.began, clock.now()), clock.is_set
