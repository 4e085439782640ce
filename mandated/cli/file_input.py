"""Reads Triggers from a file or a pipe, and stores them in batches."""

import io
import os
import select
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, Final

from eventlog.arrivals import Arrival, Receipt
from eventlog.untrusted import BadInput
from eventlog.user_files.options import FileOptions
from mandated.cli.options import person
from mandated.cli.terminal import progress_bar, warn
from mandated.commands.requests import Receive, Send
from mandated.queries.printable import counted
from sources.port import Source

_BATCH: Final = 2_000
_BATCH_CHARACTERS: Final = 8_000_000
_IDLE_SECONDS: Final = 0.1


class _Pipe(io.RawIOBase):
    """Calls `on_idle` before it waits for input, so that lines from a pipe that stays open are stored at once."""

    def __init__(self, descriptor: int, on_idle: Callable[[], None]) -> None:
        self._descriptor, self._on_idle = descriptor, on_idle

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not select.select([self._descriptor], [], [], _IDLE_SECONDS)[0]:
            self._on_idle()
        return os.readv(self._descriptor, [buffer])


@contextmanager
def opened(path: Path, name: str) -> Iterator[BinaryIO]:
    """`-` is standard input. What is wrong with the file as a whole gets its name."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            yield file
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def store_file(path: Path, options: FileOptions, source: Source, send: Send, reason: str | None) -> Receipt:
    """Bad lines are named on standard error as they are found."""
    receipt, by, name, history = Receipt(), person(reason), options.name, options.history
    batch: list[Arrival] = []
    characters = 0

    def store() -> None:
        nonlocal batch, characters
        if batch:
            stored = Receipt(**send(Receive(source=source.name, arrivals=batch, history=history, person=by)))
            receipt.add(stored)
            for problem in stored.problems:
                warn(f"{name}: {problem}")
            batch, characters = [], 0
            if size:
                advance(file.tell(), size)

    with opened(path, name) as file, progress_bar("Storing") as advance:
        size = path.stat().st_size if str(path) != "-" and file.seekable() else 0
        if not file.seekable():
            file = io.BufferedReader(_Pipe(file.fileno(), store))
        try:
            for record in source.read_user_file(file, options):
                if isinstance(record, BadInput):
                    receipt.rejected += 1
                    warn(f"{name}: {record}")
                    continue
                receipt.dropped += not record
                batch += record
                characters += sum(len(arrival.text) for arrival in record)
                if len(batch) >= _BATCH or characters > _BATCH_CHARACTERS:
                    store()
        except BadInput as error:
            store()
            raise BadInput(f"{error}. {describe(receipt)}" if receipt.stored else str(error)) from None
        store()
    return receipt


def describe(receipt: Receipt) -> str:
    others = [
        counted(receipt.duplicates, "duplicate") if receipt.duplicates else "",
        f"{receipt.dropped:,} dropped" if receipt.dropped else "",
        f"{receipt.rejected:,} rejected" if receipt.rejected else "",
    ]
    aside = ", ".join(filter(None, others))
    return f"Stored {counted(receipt.stored, 'Trigger')}{f' ({aside})' if aside else ''}."
