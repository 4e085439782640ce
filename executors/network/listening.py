"""The sockets on which the host serves a Ticket's programs."""

import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import SocketListener, SocketStream

HUNG_UP: Final = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream, ConnectionError)


async def unix_listener(path: Path) -> SocketListener:
    path.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        # A socket's address holds about 100 bytes, and a home can be deeper than that.
        address = f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else path
        return await anyio.create_unix_listener(address)
    finally:
        os.close(folder)


@asynccontextmanager
async def serving(
    listener: SocketListener, handle: Callable[[SocketStream], Awaitable[None]], *, connections: int
) -> AsyncIterator[None]:
    """Serve during the block. Connections past the limit wait, so that an agent cannot use up our descriptors."""
    room = anyio.Semaphore(connections)

    async def serve(stream: SocketStream) -> None:
        async with stream:
            with suppress(*HUNG_UP):
                await handle(stream)
        room.release()

    async def accept() -> None:
        while True:
            await room.acquire()
            tasks.start_soon(serve, await listener.accept())

    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(accept)
        yield
        tasks.cancel_scope.cancel()
