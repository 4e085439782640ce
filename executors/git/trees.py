"""Reads the files of a commit on the host, without checking anything out."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, NamedTuple

from executors.git.quarantine import Quarantine
from executors.sandbox.standalone.lfs_filter import MAX_POINTER_BYTES, Pointer

_MAX_LISTING_BYTES: Final = 256 * 1024**2
_DELETED: Final = "000000"


class Entry(NamedTuple):
    path: str
    mode: str
    id: str
    size: int

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


@dataclass(frozen=True)
class Tree:
    """Raises Refusal or TooMuchOutput."""

    objects: Quarantine
    commit: str

    async def entries(self) -> list[Entry]:
        listing = await self.objects.git("ls-tree", "-r", "-l", "-z", self.commit, limit=_MAX_LISTING_BYTES)
        rows = (os.fsdecode(row).split("\t", 1) for row in listing.split(b"\0") if row)
        facts = ((path, *rest.split()) for rest, path in rows)
        return [Entry(path, mode, id, int(size) if size.isdigit() else 0) for path, mode, _, id, size in facts]

    async def changes(self, base: str) -> set[Entry]:
        """What merging the commit into `base` would add or replace."""
        found = [file for file in await self.objects.net_changes(base, self.commit) if file.mode != _DELETED]
        sizes = await self.objects.sizes(file.content for file in found)
        return {Entry(file.path, file.mode, file.content, sizes.get(file.content, 0)) for file in found}

    async def filters(self, paths: Iterable[str]) -> dict[str, str]:
        """The filter that .gitattributes gives each path, if it gives one."""
        if not (names := b"".join(os.fsencode(path) + b"\0" for path in paths)):
            return {}
        await self.objects.git("read-tree", self.commit)
        options = ("--cached", "-z", "--stdin", "filter")
        output = await self.objects.git("check-attr", *options, data=names, limit=_MAX_LISTING_BYTES)
        fields = os.fsdecode(output).split("\0")
        found = zip(fields[::3], fields[2::3], strict=False)
        return {path: name for path, name in found if name not in ("unspecified", "unset", "set")}

    async def settings(self, file: str) -> dict[str, str]:
        """A file in git's configuration format, such as .gitmodules. Empty if it is missing or malformed."""
        options = ("--no-includes", "--list", "-z", f"--blob={self.commit}:{file}")
        listing = os.fsdecode(await self.objects.git("config", *options, allowed_status=128))
        return dict(row.split("\n", 1) for row in listing.split("\0") if "\n" in row)


async def read_pointers(objects: Quarantine, files: Iterable[Entry]) -> dict[Entry, Pointer]:
    """Those of the files that hold a Git LFS pointer."""
    small = [file for file in files if file.is_file and file.size <= MAX_POINTER_BYTES]
    contents = await objects.contents([file.id for file in small], limit=_MAX_LISTING_BYTES)
    return {file: pointer for file in small if (pointer := Pointer.parse(contents[file.id]))}
