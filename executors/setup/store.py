"""The saved results of the set-up command. Each is one file, whose contents the host never interprets."""

import os
import shutil
import time
import zlib
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO, Final

import anyio
import msgspec
from msgspec.structs import replace

from executors.settings import ExecutorSettings

_BLOCK_BYTES: Final = 1024**2
_LABEL_BYTES: Final = 16_384
_DRAFT: Final = ".draft"
_ABANDONED_SECONDS: Final = 3600


class NotReusable(Exception):
    """The result would be wrong for other Tickets, or is too large. The message says why."""


class SetupLabel(msgspec.Struct, frozen=True, kw_only=True):
    """The last line of a result's file."""

    ticket: str
    turn: int
    problem: str | None = None
    """Why the file holds no result. It spares later Tickets the wait and the attempt."""
    size: int = 0
    checksum: int = 0


@dataclass(frozen=True)
class Saved:
    """It stays readable even if its file is deleted meanwhile."""

    file: BinaryIO
    label: SetupLabel
    made_at: float

    async def blocks(self) -> AsyncIterator[bytes]:
        for start in range(0, self.label.size, _BLOCK_BYTES):
            size = min(_BLOCK_BYTES, self.label.size - start)
            yield await anyio.to_thread.run_sync(os.pread, self.file.fileno(), size, start)

    async def is_intact(self) -> bool:
        """Results are not synced to disk, so a power cut can damage one."""
        checksum = 0
        async for block in self.blocks():
            checksum = zlib.crc32(block, checksum)
        return checksum == self.label.checksum


@dataclass(frozen=True)
class SetupStore:
    """One executor's results. They share `folder` with those of the others. Raises OSError."""

    folder: Path
    executor: str
    settings: ExecutorSettings
    min_free_bytes: int

    @property
    def _max_bytes(self) -> float:
        return self.settings.reuse_setup_megabytes * 1024**2

    def open(self, key: str) -> Saved | None:
        """None if there is no recent and complete file. The caller closes `file`."""
        try:
            file = self._path(key).open("rb")
        except FileNotFoundError:
            return None
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            facts = os.fstat(file.fileno())
            file.seek(max(facts.st_size - _LABEL_BYTES, 0))
            if self._is_recent(facts):
                return Saved(
                    file, msgspec.json.decode(file.read().rpartition(b"\n")[2], type=SetupLabel), facts.st_mtime
                )
        file.close()
        return None

    async def save(self, key: str, label: SetupLabel, blocks: AsyncIterable[bytes] | None = None) -> None:
        """The result appears whole or not at all. Raises NotReusable, and whatever `blocks` raises."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with NamedTemporaryFile(dir=self.folder, suffix=_DRAFT, delete=False) as draft:
            try:
                if blocks:
                    label = await self._write(blocks, anyio.wrap_file(draft.file), label)
                draft.write(b"\n" + msgspec.json.encode(label))
                draft.flush()
                Path(draft.name).replace(self._path(key))
            finally:
                Path(draft.name).unlink(missing_ok=True)
        await self.tidy()

    async def tidy(self) -> None:
        """Delete what has expired or was abandoned, and then the oldest results until the rest fit."""
        await anyio.to_thread.run_sync(self._tidy)

    def _tidy(self) -> None:
        files = {}
        for path in self.folder.glob("*"):
            with suppress(FileNotFoundError):
                files[path] = path.stat()
        total = 0
        for path, facts in sorted(files.items(), key=lambda file: file[1].st_mtime_ns, reverse=True):
            if path.suffix == _DRAFT:
                if facts.st_mtime < time.time() - _ABANDONED_SECONDS:
                    path.unlink(missing_ok=True)
            elif path.name.rpartition(".")[0] == self.executor:
                total += facts.st_size
                if total > self._max_bytes or not self._is_recent(facts):
                    path.unlink(missing_ok=True)

    async def _write(self, blocks: AsyncIterable[bytes], file: anyio.AsyncFile[bytes], label: SetupLabel) -> SetupLabel:
        size = checksum = 0
        async for block in blocks:
            size, checksum = size + len(block), zlib.crc32(block, checksum)
            if size + _LABEL_BYTES > self._max_bytes:
                raise NotReusable(f"it is larger than reuse_setup_megabytes ({self.settings.reuse_setup_megabytes:g})")
            # The Tickets need the disk more, and they and other results are being written meanwhile.
            if size > shutil.disk_usage(self.folder).free - self.min_free_bytes:
                raise OSError("the disk has too little free space")
            await file.write(block)
        return replace(label, size=size, checksum=checksum)

    def _is_recent(self, file: os.stat_result) -> bool:
        """The time is in the future if the clock was set back."""
        return abs(time.time() - file.st_mtime) < self.settings.reuse_setup_hours * 3600

    def _path(self, key: str) -> Path:
        return self.folder / f"{self.executor}.{key}"
