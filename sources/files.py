"""Splits a file into records. It may hold JSON Lines, one JSON array or one JSON object."""

import codecs
from collections.abc import Iterator
from io import BytesIO
from itertools import chain
from typing import BinaryIO, Final

import msgspec

from eventlog.untrusted import MAX_RECORD_BYTES, BadInput, fix_lone_surrogates

MAX_DOCUMENT_BYTES: Final = 256 * 1024 * 1024


def split_records(file: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """Yield the position of each record, such as `line 3`, and its bytes."""
    lines, start, first = _bounded_lines(file), [], b""
    for line in lines:
        start.append(line)
        if first := line.removeprefix(codecs.BOM_UTF8).strip():
            break
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadInput("the file is UTF-16; save it as UTF-8")
    if not first.startswith(b"[") and first != b"{":
        return _lines(chain(start, lines))
    whole = (b"".join(start) + file.read(MAX_DOCUMENT_BYTES)).removeprefix(codecs.BOM_UTF8)
    if len(whole) > MAX_DOCUMENT_BYTES:
        raise BadInput(f"one JSON document may have {MAX_DOCUMENT_BYTES // 1024**2} MB; write one object a line")
    try:
        array = b"[%s]" % whole if first == b"{" else whole
        items = msgspec.json.decode(fix_lone_surrogates(array), type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        if first == b"{" or (first.endswith(b"]") and first != whole.strip()):
            return _lines(iter(BytesIO(whole)))  # It is JSON Lines after all, with a bad first line.
        raise BadInput(f"the file is not a valid JSON array: {error}") from None
    return ((f"item {number}", bytes(item)) for number, item in enumerate(items, 1))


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
