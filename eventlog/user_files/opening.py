"""Turns a file into UTF-8, and tells JSON from a table. It never reads far ahead, so a pipe may stay open."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, Final

from eventlog.untrusted import MAX_RECORD_BYTES, BadInput

UNPACKED_RATIO: Final = 250
UNPACKED_ALLOWANCE: Final = 16 * 1024**2
"""A compressed file may unpack to that many times its size, and this much more."""
MAX_TITLE_LINES: Final = 100
ENCODING_ADVICE: Final = "save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding gb18030"

_CHUNK_BYTES: Final = 16 * 1024
_UNREADABLE: Final = {
    b"PK\x03\x04": "a workbook or a ZIP archive; save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
}
_JSON: Final = re.compile(rb'\s*(\{|\[\s*([\[\]{"\d]|$))')
_DELIMITER: Final = re.compile(rb"[,;\t|]")


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        self.bytes_read += size
        return size


def as_utf8(file: BinaryIO, encoding: str | None) -> BinaryIO:
    """Unpacks gzip. Without a byte order mark, or an `encoding`, the bytes stay as they are."""
    start, chunks = _peek(_chunks(file))
    if start.startswith(b"\x1f\x8b"):
        start, chunks = _peek(_unpacked(chunks))
    for mark, what in _UNREADABLE.items():
        if start.startswith(mark):
            raise BadInput(f"the file is {what}")
    marked = json.detect_encoding(start)
    encoding = encoding or marked if marked == "utf-8" else marked
    if not codecs.lookup(encoding).name.startswith("utf-8"):
        chunks = _recoded(chunks, encoding)
    return _file_of(chunks)


def is_table(file: BinaryIO, name: str) -> tuple[bool, BinaryIO]:
    """Also returns the whole file again. JSON Lines may begin with a bad line, and a table with a title."""
    suffix = name.lower().removesuffix(".gz").rpartition(".")[2]
    head, found = [], suffix in ("csv", "tsv")
    for _ in range(MAX_TITLE_LINES):
        head.append(file.readline(MAX_RECORD_BYTES))
        line = head[-1][:10_000].removeprefix(codecs.BOM_UTF8)
        if not line or _JSON.match(line):
            found = found and not line.lstrip().startswith((b'{"', b"[{"))
            break
        line = line.strip().partition(b"\r")[0]
        if _DELIMITER.search(line) and b'":' not in line and suffix not in ("json", "jsonl", "ndjson"):
            found = True
            break
    return found, _file_of(chain(head, _chunks(file)))


def _chunks(file: Any) -> Iterator[bytes]:
    return iter(partial(file.read1, _CHUNK_BYTES), b"")


def _file_of(chunks: Iterable[bytes]) -> BinaryIO:
    return io.BufferedReader(_Stream(chunks), _CHUNK_BYTES)


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    start = b""
    while len(start) < 5 and (more := next(chunks, b"")):
        start += more
    return start, chain([start], chunks)


def _unpacked(chunks: Iterator[bytes]) -> Iterator[bytes]:
    packed, size = _Stream(chunks), 0
    try:
        for chunk in _chunks(gzip.GzipFile(fileobj=io.BufferedReader(packed))):
            size += len(chunk)
            if size > UNPACKED_ALLOWANCE + UNPACKED_RATIO * packed.bytes_read:
                raise BadInput(f"it unpacks to more than {UNPACKED_RATIO} times its size; if you trust it, gunzip it")
            yield chunk
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"the compressed file is damaged or incomplete ({error}); fetch it again") from None


def _recoded(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from (text.encode() for text in codecs.iterdecode(chunks, encoding))
    except UnicodeError:
        raise BadInput(f"the file is not valid {encoding}; {ENCODING_ADVICE}") from None
