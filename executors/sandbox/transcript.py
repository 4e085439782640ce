"""Records what an agent says and does in one turn, and limits its output."""

import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec
from anyio.abc import ByteReceiveStream
from msgspec.structs import replace

from eventlog.agent_actions import HostContact, HostResult, ToolCall, decoded_lines
from eventlog.masking import Secrets
from eventlog.recording_file import HOST_MARK, TAIL_BYTES, TOOL_CALL_MARK, recording_path, split_recording, tail_path
from eventlog.untrusted import BadInput, parse
from executors.port import Refusal, Turn

HEAD_BYTES: Final = 4 * 1024**2
MAX_LINE_BYTES: Final = 1024**2
MAX_MESSAGE_BYTES: Final = 16 * 1024**2
MAX_OUTPUT_BYTES: Final = 64 * 1024**2
MAX_TOOL_CALL_BYTES: Final = 64 * 1024**2
MAX_HOSTS: Final = 1_000
"""For each result, so that many refused hosts cannot hide one that was reached."""

_COMMAND_CHARACTERS: Final = 4_000
_FIELD_CHARACTERS: Final = 300
_FILES_IN_A_CALL: Final = 100


class TurnFailed(Exception):
    """Ends the turn. The message may be posted in public."""


class UnreadableLine(NamedTuple):
    """A line that may have been a message for the host, but could not be parsed."""

    line: bytes
    """Only its beginning, if it is too long."""
    cause: str


class Transcript:
    """Writes the start of the output as it arrives, and the end on closing. A full disk does not fail the turn."""

    def __init__(self, home: Path, turn: Turn, secrets: Secrets, head: int = HEAD_BYTES) -> None:
        path = recording_path(home, turn.briefing.ticket, turn.number)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.command = f"`mandated transcript {turn.briefing.ticket} --turn {turn.number}`"
        """What shows it to an operator."""
        self._file = path.open("ab", buffering=0)
        self._secrets = secrets
        self._head_left = head
        self._tail = bytearray()
        self._tail_path = tail_path(path)
        self._past_head = 0
        self._output = 0
        self.next_call_number = count(1).__next__
        self._tool_call_bytes = 0
        self._hosts: set[HostContact] = set()
        self._hosts_by_result = Counter[str]()
        self._left_out = Counter[str]()

    def write(self, text: str) -> None:
        """Add whole lines, so that no secret is split between two writes."""
        data = self._secrets.mask(text).removesuffix("\n").encode() + b"\n"
        fitting = data.rfind(b"\n", 0, self._head_left) + 1
        head, rest = data[:fitting], data[fitting:]
        self._head_left = 0 if rest else self._head_left - fitting
        self._past_head += len(rest)
        self._tail += rest
        del self._tail[:-TAIL_BYTES]
        self._append(head)
        if rest:
            self._save_tail(rest)

    def hide(self, values: Iterable[str]) -> None:
        """Mask these too from here on."""
        self._secrets = self._secrets.including(values)

    def note(self, text: str) -> None:
        """Add a line from the host."""
        self.write(f"[mandated] {text}")

    def tool_call(self, call: ToolCall, unless: ToolCall | None = None) -> ToolCall:
        """Returns the call as it is recorded. Nothing is written if that equals `unless`."""
        files = call.files if len(call.files) <= _FILES_IN_A_CALL else (*call.files[: _FILES_IN_A_CALL - 1], "…")
        call = replace(
            call,
            title=call.title and self._field(call.title),
            command=call.command and self._field(call.command, _COMMAND_CHARACTERS),
            files=tuple(map(self._field, files)),
            output=call.output and self._field(call.output),
        )
        if call != unless:
            line = msgspec.json.encode(call)
            self._tool_call_bytes += len(line)
            if self._tool_call_bytes > MAX_TOOL_CALL_BYTES:
                self._left_out["records of tool calls"] += 1
            else:
                self._append(TOOL_CALL_MARK + line + b"\n")
        return call

    @contextmanager
    def host_call(self, arguments: dict[str, Any]) -> Iterator[None]:
        """Record a call to the host, which the block makes."""
        self.write(msgspec.json.encode(arguments).decode())
        call = self.tool_call(ToolCall(number=self.next_call_number(), kind="mandated", command=str(arguments["tool"])))
        try:
            yield
        except (Refusal, msgspec.ValidationError) as refusal:
            self.note(f"refused: {refusal}")
            self.tool_call(replace(call, result="refused", output=str(refusal)))
            raise
        self.tool_call(replace(call, result="completed"))

    def host(self, name: str, result: HostResult) -> None:
        """Each host is recorded once for each result."""
        contact = HostContact(self._field(name), result)
        if contact in self._hosts:
            return
        if self._hosts_by_result[result] >= MAX_HOSTS:
            self._left_out[f"records of {result} hosts"] += 1
            return
        self._hosts.add(contact)
        self._hosts_by_result[result] += 1
        self._append(HOST_MARK + msgspec.json.encode(contact) + b"\n")

    def add_recording(self, data: bytes) -> None:
        """Add whole lines of a worker's recording. They are masked again, since the worker knows other secrets."""
        found = split_recording(data)
        if found.lines:
            self.write(found.lines)
        for call in decoded_lines(found.tool_calls, ToolCall):
            self.tool_call(call)
        for contact in decoded_lines(found.hosts, HostContact):
            self.host(contact.host, contact.result)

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
            self._append(f"[mandated] left out {left_out} bytes\n".encode())
        self._append(bytes(self._tail))
        for what, number in self._left_out.items():
            self._append(f"[mandated] left out {number} {what}\n".encode())
        self._file.close()
        with suppress(OSError):
            self._tail_path.unlink(missing_ok=True)

    def _save_tail(self, added: bytes) -> None:
        """So that a crash does not lose the end. The file is cut back only now and then."""
        with suppress(OSError), self._tail_path.open("ab") as file:
            if file.tell() + len(added) > 4 * TAIL_BYTES:
                file.truncate(0)
                added = bytes(self._tail)
            file.write(added)

    def _field(self, text: str, characters: int = _FIELD_CHARACTERS) -> str:
        text = self._secrets.mask(text)
        return text if len(text) <= characters else f"{text[: characters - 1]}…"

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
