"""Names files in a message. A file's name can hold any byte, so each is quoted."""

import os
from collections.abc import Iterable
from typing import Final

_MAX_NAMES: Final = 10
_MAX_CHARACTERS: Final = 120


def name_files(paths: Iterable[str | bytes]) -> str:
    names = [os.fsencode(path).decode(errors="backslashreplace") for path in paths]
    # The end of a long path tells more than its start.
    shown = (name if len(name) <= _MAX_CHARACTERS else f"...{name[-_MAX_CHARACTERS:]}" for name in names[:_MAX_NAMES])
    return ", ".join(map(repr, shown)) + (f" and {len(names) - _MAX_NAMES} more" if names[_MAX_NAMES:] else "")


def name_largest(files: Iterable[tuple[int, str | bytes]]) -> str:
    """Takes sizes and paths. It leaves out what is tiny beside the largest."""
    ranked = sorted(files, reverse=True)
    return name_files(dict.fromkeys(path for size, path in ranked if size * 100 >= ranked[0][0]))
