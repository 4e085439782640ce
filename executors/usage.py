"""Counts the tokens that a model's answer says it used."""

import re
from collections.abc import AsyncIterator
from typing import Final

# Chat completions, responses and Anthropic's messages each spell the counts their own way, streamed or not. A
# name in the model's own text has escaped quotes, and does not match.
_SIGNS: Final = {
    b"prompt_tokens": 1,
    b"completion_tokens": 1,
    b"input_tokens": 1,
    b"output_tokens": 1,
    b"cache_creation_input_tokens": 1,
    b"cached_tokens": -1,
}
_SYNONYMS: Final = {b"prompt_tokens": b"input_tokens", b"completion_tokens": b"output_tokens"}
_COUNT: Final = re.compile(rb'"(%s)"\s{0,8}:\s{0,8}(\d{1,12})' % b"|".join(_SIGNS))
_OVERLAP: Final = 64
_BYTES_PER_TOKEN: Final = 4


class Meter:
    """Tokens in and out, less those read from the provider's cache."""

    def __init__(self) -> None:
        self._counts: dict[bytes, int] = {}
        self._seam = b""
        self._asked_bytes = 0
        self.answered = False

    async def weigh(self, request: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for chunk in request:
            self._asked_bytes += len(chunk)
            yield chunk

    def feed(self, chunk: bytes) -> None:
        data = self._seam + chunk
        for spelling, digits in _COUNT.findall(data):
            # A stream repeats its running totals.
            name = _SYNONYMS.get(spelling, spelling)
            self._counts[name] = max(self._counts.get(name, 0), int(digits))
        self._seam = data[-_OVERLAP:]

    @property
    def tokens(self) -> int:
        # The agent can ask for an answer without the counts, or hang up before they come.
        if self.answered and not self._counts:
            return self._asked_bytes // _BYTES_PER_TOKEN
        return max(0, sum(_SIGNS[name] * count for name, count in self._counts.items()))
