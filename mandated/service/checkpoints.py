"""Sends a signed checkpoint to `[checkpoints] to`, once in every hour in which the log has grown."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Final

import anyio
import anyio.to_thread
import msgspec
from msgspec.structs import replace

from mandated.home.checkpoint_settings import CheckpointSettings
from mandated.home.clock import wall_clock
from mandated.home.failures import log_failure
from mandated.home.folder import Home, NotReady
from mandated.home.last_checkpoint import LastCheckpoint, last_checkpoint, save_last_checkpoint
from mandated.service.writer import Writer

_LOOK_SECONDS: Final = 60
_TIMEOUT_SECONDS: Final = 10


class CheckpointSender:
    """It saves its progress after sending, so a crash can repeat a checkpoint but never skip one."""

    def __init__(self, writer: Writer, settings: CheckpointSettings) -> None:
        self._writer, self._settings = writer, settings
        self._last: LastCheckpoint | None = None

    async def run(self) -> None:
        while True:
            try:
                await self.send_if_due()
            except Exception as error:
                log_failure("keeping track of checkpoints", error)
            await anyio.sleep(_LOOK_SECONDS)

    async def send_if_due(self) -> None:
        saved, head = await anyio.to_thread.run_sync(self._look, abandon_on_cancel=True)
        last, hour = self._last or saved, wall_clock()[:13]
        if last.hash != head and last.hour != hour:
            try:
                last = LastCheckpoint(last.destination, hour, await self._send(self._writer.home))
            except Exception as error:
                last = replace(last, failure=log_failure("sending a checkpoint", error))
        # Also kept in memory, or a log that cannot be written would cause a checkpoint every minute.
        self._last = last
        if last != saved:
            await self._writer.submit(lambda state: save_last_checkpoint(state.connection, last))

    def _look(self) -> tuple[LastCheckpoint, str]:
        with self._writer.home.log() as log:
            return last_checkpoint(log.connection, self._settings), log.head().hash

    async def _send(self, home: Home) -> str:
        """Returns the hash that it signed."""
        from mandated.home.signing import checkpoint

        signed = await anyio.to_thread.run_sync(checkpoint, home, abandon_on_cancel=True)
        line = msgspec.json.encode(signed) + b"\n"
        if self._settings.is_url:
            await _post(self._settings.to, line)
            return signed.hash
        path = home.path / Path(self._settings.to).expanduser()
        with anyio.move_on_after(_TIMEOUT_SECONDS):
            await anyio.to_thread.run_sync(_append, path, line, abandon_on_cancel=True)
            return signed.hash
        raise NotReady(f"writing to {path} took more than {_TIMEOUT_SECONDS} s")


async def _post(url: str, line: bytes) -> None:
    import httpx

    from eventlog.net import http

    try:
        async with (
            http.client(seconds=_TIMEOUT_SECONDS, headers={"content-type": "application/json"}) as client,
            client.stream("POST", url, content=line) as response,
        ):
            if not response.is_success:
                raise NotReady(f"the URL answered {response.status_code}")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise NotReady(f"the URL could not be reached ({http.describe(error)})") from None


def _append(path: Path, line: bytes) -> None:
    """Creates no folder: a missing one may be a share that is not mounted."""
    if path.is_dir():
        path /= "checkpoints.jsonl"
    # A pipe that nobody reads must fail, not hang.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o644)
    with os.fdopen(descriptor, "ab", buffering=0) as file:
        before = os.fstat(descriptor)
        if (written := file.write(line)) != len(line):
            # Half a line would make `verify` refuse the whole file.
            with suppress(OSError):
                file.truncate(before.st_size)
            raise NotReady(f"{path} took only {written or 0} of {len(line)} bytes; its disk may be full")
        if stat.S_ISREG(before.st_mode):
            os.fsync(descriptor)
