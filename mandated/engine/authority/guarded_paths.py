"""Which of a push's changes an approval's `paths` guard."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from hashlib import sha256
from typing import NamedTuple

from eventlog.events import Need
from eventlog.file_changes import FileChanges, FileVersion
from eventlog.policy import fold_case


class Touched(NamedTuple):
    """What a push does to the paths of one rule."""

    need: Need
    paths: frozenset[str]
    detours: dict[str, str]
    """The commits that write a version which the branch does not end with, each with its digest."""


def touched(key: str, patterns: Sequence[str], changes: FileChanges) -> Touched | None:
    """None if the push leaves the paths alone."""
    guards = path_matcher(patterns)

    def guarded(versions: Iterable[FileVersion]) -> set[FileVersion]:
        return {version._replace(link=False) for version in versions if guards(version.path, version.link)}

    written = {commit: found for commit, versions in changes.by_commit.items() if (found := guarded(versions))}
    before, after = guarded(changes.before), guarded(changes.after)
    # A merge can take a file from an old commit, and a rewrite can drop half of a change. No new commit shows either.
    dropped = {version for version in before - after if after and version.path in changes.moved}
    paths = frozenset(version.path for versions in (after - before, dropped, *written.values()) for version in versions)
    if not paths:
        return None
    detours = {commit: _digest(found, commit) for commit, found in written.items() if not found <= after}
    need = Need(rule=key, before=_digest(before), after=_digest(after), detours=tuple(detours.values()))
    return Touched(need, paths, detours)


def covers(approved: Need, need: Need) -> bool:
    """An approval covers what the paths hold, so it outlasts a rebase. It ends once the branch holds something else."""
    same = (approved.rule, approved.after) == (need.rule, need.after)
    return same and need.before in (approved.before, approved.after) and set(need.detours) <= set(approved.detours)


def _digest(versions: Iterable[FileVersion], commit: str = "") -> str:
    fields = (field for version in sorted(versions) for field in (version.path, version.mode, version.content))
    return sha256("\0".join((commit, *fields)).encode(errors="surrogateescape")).hexdigest()


def path_matcher(patterns: Sequence[str]) -> Callable[[str, bool], bool]:
    """A test of a path, and of whether it is a link. It ignores case, as many file systems do."""
    as_written, folded = _gitignore(patterns), _gitignore([fold_case(pattern) for pattern in patterns])
    anchored = [fold_case(each).strip("/").split("/") for each in patterns if "/" in each.rstrip("/")]

    def guards(path: str, link: bool) -> bool:
        # A link in the place of a folder decides what all the paths below it lead to.
        if link and any(_leads_to(fold_case(path).split("/"), pattern) for pattern in anchored):
            return True
        path += "/" * link
        return as_written(path) or folded(fold_case(path))

    return guards


def _leads_to(names: list[str], pattern: list[str]) -> bool:
    fixed = pattern[: pattern.index("**")] if "**" in pattern else pattern
    return len(names) <= len(fixed) and all(map(fnmatchcase, names, fixed))


def _gitignore(patterns: Sequence[str]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    # For git, `a/**` is what is in the folder. For the library it is the folder too.
    spec = GitIgnoreSpec.from_lines(re.sub(r"/\*\*$", "/**/*", pattern) for pattern in patterns)
    matches = cache(spec.match_file)

    def with_folders(path: str) -> bool:
        # The library's wildcards stop at a line break.
        path = path.replace("\n", "\0")
        return matches(path) or any(matches(path[: slash.end()]) for slash in re.finditer("/", path))

    return with_folders
