"""Rebuilding the projections in a running service, in steps between the writer's other transactions."""

import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final

import anyio
import msgspec
import sqlalchemy as sa
from anyio.streams.buffered import BufferedByteReceiveStream

from eventlog.database import full_text
from eventlog.store import Log
from mandated.commands import tokens
from mandated.commands.requests import Context, WriteRequest
from mandated.engine.state import Person, Refused
from mandated.maintenance import backups
from mandated.queries.answers import Json
from mandated.queries.progress import Progress, unseen
from mandated.service.indexing import catch_up_index
from projections import search_index
from projections.rebuild import FoldedPage, Rebuild
from projections.replay import Difference, differences

_WORTH_A_PROCESS: Final = 50_000
"""With fewer events, starting a second process takes longer than folding them here."""

Advance = Callable[[], Awaitable[None]]
Transact = Callable[[Callable[[sa.Connection], Any]], Awaitable[Any]]
"""Runs its argument in a transaction of its own, and commits."""


class RebuildProjections(WriteRequest, frozen=True):
    person: Person
    search_index: bool = False

    async def perform(self, context: Context) -> Json:
        home, writer = context.installation.home, context.writer
        if writer.rebuilding:
            raise Refused("a rebuild is already running")
        writer.rebuilding = True
        try:
            shadow = await writer.alone(Rebuild)
            await catch_up(shadow, writer.alone, home.database, context.progress)
            while not await writer.alone(lambda _: shadow.step()):
                await context.progress(shadow.position, shadow.position)
            await writer.alone(tokens.delete_stray)
            if self.search_index:
                await writer.alone(search_index.start_again)
                await catch_up_index(writer)
        finally:
            writer.rebuilding = False
        result = {"events": shadow.position}
        backups.note(home, "rebuild", self.person, result)
        return result


def check(connection: sa.Connection, progress: Progress = unseen) -> Json:
    """The number of events, and the rows that a rebuild would add, remove or change."""
    events = Log(connection).head().position
    found = differences(connection, lambda position: progress(position, events))
    found += [Difference("tokens", name) for name in tokens.stray(connection)]
    found += [Difference(full_text.TABLE, position) for position in search_index.wrong_positions(connection)]
    return {"events": events, "differences": [each._asdict() for each in found]}


async def catch_up(
    shadow: Rebuild, transact: Transact, database: sa.URL, progress: Callable[[int, int], Awaitable[None]]
) -> None:
    """Fold the log into the shadow tables until they reach its end. It swaps nothing."""
    total = await transact(lambda connection: Log(connection).head().position)

    async def advance() -> None:
        await progress(shadow.position, max(total, shadow.position))

    if total - shadow.position >= _WORTH_A_PROCESS:
        await _fold_on_another_core(transact, shadow, database, advance)
    while not await transact(lambda _: shadow.fold()):
        await advance()


async def _fold_on_another_core(transact: Transact, shadow: Rebuild, database: sa.URL, advance: Advance) -> None:
    """If the process ends early, the caller continues from there and raises the error itself."""
    command = [sys.executable, "-P", "-m", "projections.folding", shadow.prefix, str(shadow.position)]
    decode = msgspec.msgpack.Decoder(FoldedPage).decode

    def write(folded: bytes, _: sa.Connection) -> None:
        shadow.write(decode(folded))

    async with await anyio.open_process(command, stderr=subprocess.DEVNULL) as process:
        assert process.stdin
        assert process.stdout
        pages = BufferedByteReceiveStream(process.stdout)
        with suppress(anyio.IncompleteRead, anyio.BrokenResourceError):
            await process.stdin.send(database.render_as_string(hide_password=False).encode() + b"\n")
            while size := int.from_bytes(await pages.receive_exactly(4)):
                await transact(partial(write, await pages.receive_exactly(size)))
                await process.stdin.send(b".")
                await advance()
