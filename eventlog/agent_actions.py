"""The tool calls and hosts in a turn's record. Each is one line of JSON."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, TypeVar

import msgspec

S = TypeVar("S", bound=msgspec.Struct)

HostResult = Literal["reached", "refused", "unreachable"]


class ToolCall(msgspec.Struct, frozen=True, kw_only=True):
    """A call is written when it starts and when it changes. The last line with its number counts."""

    number: int
    kind: str
    """One of ACP's kinds, or `mandated` for a call to the host."""
    title: str | None = None
    command: str | None = None
    files: tuple[str, ...] = ()
    result: Literal["unfinished", "completed", "failed", "refused"] = "unfinished"
    output: str | None = None
    """Its beginning. The transcript has more."""


class HostContact(msgspec.Struct, frozen=True):
    host: str
    """With its port."""
    result: HostResult


def decoded_lines(lines: Iterable[str], kind: type[S]) -> Iterator[S]:
    """Skips the lines that were redacted."""
    decode = msgspec.json.Decoder(kind).decode
    for line in lines:
        with suppress(msgspec.DecodeError):
            yield decode(line)
