"""`serve`: the passes, the Sources, the home's socket and HTTP, from start to clean shutdown."""

import signal
import socket
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from typing import Final

import anyio
import uvicorn

from mandated.runtime.control import taking_commands
from mandated.runtime.failures import logger
from mandated.runtime.home import NotReady
from mandated.runtime.requests import Context
from mandated.runtime.service import running
from mandated.web.app import build_app

_DRAIN_SECONDS: Final = 5


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again on its way out, before the turns are wound up."""
        yield


def _bind(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise NotReady(f"cannot listen on {host}:{port}: {cause}; change `listen` under [server]") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve(context: Context) -> None:
    """Returns after SIGTERM or SIGINT, once the requests under way are answered and the turns have ended."""
    writer, installation, _ = context
    host, port = installation.config.server.address
    with _bind(host, port) as listener, anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with (
            aclosing(installation),
            running(writer, installation, patient=True) as service,
            taking_commands(context),
            anyio.create_task_group() as group,
        ):
            config = uvicorn.Config(
                build_app(service),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=_DRAIN_SECONDS,
            )
            server = _Server(config)

            async def await_signal() -> None:
                await anext(signals)
                server.should_exit = True

            group.start_soon(await_signal)
            group.start_soon(service.run_forever)
            logger.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
            await server.serve([listener])
            group.cancel_scope.cancel()
    logger.info("stopped")
