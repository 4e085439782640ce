"""Taking a long stream a part at a time."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """It reads no further than the batch that it gives."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
