"""Counts the tokens that a request to the agent's model used."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Final

import msgspec

from eventlog.untrusted import fix_lone_surrogates

_BYTES_PER_TOKEN: Final = 4
_MAX_TOKENS: Final = 10**12
_MAX_KEPT_REQUEST_BYTES: Final = 8 * 1024**2
_TEXT_FIELDS: Final = {"content", "text", "delta", "arguments", "partial_json", "thinking", "reasoning_content"}

RecordTokens = Callable[[int, int, str | None], Awaitable[None]]
"""Takes all tokens of a request, those of its answer, and the model."""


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


class _ModelRequest(msgspec.Struct):
    model: str


class TokenCounter:
    """Counts input and output tokens, except cache reads. If the response reports no usage, it estimates."""

    def __init__(self) -> None:
        self.billed = False
        """True once the whole request is sent, unless the endpoint then rejects it."""
        self.model: str | None = None
        """The one that the request names, or else the response."""
        self._request_bytes = self._estimated_output = 0
        self._input = self._cache_written = self._cache_read = self._output = 0
        self._reported = False
        self._line, self._document = bytearray(), bytearray()

    async def count_request(self, request: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        kept = bytearray()
        async for chunk in request:
            self._request_bytes += len(chunk)
            if self._request_bytes <= _MAX_KEPT_REQUEST_BYTES:
                kept += chunk
            yield chunk
        self.billed = True
        with suppress(ValueError, RecursionError):
            self.model = msgspec.json.decode(kept, type=_ModelRequest).model

    def feed(self, chunk: bytes) -> None:
        """Read the next part of the response, which is server-sent events or one JSON document."""
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if piece.endswith((b"\n", b"\r")):
                self._end_line()

    def total(self) -> int:
        """Call this when the response has ended."""
        self._end_line()
        self._read(bytes(self._document))
        self._document.clear()
        if not self.billed:
            return 0
        uncached_input = max(0, self._input - self._cache_read) + self._cache_written
        estimate = self._estimated_output + (uncached_input if self._input else self._request_bytes // _BYTES_PER_TOKEN)
        return min(uncached_input + self._output if self._reported else estimate, _MAX_TOKENS)

    @property
    def output(self) -> int:
        """The part of `total` that the model wrote."""
        return self._output if self._reported else self._estimated_output

    def _end_line(self) -> None:
        if self._line.startswith(b"data:"):
            self._read(bytes(self._line[5:]))
        elif not self._line.startswith((b"event:", b":")):
            self._document += self._line
        self._line.clear()

    def _read(self, data: bytes) -> None:
        try:
            event = msgspec.json.decode(fix_lone_surrogates(data), type=dict[str, Any])
            self._estimated_output += -(-_text_bytes(event) // _BYTES_PER_TOKEN)
        except (ValueError, RecursionError):
            return
        if self.model is None and isinstance(model := event.get("model"), str):
            self.model = model
        # Look only where providers report usage. A response also echoes the request's tools and the model's arguments.
        for holder in (event, event.get("message"), event.get("response")):
            if isinstance(holder, dict) and self._record_usage(holder.get("usage")):
                # Anthropic's first event counts the input, but none of the output that follows.
                self._reported = event.get("type") != "message_start"

    def _record_usage(self, reported: object) -> bool:
        try:
            usage = msgspec.convert(reported, _Usage)
        except msgspec.ValidationError:
            return False
        details = usage.prompt_tokens_details or usage.input_tokens_details or usage
        # A stream repeats its running totals.
        self._input = max(self._input, usage.prompt_tokens or usage.input_tokens or 0)
        self._output = max(self._output, usage.completion_tokens or usage.output_tokens or 0)
        self._cache_written = max(self._cache_written, usage.cache_creation_input_tokens or 0)
        self._cache_read = max(self._cache_read, details.cached_tokens or 0)
        return bool(self._input or self._output)


def _text_bytes(value: object, field: str = "") -> int:
    if isinstance(value, dict):
        return sum(_text_bytes(item, name) for name, item in value.items())
    if isinstance(value, list):
        return sum(map(_text_bytes, value))
    return len(value.encode()) if isinstance(value, str) and field in _TEXT_FIELDS else 0
