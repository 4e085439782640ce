"""Answers with lists that grow with the log, and so must never be in memory as a whole."""

import pickle
import weakref
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO, Final, TypeVar

import msgspec

T = TypeVar("T")

_BATCH: Final = 1_000
_encode: Final = msgspec.json.Encoder().encode


class LongList(Collection[T]):
    """It keeps its last items in memory, and any others in a temporary file that has no name."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._sizes: list[int] = []
        """The bytes of each batch in the file."""
        self._last: list[T] = []
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        self._last.append(item)
        if len(self._last) == _BATCH:
            self._file.seek(sum(self._sizes))
            self._sizes.append(self._file.write(pickle.dumps(self._last)))
            self._last = []

    def __len__(self) -> int:
        return len(self._sizes) * _BATCH + len(self._last)

    def __iter__(self) -> Iterator[T]:
        offset = 0
        for size in self._sizes:
            self._file.seek(offset)
            yield from pickle.loads(self._file.read(size))
            offset += size
        yield from self._last

    def __contains__(self, item: object) -> bool:
        return any(each == item for each in self)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


def collected(items: Iterable[T]) -> Collection[T]:
    """A plain list if there are only a few."""
    found = LongList(items)
    return list(found) if len(found) < _BATCH else found


def json_pieces(answer: object) -> Iterator[bytes]:
    """An iterator or a LongList becomes an array, item by item. It may be the answer, or a field of its Structs."""
    if isinstance(answer, Iterator | LongList):
        yield b"["
        yield from (b"," * bool(number) + _encode(item) for number, item in enumerate(answer))
        yield b"]"
    elif isinstance(answer, msgspec.Struct):
        yield b"{"
        for number, field in enumerate(msgspec.structs.fields(answer)):
            yield b"," * bool(number) + _encode(field.encode_name) + b":"
            yield from json_pieces(getattr(answer, field.name))
        yield b"}"
    else:
        yield _encode(answer)
