"""A bare repository on the host that holds only what one job puts into it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from executors.git.mirror import Mirror
from executors.port import Repository
from executors.sandbox.processes import ProcessResult


class ScratchRepository(Mirror):
    """It reaches a remote in the same way as a mirror. Raises ExecutorError."""

    @classmethod
    async def open(cls, folder: Path, environ: Mapping[str, str]) -> Self:
        scratch = cls(folder, "", environ)
        scratch.folder = folder
        await scratch._create()
        return scratch

    async def fetch_commit(self, repository: Repository, commit: str) -> None:
        """Fetch one commit without its history."""
        if not await self.refs():
            # A killed fetch leaves it behind.
            (self.folder / "shallow.lock").unlink(missing_ok=True)
            options = ("--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules")
            refspec = f"{commit}:refs/wanted"
            await self._run("fetch", "fetch", *options, "--", repository.url, refspec, remote=repository)

    async def git(self, *arguments: str, remote: Repository | None = None, data: bytes = b"") -> ProcessResult:
        return await self._git(list(arguments), remote, data=data)
