"""Commits that have passed the host's checks, as the service sees them before it lets them go out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import anyio

from eventlog.file_changes import FileChanges, FileVersion
from executors.git.commits import Commits, within_limits
from executors.git.mirror import Heads
from executors.git.quarantine import Quarantine
from executors.port import Refusal
from executors.sandbox.workspace import JsonFile, Workspace
from executors.settings import CommitSettings

_PATCH: Final = ("-c", "core.quotePath=false", "diff-tree", "-r", "-p", "--no-renames", "--ignore-submodules=none")
_DIFF_BYTES: Final = 2_000_000
_PATHS_AT_ONCE: Final = 200
_OTHERS: Final = b"\n# The other files.\n"
_CUT: Final = b"\n# Cut here: the change is larger than 2 MB.\n"
_HELD_IS_GONE: Final = "The commit that was held for approval is no longer on the machine that publishes. Report again."


@dataclass
class CheckedPush:
    settings: CommitSettings
    workspace: Workspace
    quarantine: Quarantine
    heads: Heads
    start: str | None
    tip: str

    async def changes(self) -> FileChanges:
        objects, base, previous = self.quarantine, self.heads.base, self.heads.branch or self.start
        with within_limits(self.settings):
            by_commit: dict[str, set[FileVersion]] = {}
            for commit, version in await objects.written(await objects.ids(self.tip, without=["--branches"])):
                by_commit.setdefault(commit, set()).add(version)
            written = {commit: frozenset(versions) for commit, versions in by_commit.items()}
            after = await objects.net_changes(base, self.tip)
            # A start from a fork is not in the repository yet, so all of it is new.
            if previous is None or await objects.ids(previous, without=["--branches"]):
                return FileChanges(self.tip, written, after)
            moved = frozenset(await objects.differences(previous, self.tip))
            return FileChanges(self.tip, written, after, await objects.net_changes(base, previous), moved)

    async def diff(self, paths: Sequence[str], commits: Sequence[str]) -> str:
        text = bytearray()

        async def add(*arguments: str) -> None:
            if len(text) <= _DIFF_BYTES:
                text.extend(await self.quarantine.first_bytes(*_PATCH, *arguments, count=_DIFF_BYTES + 1 - len(text)))

        groups = [paths[first : first + _PATHS_AT_ONCE] for first in range(0, len(paths), _PATHS_AT_ONCE)]
        with within_limits(self.settings):
            forks = await self.quarantine.merge_bases(self.heads.base, self.tip)
            # With --text, a NUL in a comment cannot hide a script as a binary file.
            for fork in forks:
                for group in groups:
                    await add("--text", fork, self.tip, "--", *(f":(literal){path}" for path in group))
            for commit in commits:
                text.extend(f"\n# Also pushed: commit {commit}, which has other versions of guarded files.\n".encode())
                for group in groups:
                    await add("--text", "-m", "--root", commit, "--", *(f":(literal){path}" for path in group))
            text.extend(_OTHERS if paths else b"")
            await add(forks[0], self.tip, "--", *(f":(exclude,literal){path}" for path in paths[:_PATHS_AT_ONCE]))
        text = text.removesuffix(_OTHERS)
        return (text[:_DIFF_BYTES] + _CUT if len(text) > _DIFF_BYTES else text).decode(errors="backslashreplace")

    async def keep(self) -> None:
        with within_limits(self.settings):
            names = await self.quarantine.git(
                "rev-list", "--objects", "--no-object-names", self.tip, "--not", "--branches"
            )
            limit = 2 * self.settings.max_megabytes * 1024**2
            pack = await self.quarantine.git("pack-objects", "--quiet", "--stdout", data=names, limit=limit)
        await anyio.to_thread.run_sync(_held_file(self.workspace).write, Commits(self.tip, pack))


async def read_held(workspace: Workspace, tip: str) -> Commits:
    """The commits that `keep` saved. Their Git LFS contents are among the Ticket's supplies."""
    held = await anyio.to_thread.run_sync(_held_file(workspace).read)
    if held is None or held.tip != tip:
        raise Refusal(_HELD_IS_GONE)
    return held


def _held_file(workspace: Workspace) -> JsonFile[Commits]:
    return JsonFile(workspace.root / "held.json", Commits)
