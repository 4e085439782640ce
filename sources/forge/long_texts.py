"""Long hostile Markdown can take the parser a second or two, which the event loop cannot spare."""

from collections.abc import Callable
from typing import Final, TypeVar, TypeVarTuple

import anyio.to_thread

T = TypeVar("T")
A = TypeVarTuple("A")

_SHORT_TEXT: Final = 1_000


async def in_thread_if_long(characters: int, parse: Callable[[*A], T], *arguments: *A) -> T:
    """For a short text, the thread would cost more than the parsing."""
    return parse(*arguments) if characters <= _SHORT_TEXT else await anyio.to_thread.run_sync(parse, *arguments)
