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


def has_long_list(answer: object) -> bool:
    return isinstance(answer, dict) and any(isinstance(value, LongList) for value in answer.values())


def json_pieces(answer: object) -> Iterator[bytes]:
    """An iterator or a LongList becomes an array, item by item. It may be the answer, or a field of it."""
    if isinstance(answer, Iterator | LongList):
        yield b"["
        yield from (b"," * bool(number) + _encode(item) for number, item in enumerate(answer))
        yield b"]"
    elif isinstance(answer, msgspec.Struct):
        yield from _object((each.encode_name, getattr(answer, each.name)) for each in msgspec.structs.fields(answer))
    elif isinstance(answer, dict) and has_long_list(answer):
        yield from _object(answer.items())
    else:
        yield _encode(answer)


def _object(fields: Iterable[tuple[str, object]]) -> Iterator[bytes]:
    yield b"{"
    for number, (name, value) in enumerate(fields):
        yield b"," * bool(number) + _encode(name) + b":"
        yield from json_pieces(value)
    yield b"}"
