"""The file that shows what an agent said and did in one turn, and the limits on its output."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, NamedTuple

from anyio.abc import ByteReceiveStream

from eventlog.masking import Secrets
from eventlog.untrusted import BadInput, parse

HEAD_BYTES: Final = 4 * 1024**2
TAIL_BYTES: Final = 256 * 1024
MAX_LINE_BYTES: Final = 1024**2
MAX_MESSAGE_BYTES: Final = 16 * 1024**2
MAX_OUTPUT_BYTES: Final = 64 * 1024**2


class TurnFailed(Exception):
    """Ends the turn. The message may be posted in public."""


class UnreadableLine(NamedTuple):
    """A line that may have been a message for the host, but could not be parsed."""

    line: bytes
    """Only its beginning, if it is too long."""
    cause: str


class Transcript:
    """Writes the start of the output as it arrives, and the end on closing. A full disk does not fail the turn."""

    def __init__(self, path: Path, secrets: Secrets, head: int = HEAD_BYTES) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = path
        self._file = path.open("ab", buffering=0)
        self._secrets = secrets
        self._head_left = head
        self._tail = bytearray()
        self._past_head = 0
        self._output = 0

    def write(self, text: str) -> None:
        """Add whole lines, so that no secret is split between two writes."""
        data = self._secrets.mask(text).removesuffix("\n").encode() + b"\n"
        head, rest = data[: self._head_left], data[self._head_left :]
        self._head_left -= len(head)
        self._past_head += len(rest)
        self._tail += rest
        del self._tail[:-TAIL_BYTES]
        self._append(head)

    def note(self, text: str) -> None:
        """Add a line from the host."""
        self.write(f"[mandated] {text}")

    def excerpt(self, text: str, characters: int) -> str:
        """Shorten a text. It is masked first, so that the cut cannot leave half of a secret."""
        text = self._secrets.mask(text)
        return text if len(text) <= characters else f"{text[:characters]} [{len(text) - characters} more characters]"

    async def copy(self, stream: ByteReceiveStream) -> None:
        async for block in self._lines(stream, MAX_LINE_BYTES):
            if isinstance(block, bytes):
                self._write_output(block)

    async def json_lines(self, stream: ByteReceiveStream, key: str) -> AsyncIterator[dict[str, Any] | UnreadableLine]:
        """Yield the lines that are JSON objects with `key`, or look like one. The others go to the transcript."""
        candidates = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*+(\{.*"%s".*)\n?' % key.encode(), re.MULTILINE)
        async for block in self._lines(stream, MAX_MESSAGE_BYTES):
            if isinstance(block, UnreadableLine):
                yield block
                continue
            done = 0
            for line in candidates.finditer(block):
                try:
                    # A shell that cuts a text can cut a character in two.
                    message = parse(line[1].decode(errors="replace").encode(), dict[str, Any])
                except BadInput as error:
                    self._write_output(block[done : line.end()])
                    self.note(f"could not read the line above: {error}")
                    done = line.end()
                    yield UnreadableLine(line[1], str(error))
                    continue
                if key in message:
                    self._write_output(block[done : line.start()])
                    done = line.end()
                    # Protocol messages do not count as output: a normal turn can have many. The deadline limits them.
                    self._output -= len(line[0])
                    yield message
            self._write_output(block[done:])

    def close(self) -> None:
        if left_out := self._past_head - len(self._tail):
            self._append(f"\n[mandated] left out {left_out} bytes\n".encode())
        self._append(bytes(self._tail))
        self._file.close()

    def _append(self, data: bytes) -> None:
        with suppress(OSError):
            self._file.write(data)

    async def _lines(self, stream: ByteReceiveStream, limit: int) -> AsyncIterator[bytes | UnreadableLine]:
        """Yield a program's output in blocks of whole lines, and an UnreadableLine for each line over `limit`."""
        line = bytearray()
        async for chunk in stream:
            self._output += len(chunk)
            if self._output > MAX_OUTPUT_BYTES:
                raise TurnFailed(f"the agent wrote more than {MAX_OUTPUT_BYTES // 1024**2} MB of output in one turn")
            end, newline, rest = chunk.partition(b"\n")
            if len(line) <= limit:
                line += end
                if len(line) > limit:
                    self.note(f"left out a line of more than {limit // 1024**2} MB")
                    yield UnreadableLine(bytes(line), f"it is longer than {limit // 1024**2} MB")
            if newline:
                whole, last_newline, partial_line = rest.rpartition(b"\n")
                if block := (b"" if len(line) > limit else bytes(line) + newline) + whole + last_newline:
                    yield block
                line = bytearray(partial_line)
        if 0 < len(line) <= limit:
            yield bytes(line)

    def _write_output(self, block: bytes) -> None:
        if block:
            self.write(block.decode(errors="replace"))
