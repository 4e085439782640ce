"""Writes an agent's session updates to the transcript, in a form that a person can read."""

from typing import Any, Final

import msgspec

from executors.agents.acp.tool_calls import ToolCalls
from executors.sandbox.transcript import MAX_LINE_BYTES, Transcript

_SPEAKERS: Final = {"agent_message_chunk": "agent", "agent_thought_chunk": "thought"}
_MAX_TOOL_CHARACTERS: Final = 4_000
_MAX_OPEN_TOOLS: Final = 100


class _Content(msgspec.Struct):
    text: str = ""
    content: "_Content | None" = None


class _Update(msgspec.Struct, rename="camel"):
    session_update: str
    content: _Content | list[_Content] | None = None
    tool_call_id: str = ""
    title: str | None = None
    status: str | None = None
    raw_input: Any = None


class _Notification(msgspec.Struct):
    update: _Update


class UpdateWriter:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._tool_calls = ToolCalls(transcript)
        self._speaker = ""
        self._is_introduced = False
        """The speaker's name has been written."""
        self._text = bytearray()
        self._written_arguments: dict[str, str] = {}

    def add(self, params: Any) -> None:
        try:
            update = msgspec.convert(params, _Notification).update
        except msgspec.ValidationError:
            return
        if (speaker := _SPEAKERS.get(update.session_update)) and isinstance(update.content, _Content):
            if speaker != self._speaker or len(self._text) > MAX_LINE_BYTES:
                self.flush()
            self._speaker = speaker
            lines, newline, rest = update.content.text.encode().rpartition(b"\n")
            if newline:
                self._text += lines
                self._write_text()
            self._text += rest
        elif update.session_update in ("tool_call", "tool_call_update"):
            self.flush()
            blocks = update.content if isinstance(update.content, list) else []
            output = "\n".join(block.content.text for block in blocks if block.content)
            self._tool_calls.add(update.tool_call_id[:200], params["update"], output)
            self._add_tool(update, output)

    def flush(self) -> None:
        self._write_text()
        self._is_introduced = False

    def _write_text(self) -> None:
        """Text arrives a few letters at a time. It is buffered to the end of a line, so that secrets are masked."""
        if text := self._text.decode().rstrip():
            self._transcript.write(text if self._is_introduced else f"[{self._speaker}] {text.lstrip()}")
            self._is_introduced = True
        self._text.clear()

    def _add_tool(self, update: _Update, output: str) -> None:
        if update.raw_input:
            arguments = self._transcript.excerpt(msgspec.json.encode(update.raw_input).decode(), _MAX_TOOL_CHARACTERS)
            # Agents repeat the arguments with each piece of a tool's output.
            if self._written_arguments.get(update.tool_call_id[:200]) != arguments:
                if len(self._written_arguments) >= _MAX_OPEN_TOOLS:
                    self._written_arguments.clear()
                self._written_arguments[update.tool_call_id[:200]] = arguments
                self._transcript.write(f"[tool] {update.title or ''} {arguments}")
        if update.status in ("completed", "failed"):
            self._transcript.write(f"[tool {update.status}] {self._transcript.excerpt(output, _MAX_TOOL_CHARACTERS)}")
