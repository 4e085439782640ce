"""Leader election. Only one service of a log is active; with a database server, others wait as standbys."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack
from typing import Final

import anyio
import anyio.to_thread
import sqlalchemy as sa
from anyio.abc import TaskStatus

from eventlog.database import backend
from mandated.commands.control import context_on
from mandated.commands.requests import Context
from mandated.home.failures import log_failure, logger
from mandated.home.folder import LockLost
from mandated.home.installation import Installation
from mandated.home.lock import locked, try_lock

Active = Callable[[Context], AbstractAsyncContextManager[None]]

_TRY_SECONDS: Final = 1
_WATCH_SECONDS: Final = 0.25
_SILENCE_SECONDS: Final = 15


async def lead(installation: Installation, active: Active, *, task_status: TaskStatus[None]) -> None:
    """Runs until cancelled. It counts as started once it is active or standing by; an earlier failure is raised."""
    if installation.home.database_file:
        with locked(installation.home) as connection:
            async with active(context_on(connection, installation)):
                task_status.started()
                await anyio.sleep_forever()
    role = None

    def become(new: str) -> None:
        nonlocal role
        if role is None:
            task_status.started()
        if role != new:
            logger.info(role := new)

    while True:
        try:
            await _lead_while_lock_is_held(installation, active, become)
        except Exception as error:
            if role is None:
                raise
            if role != "cut off from the database":
                log_failure("holding the log", error)
            become("cut off from the database")
        await anyio.sleep(_TRY_SECONDS)


async def _lead_while_lock_is_held(installation: Installation, active: Active, become: Callable[[str], None]) -> None:
    with ExitStack() as held:
        connection = await anyio.to_thread.run_sync(lambda: held.enter_context(try_lock(installation.home)))
        if connection is None:
            become("standing by")
            return
        context = await anyio.to_thread.run_sync(_take_over, connection, installation)
        async with active(context):
            become("active")
            while not context.writer.lost:
                await anyio.sleep(_WATCH_SECONDS)
        raise LockLost


def _take_over(connection: sa.Connection, installation: Installation) -> Context:
    with connection.begin():
        backend(connection).give_up_lock_if_silent(connection, _SILENCE_SECONDS)
    return context_on(connection, installation)
