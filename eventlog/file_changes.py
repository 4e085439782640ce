"""What a push would do to a repository's files. An Executor works it out, and the Engine judges it."""

from collections.abc import Mapping
from typing import NamedTuple


class FileVersion(NamedTuple):
    path: str
    """Bytes that are not UTF-8 are kept as surrogates."""
    mode: str
    """All zeros, like `content`, for a file that was deleted. A rename deletes one file and adds another."""
    content: str
    """Git's id for it."""
    link: bool = False
    """It is, or was, a symbolic link or a submodule, which can stand for a whole folder."""


class FileChanges(NamedTuple):
    commit: str
    """The commit that the branch would point at."""
    by_commit: Mapping[str, frozenset[FileVersion]]
    """What each commit that is new to the repository writes. A merge writes what differs from all of its parents."""
    after: frozenset[FileVersion]
    """What merging the branch would bring into its base after the push."""
    before: frozenset[FileVersion] = frozenset()
    """The same, before the push."""
    moved: frozenset[str] = frozenset()
    """The paths at which the branch would hold something else than before the push."""
