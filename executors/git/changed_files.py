"""Which files a push changes, and by how many lines."""

from collections.abc import Sequence
from typing import Final

from executors.git.quarantine import Quarantine

_NUMSTAT: Final = ("-c", "core.quotePath=false", "diff-tree", "-r", "--numstat", "--no-renames", "--no-commit-id")


async def changed_files(quarantine: Quarantine, own: Sequence[str], published: str | None) -> str:
    """Of the agent's commits after `published`, as `git diff --numstat` writes them. `own` is oldest first."""
    new = own[own.index(published) + 1 :] if published in own else own
    if not new:
        return ""
    if await quarantine.ids(new[-1], without=[f"{new[0]}^"]) == list(new):
        return _text(await quarantine.git(*_NUMSTAT, f"{new[0]}^", new[-1]))
    # A range would include what was merged in from other people, so the agent's commits are added up.
    listing = await quarantine.git(*_NUMSTAT, "--stdin", "--root", data="".join(f"{id}\n" for id in new).encode())
    totals: dict[str, tuple[str, ...]] = {}
    for line in filter(None, _text(listing).split("\n")):
        *counts, path = line.split("\t", 2)
        totals[path] = tuple(map(_plus, totals.get(path, ("0", "0")), counts))
    return "".join(f"{added}\t{removed}\t{path}\n" for path, (added, removed) in sorted(totals.items()))


def _plus(one: str, other: str) -> str:
    """A binary file has `-` for both counts."""
    return "-" if "-" in (one, other) else str(int(one) + int(other))


def _text(listing: bytes) -> str:
    return listing.decode(errors="backslashreplace")
