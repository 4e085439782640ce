"""Reads an agent's unchecked commits on the host, from a separate object folder."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Final, NamedTuple

from eventlog.file_changes import FileVersion
from executors.git.mirror import removed_objects
from executors.port import Refusal
from executors.sandbox.processes import start_process

_MAX_LISTING_BYTES: Final = 32 * 1024**2
# A few kilobytes of pack can describe gigabytes of files.
_LIMITED_GIT: Final = ("/bin/sh", "-c", 'ulimit -d 2097152 2>/dev/null; exec git "$@"', "git")
_RAW_DIFF: Final = ("diff-tree", "-r", "-z", "--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=none")
_LINK_MODES: Final = {"120000", "160000"}
_LOG_FORMAT: Final = "%H%n%P%n%an%n%ae%n%cn%n%ce%n%(trailers:key=Signed-off-by,valueonly,unfold)"


class CommitInfo(NamedTuple):
    id: str
    is_merge: bool
    author: tuple[str, str]
    committer: tuple[str, str]
    sign_offs: list[str]


class Quarantine:
    """Reads the mirror's objects and branches, but never writes to the mirror. Raises Refusal or TooMuchOutput."""

    def __init__(self, folder: Path, mirror: Path, environ: Mapping[str, str]) -> None:
        self._folder = folder
        # A crash may have left one behind.
        self.close()
        (folder / "info").mkdir(parents=True)
        (folder / "pack").mkdir()
        stores = filter(Path.is_dir, (mirror / "objects", removed_objects(mirror)))
        (folder / "info" / "alternates").write_bytes(b"".join(bytes(store) + b"\n" for store in stores))
        self._env = {
            "PATH": environ.get("PATH", os.defpath),
            "GIT_DIR": str(mirror),
            "GIT_OBJECT_DIRECTORY": str(folder),
            "GIT_INDEX_FILE": str(folder / "index"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    async def add_pack(self, pack: bytes) -> None:
        # Not `git fetch`, which before git 2.46 skips the checks of a bundle's objects.
        await self.git("index-pack", "--strict", "--fix-thin", "--threads=1", "--stdin", data=pack)

    async def is_commit(self, name: str) -> bool:
        return await self.git("cat-file", "-t", name) == b"commit\n"

    async def commits(self, tip: str, *, without: Sequence[str]) -> list[CommitInfo]:
        """Oldest first."""
        log = await self.git("log", "-z", "--topo-order", "--reverse", f"--format={_LOG_FORMAT}", *_range(tip, without))
        records = (record.split("\n") for record in log.decode(errors="replace").split("\0") if record)
        return [
            CommitInfo(commit, " " in parents, (author, author_email), (committer, committer_email), sign_offs)
            for commit, parents, author, author_email, committer, committer_email, *sign_offs in records
        ]

    async def ids(self, tip: str, *, without: Sequence[str | None]) -> list[str]:
        """Like `commits`. It skips entries of `without` that the mirror no longer has."""
        listing = await self.git("rev-list", "--topo-order", "--reverse", *_range(tip, without))
        return listing.decode().split()

    async def contains(self, tip: str, commit: str) -> bool:
        """False too if the mirror no longer has `commit`."""
        is_missing = b"missing" in await self.git("cat-file", "--batch-check", data=f"{commit}\n".encode())
        return not (is_missing or await self.git("rev-list", "-1", commit, "--not", tip, "--"))

    async def new_objects(self, tip: str) -> dict[str, str]:
        """Every commit, folder and version of a file that no branch of the repository has, each with a path or ""."""
        listing = await self.git("rev-list", "--objects", tip, "--not", "--branches")
        return dict(line.partition(" ")[::2] for line in os.fsdecode(listing).split("\n") if line)

    async def contents(self, ids: Iterable[str], *, limit: float) -> dict[str, bytes]:
        if not (names := _lines(ids)):
            return {}
        output = BytesIO(await self.git("cat-file", "--batch", data=names, limit=limit))
        # A newline follows each content.
        return {id.decode(): output.read(int(size) + 1)[:-1] for id, _, size in map(bytes.split, output)}

    async def sizes(self, ids: Iterable[str]) -> dict[str, int]:
        """Objects that are not here, such as a submodule's commit, are left out."""
        listing = await self.git("cat-file", "--batch-check=%(objectname) %(objectsize)", data=_lines(ids))
        return {id: int(size) for id, size in map(str.split, listing.decode().splitlines()) if size.isdigit()}

    async def written(self, commits: Iterable[str], pathspecs: Sequence[str] = ()) -> list[tuple[str, FileVersion]]:
        """What each of the commits changes. A merge changes what differs from all of its parents."""
        return await self._diff_tree("--stdin", "-c", "--root", "--", *pathspecs, data=_lines(commits))

    async def differences(self, one: str, other: str, pathspecs: Sequence[str] = ()) -> set[str]:
        return {file.path for _, file in await self._diff_tree(one, other, "--", *pathspecs)}

    async def merge_bases(self, one: str, other: str) -> list[str]:
        return (await self.git("merge-base", "--all", one, other, allowed_status=1)).decode().split()

    async def net_changes(self, base: str, tip: str, pathspecs: Sequence[str] = ()) -> frozenset[FileVersion]:
        """What merging `tip` would bring into `base`."""
        diffs = [await self._diff_tree(fork, tip, "--", *pathspecs) for fork in await self.merge_bases(base, tip)]
        return frozenset(file for diff in diffs for _, file in diff)

    async def _diff_tree(self, *arguments: str, data: bytes = b"") -> list[tuple[str, FileVersion]]:
        return list(_parse_diff(await self.git(*_RAW_DIFF, *arguments, data=data)))

    async def first_bytes(self, *arguments: str, count: int) -> bytes:
        """The start of an output that may be of any size."""
        output = bytearray()
        async with start_process([*_LIMITED_GIT, *arguments], cwd=self._folder, env=self._env) as git:
            async for chunk in git.stdout:
                output += chunk
                if len(output) >= count:
                    return bytes(output[:count])
            if await git.wait():
                raise Refusal("git cannot show the changes of your commits.")
        return bytes(output)

    async def git(
        self, *arguments: str, data: bytes = b"", limit: float = _MAX_LISTING_BYTES, allowed_status: int = 0
    ) -> bytes:
        async with start_process([*_LIMITED_GIT, *arguments], cwd=self._folder, env=self._env) as git:
            finished = await git.finish(data, limit=limit)
        if finished.status > allowed_status:
            raise Refusal(f"git cannot read your commits: {finished.error_text}")
        return finished.output


def _range(tip: str, without: Sequence[str | None]) -> list[str]:
    return [tip, "--ignore-missing", "--not", *filter(None, without), "--"]


def _lines(ids: Iterable[str]) -> bytes:
    return "".join(f"{id}\n" for id in ids).encode()


def _parse_diff(listing: bytes) -> Iterator[tuple[str, FileVersion]]:
    """Yields each file's new version, after its commit's id if the listing has those.

    An entry has a colon, a mode and an id for each parent, and then its own.
    """
    fields, commit = map(os.fsdecode, listing.split(b"\0")), ""
    for field in fields:
        if not field.startswith(":"):
            commit = field
            continue
        words = field.lstrip(":").split()
        modes = words[: len(words) // 2]
        yield commit, FileVersion(next(fields), modes[-1], words[-2], not _LINK_MODES.isdisjoint(modes))
