"""Gets a command to the log's writer: by taking the lock, or through the socket of the process that holds it."""

import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial, reduce
from itertools import chain
from operator import or_
from typing import Any, BinaryIO, Final

import anyio
import msgspec
import sqlalchemy as sa
from anyio.abc import SocketListener, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from eventlog.batches import batches
from mandated.commands import label_files, policy_changes, tokens  # noqa: F401  (the socket takes their requests)
from mandated.commands.requests import Context, Send, Stop, WriteRequest
from mandated.commands.responses import ASK_FOR_REPORT, Response
from mandated.engine.state import Refused
from mandated.home.failures import explain, log_failure
from mandated.home.folder import Home, NotReady, require_schema
from mandated.home.installation import Installation
from mandated.home.lock import lock_or_socket, locked, socket_address
from mandated.queries.long_answers import has_long_list, json_pieces
from mandated.queries.progress import Progress, unseen
from mandated.service.indexing import catch_up_index
from mandated.service.stopping import NotRecorded, stop_later
from mandated.service.writer import Writer

_STOP_SECONDS: Final = 30
_MAX_REQUEST_BYTES: Final = 256 * 1024 * 1024
_PIECES_AT_ONCE: Final = 1_000


def context_on(connection: sa.Connection, installation: Installation) -> Context:
    with connection.begin():
        require_schema(connection)
    return Context(Writer(connection, installation), installation)


@contextmanager
def own_writer(home: Home) -> Iterator[Context]:
    with locked(home) as connection:
        yield context_on(connection, Installation(home, os.environ))


@contextmanager
def sender(home: Home, seconds: float | None = None, progress: Progress = unseen) -> Iterator[Send]:
    """`seconds` is how long to wait for a running service's answer."""
    with lock_or_socket(home) as held:
        if isinstance(held, socket.socket):
            held.settimeout(seconds)
            with held.makefile("rb") as answers:
                yield partial(_send_to_service, held, answers, progress)
        else:
            yield partial(perform, context_on(held, Installation(home, os.environ)), progress=progress)


def send(home: Home, request: WriteRequest, progress: Progress = unseen) -> Any:
    if isinstance(request, Stop):
        return _send_stop(home, request)
    with sender(home, progress=progress) as through:
        return through(request)


def _send_stop(home: Home, stop: Stop) -> Any:
    """A stop that can be neither recorded nor handed to a service is saved in the home."""
    try:
        with sender(home, _STOP_SECONDS) as through:
            return through(stop)
    except (Refused, NotRecorded):
        raise
    except Exception as error:
        cause = "the service does not answer" if isinstance(error, TimeoutError) else explain(error)
        if cause is None or not home.config_file.exists():
            raise
        raise stop_later(home.path, stop.ticket, stop.person, cause) from None


def perform(context: Context, request: WriteRequest, progress: Progress = unseen) -> Any:
    async def report(done: int, total: int) -> None:
        progress(done, total)

    async def perform_and_index() -> Any:
        result = await request.perform(context._replace(progress=report))
        # No service is there to do it. A stop must not wait for it.
        if not isinstance(request, Stop):
            await catch_up_index(context.writer)
        return result

    return anyio.run(perform_and_index)


def _send_to_service(service: socket.socket, answers: BinaryIO, progress: Progress, request: WriteRequest) -> Any:
    with suppress(ConnectionError):
        service.sendall(msgspec.json.encode(request) + b"\n")
        while (line := answers.readline()).endswith(b"\n"):
            response = msgspec.json.decode(line, type=Response)
            if response.error is not None:
                raise Refused(response.error)
            if response.progress is None:
                return response.result
            progress(*response.progress)
    raise NotReady("the service ended before it answered; check whether the command took effect, and run it again")


@asynccontextmanager
async def taking_commands(context: Context, conditions: Callable[[], object]) -> AsyncIterator[None]:
    """Answer on the home's socket. Only the lock's holder calls this, so any existing socket is stale."""
    home = context.installation.home
    decoder = msgspec.json.Decoder(reduce(or_, _request_types(WriteRequest)))
    home.socket.unlink(missing_ok=True)
    raw = socket.socket(socket.AF_UNIX)
    with socket_address(home) as address:
        raw.bind(address)
    home.socket.chmod(0o600)
    raw.listen()
    mine = home.socket.stat()
    async with await SocketListener.from_socket(raw) as listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, partial(_answer, context, conditions, decoder))
        try:
            yield
        finally:
            # A standby in the same home may have taken over already.
            with suppress(FileNotFoundError):
                if os.path.samestat(mine, home.socket.stat()):
                    home.socket.unlink()
            group.cancel_scope.cancel()


def _request_types(base: type[WriteRequest]) -> list[type[WriteRequest]]:
    return [kind for child in base.__subclasses__() for kind in _request_types(child) or [child]]


async def _answer(
    context: Context,
    conditions: Callable[[], object],
    decoder: "msgspec.json.Decoder[WriteRequest]",
    stream: SocketStream,
) -> None:
    async def reply(response: Response) -> None:
        pieces = json_pieces(response) if has_long_list(response.result) else [msgspec.json.encode(response)]
        for some in batches(chain(pieces, [b"\n"]), _PIECES_AT_ONCE):
            await stream.send(b"".join(some))

    async def report(done: int, total: int) -> None:
        await reply(Response(progress=(done, total)))

    context = context._replace(progress=report)
    lines = BufferedByteReceiveStream(stream)
    async with stream:
        with suppress(anyio.IncompleteRead, anyio.BrokenResourceError, anyio.DelimiterNotFound):
            while line := await lines.receive_until(b"\n", _MAX_REQUEST_BYTES):
                try:
                    result = conditions() if line == ASK_FOR_REPORT else await decoder.decode(line).perform(context)
                    response = Response(result=result)
                except msgspec.DecodeError:
                    response = Response(error="the running service is of another release; restart it")
                except anyio.BrokenResourceError:
                    return
                except Exception as error:
                    response = Response(error=explain(error) or log_failure("a command", error))
                await reply(response)
