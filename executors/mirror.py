"""The host's own copy of a repository, and the only place where the host runs git."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import anyio

from executors.port import ExecutorError, Repository
from executors.processes import Finished, NotStarted, started

_TRANSFER_SECONDS: Final = 1800
_MAX_OUTPUT_BYTES: Final = 256 * 1024**2
_SETTINGS: Final = {
    "core.hooksPath": os.devnull,
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}


@dataclass(frozen=True)
class Heads:
    """Commit ids on the remote, as of the last fetch."""

    base_name: str
    base: str
    branch: str | None


class Mirror:
    """Holds only what the remote holds, so every Ticket on the repository may read it."""

    def __init__(self, home: Path, url: str, environ: Mapping[str, str]) -> None:
        self.folder = home / "mirrors" / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.git"
        self._home = home
        self._environ = environ
        self._fetching = anyio.Lock()

    async def refresh(self, repository: Repository) -> Heads:
        """Raises ExecutorError."""
        async with self._fetching:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _output(await self._git(["init", "--quiet", "--bare", "--template="], repository), "create a mirror of")
            await self._fetch(repository, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            listing = await self._git(["for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/heads"])
        heads = dict(line.rsplit(" ", 1) for line in _output(listing, "read the mirror of").split("\n") if line)
        if not heads:
            raise ExecutorError(f"{repository.url} has no commits; push a first one")
        base = repository.base or await self._default_branch(repository)
        if base not in heads:
            raise ExecutorError(f"{repository.url} has no branch {base}")
        return Heads(base, heads[base], heads.get(repository.branch))

    async def fetch_start(self, repository: Repository, ref: str) -> str:
        """Keep `repository.start` as `ref`, and give its commit id."""
        async with self._fetching:
            await self._fetch(repository, f"+{repository.start}:{ref}")
        return _output(await self._git(["rev-parse", "--verify", f"{ref}^{{commit}}"]), "read the mirror of").strip()

    async def push(self, repository: Repository, commit: str, *, replacing: str | None, objects: Path) -> Finished:
        """Set the Ticket's branch, if it still stands at `replacing`."""
        ref = f"refs/heads/{repository.branch}"
        options = ["--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"]
        options.append(f"--force-with-lease={ref}:{replacing or ''}")
        return await self._git(["push", *options, "--", repository.url, f"{commit}:{ref}"], repository, objects)

    async def _fetch(self, repository: Repository, *refspecs: str) -> None:
        options = ["--quiet", "--prune", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        _output(await self._git(["fetch", *options, "--", repository.url, *refspecs], repository), "fetch")

    async def _default_branch(self, repository: Repository) -> str:
        listing = _output(await self._git(["ls-remote", "--symref", "--", repository.url, "HEAD"], repository), "read")
        if not listing.startswith("ref: refs/heads/"):
            raise ExecutorError(f"{repository.url} has no default branch; point its HEAD at one")
        return listing.removeprefix("ref: refs/heads/").partition("\t")[0]

    async def _git(
        self, arguments: list[str], remote: Repository | None = None, objects: Path | None = None
    ) -> Finished:
        """With the operator's own environment and git configuration, which may hold the way to the remote."""
        settings = dict(_SETTINGS)
        if remote and remote.authorization:
            settings[f"http.{remote.url}.extraHeader"] = f"Authorization: {remote.authorization}"
        env = {name: value for name, value in self._environ.items() if not _locates_a_repository(name)}
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for index, (key, value) in enumerate(settings.items(), first):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        env |= {"GIT_CONFIG_COUNT": str(first + len(settings)), "GIT_DIR": str(self.folder)}
        env |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"} | ({"GIT_OBJECT_DIRECTORY": str(objects)} if objects else {})
        try:
            with anyio.fail_after(_TRANSFER_SECONDS):
                async with started(["git", *arguments], cwd=self._home, env=env) as git:
                    return await git.finish(limit=_MAX_OUTPUT_BYTES)
        except NotStarted as error:
            raise ExecutorError(f"{error}; install git") from None
        except TimeoutError:
            raise ExecutorError(f"git {arguments[0]} took more than {_TRANSFER_SECONDS // 60} minutes") from None


def _locates_a_repository(variable: str) -> bool:
    return variable in {"GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE"}


def _output(finished: Finished, action: str) -> str:
    if finished.status:
        raise ExecutorError(f"could not {action} the repository: {finished.complaint}")
    return finished.output.decode(errors="replace")
