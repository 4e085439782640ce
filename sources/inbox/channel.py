"""Appends an inbox's replies to a JSON Lines file, each exactly once."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import anyio.to_thread
import msgspec

from sources.port import Channel, Outgoing, SourceError


class ReplyFile(Channel):
    batch = 1_000

    def __init__(self, path: Path) -> None:
        self._path = path

    async def send(self, replies: Sequence[Outgoing]) -> None:
        try:
            await anyio.to_thread.run_sync(self._append, replies)
        except OSError as error:
            raise SourceError(f"cannot write {self._path.name}: {error.strerror}") from None

    def _append(self, replies: Sequence[Outgoing]) -> None:
        is_new = not self._path.exists()
        with self._path.open("a+b") as file:
            written = _recover(file, {reply.key for reply in replies if reply.maybe_sent})
            file.write(b"".join(_line(reply) for reply in replies if reply.key not in written))
            file.flush()
            os.fsync(file.fileno())
        if is_new:
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _recover(file: BinaryIO, maybe_sent: set[str]) -> set[str]:
    """Remove a line that a crash or a full disk left half written. Returns which of these keys are in the file."""
    end = file.seek(0, os.SEEK_END)
    if not maybe_sent and (end == 0 or os.pread(file.fileno(), 1, end - 1) == b"\n"):
        return set()
    file.seek(0)
    written, complete_bytes = set(), 0
    for line in file:
        if line.endswith(b"\n"):
            complete_bytes += len(line)
            if (key := line.removeprefix(b'{"key":"').partition(b'"')[0].decode(errors="replace")) in maybe_sent:
                written.add(key)
    file.truncate(complete_bytes)
    return written


def _line(reply: Outgoing) -> bytes:
    fields = {
        "key": reply.key,
        "at": reply.queued_at,
        "ticket": reply.ticket,
        "thread": reply.thread,
        "purpose": reply.purpose,
        "text": reply.text,
    }
    return msgspec.json.encode(fields) + b"\n"
