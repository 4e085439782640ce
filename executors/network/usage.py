"""Counts the tokens that a request to the agent's model used."""

from collections.abc import AsyncIterator
from typing import Any, Final

import msgspec

from eventlog.untrusted import fix_lone_surrogates

_BYTES_PER_TOKEN: Final = 4
_MOST_TOKENS: Final = 10**12
_TEXT_FIELDS: Final = {"content", "text", "delta", "arguments", "partial_json", "thinking", "reasoning_content"}


class _Details(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    """Chat completions, responses and Anthropic's messages each spell the counts their own way."""

    prompt_tokens: int | None = None
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    completion_tokens: int | None = None
    output_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    input_tokens_details: _Details | None = None
    cached_tokens: int | None = None


class Meter:
    """Tokens in and out, less those read from the provider's cache. What the answer does not state is estimated."""

    def __init__(self) -> None:
        self.billed = False
        """From when the whole request is sent, unless the endpoint then refuses it."""
        self._asked_bytes = self._written = 0
        self._in = self._cache_written = self._cache_read = self._out = 0
        self._stated = False
        self._line, self._document = bytearray(), bytearray()

    async def weigh(self, request: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for chunk in request:
            self._asked_bytes += len(chunk)
            yield chunk
        self.billed = True

    def feed(self, chunk: bytes) -> None:
        """Takes the answer: server-sent events, or one JSON document."""
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if piece.endswith((b"\n", b"\r")):
                self._end_line()

    def total(self) -> int:
        """Once no more of the answer will come."""
        self._end_line()
        self._read(bytes(self._document))
        self._document.clear()
        if not self.billed:
            return 0
        taken = max(0, self._in - self._cache_read) + self._cache_written
        estimate = self._written + (taken if self._in else self._asked_bytes // _BYTES_PER_TOKEN)
        return min(taken + self._out if self._stated else estimate, _MOST_TOKENS)

    def _end_line(self) -> None:
        if self._line.startswith(b"data:"):
            self._read(bytes(self._line[5:]))
        elif not self._line.startswith((b"event:", b":")):
            self._document += self._line
        self._line.clear()

    def _read(self, data: bytes) -> None:
        try:
            event = msgspec.json.decode(fix_lone_surrogates(data), type=dict[str, Any])
            self._written += -(-_text_bytes(event) // _BYTES_PER_TOKEN)
        except (ValueError, RecursionError):
            return
        # Only where the provider puts them: an answer also repeats the request's tools and the model's arguments.
        for holder in (event, event.get("message"), event.get("response")):
            if isinstance(holder, dict) and self._note(holder.get("usage")):
                # Anthropic's first event counts the input, but none of the output that follows.
                self._stated = event.get("type") != "message_start"

    def _note(self, stated: object) -> bool:
        try:
            usage = msgspec.convert(stated, _Usage)
        except msgspec.ValidationError:
            return False
        details = usage.prompt_tokens_details or usage.input_tokens_details or usage
        # A stream repeats its running totals.
        self._in = max(self._in, usage.prompt_tokens or usage.input_tokens or 0)
        self._out = max(self._out, usage.completion_tokens or usage.output_tokens or 0)
        self._cache_written = max(self._cache_written, usage.cache_creation_input_tokens or 0)
        self._cache_read = max(self._cache_read, details.cached_tokens or 0)
        return bool(self._in or self._out)


def _text_bytes(value: object, field: str = "") -> int:
    if isinstance(value, dict):
        return sum(_text_bytes(item, name) for name, item in value.items())
    if isinstance(value, list):
        return sum(map(_text_bytes, value))
    return len(value.encode()) if isinstance(value, str) and field in _TEXT_FIELDS else 0
