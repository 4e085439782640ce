"""A bare repository on the host that holds only what one job puts into it."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final, Self

from executors.git.mirror import Mirror, object_format
from executors.port import Repository
from executors.sandbox.processes import ProcessResult

_FETCH_ONE: Final = ("fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules")


class ScratchRepository(Mirror):
    """It reaches a remote in the same way as a mirror. Raises ExecutorError."""

    @classmethod
    async def open(cls, folder: Path, environ: Mapping[str, str], commit: str = "") -> Self:
        """It can hold commits with ids like that of `commit`."""
        scratch = cls(folder, "", environ)
        scratch.folder = folder
        await scratch._create(object_format(commit))
        return scratch

    async def fetch_commit(self, repository: Repository, commit: str) -> None:
        """Fetch one commit without its history."""
        if not await self.refs():
            # A killed fetch leaves it behind.
            (self.folder / "shallow.lock").unlink(missing_ok=True)
            await self._run("fetch", *_FETCH_ONE, "--", repository.url, f"{commit}:refs/wanted", remote=repository)

    async def git(self, *arguments: str, remote: Repository | None = None, data: bytes = b"") -> ProcessResult:
        return await self._git(list(arguments), remote, data=data)


async def remote_has(repository: Repository, commit: str, environ: Mapping[str, str]) -> bool:
    """Whether the remote holds the commit, on a branch or not. False too if it will not say."""
    with TemporaryDirectory(prefix="mandated-commit-") as folder:
        scratch = await ScratchRepository.open(Path(folder), environ, commit)
        fetch = await scratch.git(*_FETCH_ONE, "--", repository.url, commit, remote=repository)
    return not fetch.status
