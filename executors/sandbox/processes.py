"""Child processes that cannot outlive the block that started them, or the service."""

import socket
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from executors.sandbox import standalone

DISCONNECTED: Final = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream, ConnectionError)
_ERROR_TEXT_BYTES: Final = 2_000


class NotStarted(Exception):
    """A program could not be run. The message is for the operator, and says what to do."""


class TooMuchOutput(Exception):
    pass


@dataclass(frozen=True)
class ProcessResult:
    status: int
    output: bytes
    error_text: str
    """The end of standard error."""


@dataclass(frozen=True)
class Child:
    stdin: ByteSendStream
    stdout: ByteReceiveStream
    stderr: ByteReceiveStream
    wait: Callable[[], Awaitable[int]]
    """Returns the exit status, once the whole tree is gone."""

    async def feed(self, data: bytes | AsyncIterable[bytes]) -> None:
        """Write all of standard input. The program is free not to read it."""
        with suppress(*DISCONNECTED):
            if isinstance(data, bytes):
                await self.stdin.send(data)
            else:
                async for block in data:
                    await self.stdin.send(block)
            await self.stdin.aclose()

    async def finish(self, data: bytes = b"", *, limit: float) -> ProcessResult:
        """Run to the end, or raise TooMuchOutput once standard output passes `limit` bytes."""
        output, errors = bytearray(), bytearray()

        async def keep_last_errors() -> None:
            async for chunk in self.stderr:
                errors[:] = (errors + chunk)[-_ERROR_TEXT_BYTES:]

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
        return ProcessResult(await self.wait(), bytes(output), errors.decode(errors="replace").strip())


@dataclass(frozen=True)
class WatchdogSetup:
    """The limits for the keeper's watchdog, and a function that turns its verdict into an error."""

    limits: str
    explain: Callable[[str], Exception]


@asynccontextmanager
async def start_process(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    wrapper: Callable[[int], Sequence[str]] | None = None,
    watch: WatchdogSetup | None = None,
    may_finish: bool = False,
) -> AsyncIterator[Child]:
    """Start a program, or raise NotStarted. Leaving the block kills its whole process tree.

    `wrapper` returns a command to put in front of `command`, which must write a byte to the given descriptor once
    `command` runs. If the program reached a limit, the error from `watch` replaces any that the block raised.
    With `may_finish`, it first gets a few seconds to end by itself, even if the service has died.
    """
    lifeline, far_end = socket.socketpair()
    with lifeline:
        with far_end, anyio.CancelScope(shield=True):
            descriptor = far_end.fileno()
            lead = ["delegate", *wrapper(descriptor)] if wrapper else ["finish" if may_finish else "announce"]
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
            child = Child(process.stdin, process.stdout, process.stderr, process.wait)
            await anyio.wait_readable(lifeline)
            if lifeline.recv(1) != b"!":
                raise NotStarted((await child.finish(limit=_ERROR_TEXT_BYTES)).error_text)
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
            if watch and not cancelled and (verdict := _read_verdict(lifeline)):
                raise watch.explain(verdict)


def _read_verdict(lifeline: socket.socket) -> str:
    with suppress(BlockingIOError, ConnectionError):
        return lifeline.recv(200, socket.MSG_DONTWAIT).decode()
    return ""
