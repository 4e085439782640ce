"""Finding the files of a home that may still hold redacted words."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

from mandated.audit.redaction.quoting import Quotations

_BLOCK_BYTES: Final = 1024**2
_OVERLAP_BYTES: Final = 1024
# A SQLite database, its write-ahead log and its journal.
_DATABASE: Final = re.compile(rb"SQLite format 3\0|\x37\x7f\x06[\x82\x83]|\xd9\xd5\x05\xf9")
# gzip, zip, zstd, xz, bzip2, 7z and pg_dump.
_COMPRESSED: Final = re.compile(rb"\x1f\x8b|PK\x03\x04|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]|7z\xbc\xaf|PGDMP")


def leftovers(folder: Path, quotations: Quotations, skipped: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    """Yields each database as a "backup", and as a "file" each file that quotes the text or cannot be searched.

    The live database must be in `skipped`: closing any handle of a file drops the process's locks on it.
    """
    return _search(folder, quotations, set(map(os.path.realpath, skipped)))


def _search(folder: Path, quotations: Quotations, skipped: set[str]) -> Iterator[tuple[str, Path]]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        yield from [] if isinstance(error, FileNotFoundError) else [("file", folder)]
        return
    for path in paths:
        if path.is_symlink() or os.path.realpath(path) in skipped:
            continue
        if path.is_dir():
            yield from _search(path, quotations, skipped)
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
