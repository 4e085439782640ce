"""Removing redacted words from the home's files, and finding the files that may still hold them.

Lines are overwritten in place and keep their length, so a writer that appends meanwhile loses nothing, and a
reader that follows the file keeps its place.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, Final

import msgspec

from eventlog.recording_file import OLD_TRANSCRIPTS, transcripts_of
from eventlog.texts import REDACTED
from executors.port import images_of
from mandated.audit.redaction.quoting import Quotations

Patches = dict[Path, dict[int, bytes]]
"""For each file, what to write at which offset."""

_REPLY_ID: Final = re.compile(rb'\{"key":"R-([0-9]+)-.*\}\n')
_BLOCK_BYTES: Final = 1024**2
_OVERLAP_BYTES: Final = 1024
# A SQLite database, its write-ahead log and its journal.
_DATABASE: Final = re.compile(rb"SQLite format 3\0|\x37\x7f\x06[\x82\x83]|\xd9\xd5\x05\xf9")
# gzip, zip, zstd, xz, bzip2, 7z and pg_dump.
_COMPRESSED: Final = re.compile(rb"\x1f\x8b|PK\x03\x04|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]|7z\xbc\xaf|PGDMP")


def transcript_patches(home: Path, tickets: Iterable[str], quotations: Quotations) -> Patches:
    """For the recordings that are not yet wholly in the log. A turn that ends meanwhile deletes its own."""
    patches: Patches = {}
    for path in _transcripts(home, tickets):
        lines = _read(path).split(b"\n")
        offsets = [0, *accumulate(len(line) + 1 for line in lines)]
        for number in quotations.lines_with_any([line.decode(errors="replace") for line in lines]):
            size = len(lines[number])
            patches.setdefault(path, {})[offsets[number]] = REDACTED.encode().ljust(size)[:size]
    return patches


def words_in_transcripts(home: Path, tickets: Iterable[str], quotations: Quotations) -> set[str]:
    """Single words of the erased text that also appear in transcript lines that are kept."""
    words: set[str] = set()
    for path in _transcripts(home, tickets):
        lines = _read(path).decode(errors="replace").split("\n")
        erased = quotations.lines_with_any(lines)
        words |= quotations.words_in("\n".join(line for number, line in enumerate(lines) if number not in erased))
    return words


def _read(path: Path) -> bytes:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""


def _transcripts(home: Path, tickets: Iterable[str]) -> list[Path]:
    folders = (each for ticket in tickets for each in (transcripts_of(home, ticket), home / OLD_TRANSCRIPTS / ticket))
    return [path for folder in folders for path in sorted(folder.glob("*")) if path.is_file()]


def remove_images(home: Path, tickets: Iterable[str]) -> None:
    """Those of a running turn, or of one that a crash ended."""
    for ticket in tickets:
        for store in (home, home / "worker"):
            shutil.rmtree(images_of(store / "workspaces" / ticket), ignore_errors=True)


def reply_patches(home: Path, replies: Mapping[int, str]) -> Patches:
    """`replies` maps the id of each affected reply to its redacted text."""
    patches: Patches = {}
    for path in sorted(home.glob("*.replies.jsonl")) if replies else ():
        with path.open("rb") as file:
            offset = 0
            for line in file:
                if (found := _REPLY_ID.fullmatch(line)) and (text := replies.get(int(found[1]))) is not None:
                    old, fields = line.rstrip(b"\n"), msgspec.json.decode(line, type=dict[str, Any])
                    new = (msgspec.json.encode(fields | {"text": each}) for each in (text, REDACTED, ""))
                    if (fitting := next(each for each in new if len(each) <= len(old)).ljust(len(old))) != old:
                        patches.setdefault(path, {})[offset] = fitting
                offset += len(line)
    return patches


def patched(path: Path, changes: dict[int, bytes]) -> str:
    """What the file will hold once it is overwritten."""
    content = bytearray(_read(path))
    for offset, new in changes.items():
        content[offset : offset + len(new)] = new
    return content.decode(errors="replace")


def overwrite(patches: Patches) -> None:
    for path, changes in patches.items():
        with suppress(FileNotFoundError), path.open("r+b") as file:
            for offset, content in changes.items():
                file.seek(offset)
                file.write(content)
            file.flush()
            os.fsync(file.fileno())


def leftovers(folder: Path, quotations: Quotations, skipped: set[str]) -> Iterator[tuple[str, Path]]:
    """Yields each database as a "backup", and as a "file" each file that quotes the text or cannot be searched.

    `skipped` holds real paths. The live database must be one: closing any handle of a file drops the process's locks.
    """
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        yield from [] if isinstance(error, FileNotFoundError) else [("file", folder)]
        return
    for path in paths:
        if path.is_symlink() or os.path.realpath(path) in skipped:
            continue
        if path.is_dir():
            yield from leftovers(path, quotations, skipped)
        elif path.is_file() and (kind := _kind_of(path, quotations)):
            yield kind, path


def _kind_of(path: Path, quotations: Quotations) -> str | None:
    try:
        with path.open("rb") as file:
            block = file.read(_BLOCK_BYTES)
            if _DATABASE.match(block) or path.suffix == ".partial":
                return "backup"
            if _COMPRESSED.match(block):
                return "file"
            while not quotations.found_in(block.decode(errors="replace")):
                if not (more := file.read(_BLOCK_BYTES)):
                    return None
                block = block[-_OVERLAP_BYTES:] + more
    except FileNotFoundError:
        return None
    except OSError:
        pass
    return "file"
