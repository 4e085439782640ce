"""Turns an agent's session updates into a transcript that a person can read."""

from typing import Any, Final

import msgspec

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


class Narration:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._speaker = ""
        self._speech = bytearray()
        self._announced: dict[str, str] = {}

    def add(self, params: object) -> None:
        try:
            update = msgspec.convert(params, _Notification).update
        except msgspec.ValidationError:
            return
        if (speaker := _SPEAKERS.get(update.session_update)) and isinstance(update.content, _Content):
            if speaker != self._speaker or len(self._speech) > MAX_LINE_BYTES:
                self.flush()
            self._speaker = speaker
            self._speech += update.content.text.encode()
        elif update.session_update in ("tool_call", "tool_call_update"):
            self.flush()
            self._add_tool(update)

    def flush(self) -> None:
        """Text comes in pieces of a few letters, and a secret is only found in the whole."""
        if speech := self._speech.decode().strip():
            self._transcript.write(f"[{self._speaker}] {speech}")
        self._speech.clear()

    def _add_tool(self, update: _Update) -> None:
        if update.raw_input:
            arguments = self._transcript.excerpt(msgspec.json.encode(update.raw_input).decode(), _MAX_TOOL_CHARACTERS)
            # Agents repeat the arguments with each piece of a tool's output.
            if self._announced.get(update.tool_call_id[:200]) != arguments:
                if len(self._announced) >= _MAX_OPEN_TOOLS:
                    self._announced.clear()
                self._announced[update.tool_call_id[:200]] = arguments
                self._transcript.write(f"[tool] {update.title or ''} {arguments}")
        if update.status in ("completed", "failed"):
            blocks = update.content if isinstance(update.content, list) else []
            output = "\n".join(block.content.text for block in blocks if block.content)
            self._transcript.write(f"[tool {update.status}] {self._transcript.excerpt(output, _MAX_TOOL_CHARACTERS)}")
