"""Child processes that cannot outlive the block that started them, or the service."""

import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from executors.sandbox import standalone

_COMPLAINT_BYTES: Final = 2_000


class NotStarted(Exception):
    """A program could not be run. The message is for the operator, and says what to do."""


class TooMuchOutput(Exception):
    pass


@dataclass(frozen=True)
class Finished:
    status: int
    output: bytes
    complaint: str
    """The end of standard error."""


@dataclass(frozen=True)
class Child:
    stdin: ByteSendStream
    stdout: ByteReceiveStream
    stderr: ByteReceiveStream
    _process: Process

    async def wait(self) -> int:
        """The exit status, once the whole tree is gone."""
        return await self._process.wait()

    async def feed(self, data: bytes) -> None:
        """Write all of standard input. The program is free not to read it."""
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError):
            await self.stdin.send(data)
            await self.stdin.aclose()

    async def finish(self, data: bytes = b"", *, limit: float) -> Finished:
        """Run to the end, or raise TooMuchOutput once standard output passes `limit` bytes."""
        output, errors = bytearray(), bytearray()

        async def keep_last_errors() -> None:
            async for chunk in self.stderr:
                errors[:] = (errors + chunk)[-_COMPLAINT_BYTES:]

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.feed, data)
            tasks.start_soon(keep_last_errors)
            async for chunk in self.stdout:
                output += chunk
                if len(output) > limit:
                    tasks.cancel_scope.cancel()
                    break
        if len(output) > limit:
            raise TooMuchOutput
        return Finished(await self.wait(), bytes(output), errors.decode(errors="replace").strip())


@dataclass(frozen=True)
class Watch:
    """The limits for the keeper's watchdog, and the error for its verdict."""

    limits: str
    explain: Callable[[str], Exception]


@asynccontextmanager
async def started(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    wrapper: Callable[[int], Sequence[str]] | None = None,
    watch: Watch | None = None,
) -> AsyncIterator[Child]:
    """Start a program, or raise NotStarted. When the block is left, its whole process tree is gone.

    `wrapper` gives words to put before the command. They send a byte on its descriptor once the command runs.
    If the program reached a limit of `watch`, that error replaces whatever the block made of its sudden end.
    """
    lifeline, far_end = socket.socketpair()
    with lifeline:
        with far_end, anyio.CancelScope(shield=True):
            descriptor = far_end.fileno()
            lead = ["delegate", *wrapper(descriptor)] if wrapper else ["announce"]
            process = await anyio.open_process(
                standalone.command("keeper", str(descriptor), watch.limits if watch else "", *lead, *command),
                cwd=cwd,
                env=env,
                pass_fds=[descriptor],
                start_new_session=True,
            )
        cancelled = False
        try:
            assert process.stdin and process.stdout and process.stderr  # noqa: PT018
            child = Child(process.stdin, process.stdout, process.stderr, process)
            await anyio.wait_readable(lifeline)
            if lifeline.recv(1) != b"!":
                raise NotStarted((await child.finish(limit=_COMPLAINT_BYTES)).complaint)
            yield child
        except anyio.get_cancelled_exc_class():
            cancelled = True
            raise
        finally:
            # Outside Linux, this fails once the keeper has exited.
            with suppress(OSError):
                lifeline.shutdown(socket.SHUT_WR)
            with anyio.CancelScope(shield=True):
                await process.aclose()
            if watch and not cancelled and (verdict := _last_words(lifeline)):
                raise watch.explain(verdict)


def _last_words(lifeline: socket.socket) -> str:
    with suppress(BlockingIOError, ConnectionError):
        return lifeline.recv(200, socket.MSG_DONTWAIT).decode()
    return ""
