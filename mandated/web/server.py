"""`serve`: the passes, the Sources, the home's socket and HTTP, from start to clean shutdown."""

import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from functools import partial
from typing import Final

import anyio
import uvicorn

from mandated.commands.control import taking_commands
from mandated.commands.host_status import host_status
from mandated.commands.leadership import lead
from mandated.commands.requests import Context
from mandated.home.failures import logger
from mandated.home.folder import NotReady
from mandated.home.installation import Installation
from mandated.home.lock import AlreadyRunning, is_serving
from mandated.service import activity, notify
from mandated.service.checkpoints import CheckpointSender
from mandated.service.passes import running
from mandated.web.app import build_app
from mandated.web.connections import LimitedConnection
from mandated.web.route import AppState

_DRAIN_SECONDS: Final = 5
_BACKLOG: Final = 2048
_ACCEPTED_AT_ONCE: Final = 64


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again on its way out, before the turns have ended."""
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # asyncio has one number for the kernel's queue and for how many it accepts before any can be closed again.
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(_BACKLOG)


def _bind(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=_BACKLOG
        )
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise NotReady(f"cannot listen on {host}:{port}: {cause}; change `listen` under [server]") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve(installation: Installation) -> None:
    """Returns after SIGTERM or SIGINT, once the requests under way are answered and the turns have ended."""
    app_state = AppState(installation)
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with aclosing(installation), anyio.create_task_group() as group:
            # On SQLite a second service is refused, and should report that rather than that its port is taken.
            if installation.home.database_file and is_serving(installation.home):
                raise AlreadyRunning
            with _bind(*installation.config.server.address) as listener:
                await group.start(lead, installation, partial(_active, app_state))
                await _answer_http(app_state, listener, signals)
            group.cancel_scope.cancel()
    logger.info("stopped")


@asynccontextmanager
async def _active(app_state: AppState, context: Context) -> AsyncIterator[None]:
    """Runs the tasks that only the holder of the write lock may run."""
    writer, installation, _ = context
    async with (
        running(writer, installation, patient=True) as service,
        taking_commands(context, service.conditions),
        anyio.create_task_group() as group,
    ):
        group.start_soon(activity.narrate, installation)
        group.start_soon(notify.watch, installation, host_status)
        group.start_soon(service.run_forever)
        if checkpoints := installation.config.checkpoints:
            group.start_soon(CheckpointSender(writer, checkpoints).run)
        app_state.set_service(service)
        try:
            yield
        finally:
            app_state.set_service(None)
            group.cancel_scope.cancel()


async def _answer_http(app_state: AppState, listener: socket.socket, signals: AsyncIterator[signal.Signals]) -> None:
    config = uvicorn.Config(
        build_app(app_state),
        http=LimitedConnection,
        backlog=_ACCEPTED_AT_ONCE,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server, host = _Server(config), app_state.installation.config.server.address[0]

    async def await_signal() -> None:
        await anext(signals)
        server.should_exit = True

    async with anyio.create_task_group() as group:
        group.start_soon(await_signal)
        group.start_soon(app_state.holders.keep_fresh)
        logger.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        await server.serve([listener])
        group.cancel_scope.cancel()
