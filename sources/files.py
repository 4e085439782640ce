"""Splits a file into records. It may hold JSON Lines, or JSON arrays or objects one after another."""

import codecs
import json
import re
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from itertools import chain
from typing import BinaryIO, Final, TypeVar

import msgspec

from eventlog.arrivals import Arrival
from eventlog.untrusted import MAX_RECORD_BYTES, BadInput, fix_lone_surrogates

T = TypeVar("T")

MAX_DOCUMENT_BYTES: Final = 256 * 1024 * 1024

_SEARCH_PAGE: Final = re.compile(rb'\{\s*"(total_count|incomplete_results)"')
_SPACE: Final = re.compile(r"[\s\ufeff]*")


class _SearchPage(msgspec.Struct):
    items: list[msgspec.Raw]


def at_position(position: str, read: Callable[[T], Sequence[Arrival]], record: T) -> Sequence[Arrival] | BadInput:
    """The record's arrivals, or what is wrong with it and where."""
    try:
        return [msgspec.structs.replace(each, line=position) if each.place else each for each in read(record)]
    except BadInput as error:
        return BadInput(f"{position}: {error}")


def split_records(file: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """Yield the position of each record, such as `line 3`, and its bytes."""
    lines, start, first = _bounded_lines(file), [], b""
    for line in lines:
        start.append(line)
        if first := line.removeprefix(codecs.BOM_UTF8).strip():
            break
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadInput("the file is UTF-16; save it as UTF-8")
    if not first.startswith(b"[") and first != b"{" and not _SEARCH_PAGE.match(first):
        return _lines(chain(start, lines))
    whole = (b"".join(start) + file.read(MAX_DOCUMENT_BYTES)).removeprefix(codecs.BOM_UTF8)
    if len(whole) > MAX_DOCUMENT_BYTES:
        raise BadInput(f"one JSON document may have {MAX_DOCUMENT_BYTES // 1024**2} MB; write one object a line")
    try:
        items = [item for document in _documents(fix_lone_surrogates(whole)) for item in _items(document)]
    except (ValueError, RecursionError) as error:
        if first.startswith(b"{") or (first.endswith(b"]") and first != whole.strip()):
            return _lines(iter(BytesIO(whole)))  # It is JSON Lines after all, with a bad first line.
        raise BadInput(f"the file is not a valid JSON array: {error}") from None
    return ((f"item {number}", bytes(item)) for number, item in enumerate(items, 1))


def _documents(whole: bytes) -> Iterator[msgspec.Raw]:
    """`gh api --paginate` prints one document for each page."""
    try:
        yield msgspec.json.decode(whole, type=msgspec.Raw)
        return
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise
    text, start, decoder = whole.decode(errors="surrogateescape").strip(), 0, json.JSONDecoder()
    while start < len(text):
        if text[start] != text[0]:
            raise ValueError(f"something else follows it, at character {start:,}")
        end = decoder.raw_decode(text, start)[1]
        yield msgspec.Raw(text[start:end].encode(errors="surrogateescape"))
        start = space.end() if (space := _SPACE.match(text, end)) else end


def _items(document: msgspec.Raw, depth: int = 2) -> Iterator[msgspec.Raw]:
    """GitHub's search wraps its results in an object, and `gh api --slurp` puts the pages into an array."""
    start = bytes(memoryview(document)[:100])
    if _SEARCH_PAGE.match(start):
        yield from msgspec.json.decode(document, type=_SearchPage).items
    elif depth and start.startswith(b"["):
        for item in msgspec.json.decode(document, type=list[msgspec.Raw]):
            yield from _items(item, depth - 1)
    else:
        yield document


def _bounded_lines(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.readline(MAX_RECORD_BYTES + 1), b"")


def _lines(pieces: Iterator[bytes]) -> Iterator[tuple[str, bytes]]:
    for number, line in enumerate(pieces, 1):
        if len(line) > MAX_RECORD_BYTES:
            # This much is enough for the Source to refuse the line. The rest is skipped, and never held in memory.
            piece = line
            while not piece.endswith(b"\n"):
                piece = next(pieces, b"\n")
            yield f"line {number}", line
        elif record := line.removeprefix(codecs.BOM_UTF8).strip():
            yield f"line {number}", record
