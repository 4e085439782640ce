"""Keeps the service's secrets, and control characters, out of what people read."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Final

# Anything shorter is a word or a number that ordinary text contains too.
MIN_SECRET_CHARACTERS: Final = 8

_CONTROL: Final = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_CREDENTIALS: Final = re.compile(r"(?<=://)[^/\s@]{1,1000}@")


def pieces_of(secrets: Iterable[str]) -> list[str]:
    """Line by line, so that a private key is found however it is indented. Its BEGIN and END lines are public."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines() if not line.startswith("-----")}
    return sorted((line for line in lines if len(line) >= MIN_SECRET_CHARACTERS), key=len, reverse=True)


def masked(text: str, pieces: Iterable[str]) -> str:
    for piece in pieces:
        text = text.replace(piece, "[secret]")
    return text


def masked_json(value: Any, pieces: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {masked(key, pieces): masked_json(item, pieces) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked_json(item, pieces) for item in value]
    return masked(value, pieces) if isinstance(value, str) else value


class Secrets:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._pieces = pieces_of(secrets)

    def including(self, more: Iterable[str]) -> "Secrets":
        return Secrets([*self._pieces, *more])

    def occur_in(self, data: bytes) -> bool:
        return any(piece.encode(errors="surrogateescape") in data for piece in self._pieces)

    def mask(self, text: str) -> str:
        """The text, safe to store and to show in a terminal."""
        text = masked(text, self._pieces)
        return _CONTROL.sub("\ufffd", _URL_CREDENTIALS.sub("[secret]@", text.replace("\r\n", "\n")))
