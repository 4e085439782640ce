"""The sockets on which the host serves a Ticket's programs."""

import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import SocketListener, SocketStream

from executors.sandbox.processes import DISCONNECTED


async def unix_listener(path: Path) -> SocketListener:
    path.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        # A socket's address is limited to about 100 bytes, and the home's path can be longer.
        address = f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else path
        return await anyio.create_unix_listener(address)
    finally:
        os.close(folder)


@asynccontextmanager
async def serving(
    listener: SocketListener, handle: Callable[[SocketStream], Awaitable[None]], *, connections: int
) -> AsyncIterator[None]:
    """Serve inside the block. Connections over the limit wait, so an agent cannot use up the file descriptors."""
    slots = anyio.Semaphore(connections)

    async def serve(stream: SocketStream) -> None:
        async with stream:
            with suppress(*DISCONNECTED):
                await handle(stream)
        slots.release()

    async def accept() -> None:
        while True:
            await slots.acquire()
            tasks.start_soon(serve, await listener.accept())

    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(accept)
        yield
        tasks.cancel_scope.cancel()
