"""Moves Git LFS contents between the host and a repository's server, with the git-lfs program."""

import os
import re
import shutil
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final
from urllib.parse import urlsplit

import anyio
from msgspec.structs import replace

from eventlog.net.proxies import bypasses_proxy
from executors.git.mirror import Mirror, with_settings
from executors.git.scratch import ScratchRepository
from executors.port import Blocked, ExecutorError, Repository
from executors.sandbox.processes import ProcessResult
from executors.sandbox.standalone.file_names import name_files
from executors.sandbox.standalone.lfs_filter import Pointer

NOT_INSTALLED: Final = "git-lfs is not installed on the machine that runs the service"

_KEEP_UNUSED_SECONDS: Final = 14 * 86_400
_REASON_CHARACTERS: Final = 1_000
_TEMPORARY: Final = re.compile(r"dial tcp|connection re|timeout|EOF|server error|fatal error|rate limit", re.IGNORECASE)
_SETTINGS: Final = {"lfs.locksverify": "false", "lfs.allowincompletepush": "false", "lfs.transfer.maxretries": "3"}


@dataclass(frozen=True)
class LfsServer:
    """git-lfs runs in an empty repository, so that no .lfsconfig can send it, or the token, anywhere else."""

    home: Path
    repository: Repository
    environ: Mapping[str, str]

    async def download(self, pointers: Collection[Pointer], store: Path) -> str | None:
        """Put the contents into `store`. If any is still missing, return why."""
        # Tickets share the downloads, but see only their own: a file that was force-pushed away must stay hidden.
        cache = Mirror(self.home, self.repository.url, self.environ, self.repository.id).folder.with_suffix(".lfs")
        cause = None
        if lacking := [pointer for pointer in pointers if not pointer.find(store, cache)]:
            cause = await self._fetch(lacking, cache) if is_installed(self.environ) else NOT_INSTALLED
        complete = await anyio.to_thread.run_sync(_link, pointers, cache, store)
        if lacking:
            await anyio.to_thread.run_sync(_remove_unused, cache)
        return None if complete else cause or "the server does not have them"

    async def upload(self, paths: Mapping[Pointer, str], store: Path) -> None:
        """The server says which contents it lacks, so a repeat sends nothing. Raises Blocked or ExecutorError."""
        failure = f"Git LFS could not upload {name_files(paths.values())}"
        if not is_installed(self.environ):
            raise Blocked(f"{failure}: {NOT_INSTALLED}. Install it.")
        async with self._scratch(store) as scratch:
            oids = "".join(f"{pointer.oid}\n" for pointer in paths).encode()
            push = await self._lfs(scratch, "push", "--object-id", "--stdin", "origin", data=oids)
        if push.status:
            # It may be posted on a Thread, and a transfer's address can hold a credential.
            said = re.sub(r"\w+://\S+", "the server", f"{push.error_text}\n{push.output.decode(errors='replace')}")
            said = " ".join(dict.fromkeys(said.replace(self.repository.url, "the repository").splitlines()))
            raise (ExecutorError if _TEMPORARY.search(said) else Blocked)(f"{failure}: {said[:_REASON_CHARACTERS]}")

    async def _fetch(self, pointers: Collection[Pointer], cache: Path) -> str:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        # git-lfs fetches only what a commit points to.
        files = (b"M 644 inline %b\ndata %d\n%b" % (p.oid.encode(), len(p.encode()), p.encode()) for p in pointers)
        commit = b"commit refs/wanted\ncommitter host <> 0 +0000\ndata 0\n" + b"".join(files)
        async with self._scratch(cache) as scratch:
            await scratch.git("fast-import", "--quiet", data=commit)
            return (await self._lfs(scratch, "fetch", "--include=", "--exclude=", "origin", "refs/wanted")).error_text

    @asynccontextmanager
    async def _scratch(self, store: Path) -> AsyncIterator[ScratchRepository]:
        url = self.repository.url
        environ = with_settings(self.environ, _SETTINGS | {"remote.origin.url": url})
        if _is_web(url) and bypasses_proxy(url, environ):
            others = environ.get("no_proxy", environ.get("NO_PROXY", ""))
            environ["no_proxy"] = environ["NO_PROXY"] = f"{urlsplit(url).hostname},{others}"
        with TemporaryDirectory(prefix="mandated-lfs-") as folder:
            scratch = await ScratchRepository.open(Path(folder), environ)
            # Not `lfs.storage` in the environment: git-lfs would apply that to a remote in a folder too.
            (scratch.folder / "lfs").symlink_to(store)
            yield scratch

    async def _lfs(self, scratch: ScratchRepository, *arguments: str, data: bytes = b"") -> ProcessResult:
        url = self.repository.url
        # Only this request needs the token. Its answer has the headers for the transfers, wherever those go.
        batch = replace(self.repository, url=f"{_without_suffix(url)}.git/info/lfs/objects/batch")
        return await scratch.git("lfs", *arguments, remote=batch if _is_web(url) else None, data=data)


def keep_contents(contents: Mapping[Pointer, bytes], store: Path) -> None:
    for pointer, content in contents.items():
        if not pointer.find(store):
            pointer.file_in(store).parent.mkdir(parents=True, exist_ok=True)
            pointer.file_in(store).write_bytes(content)


def is_installed(environ: Mapping[str, str]) -> bool:
    return shutil.which("git-lfs", path=environ.get("PATH", os.defpath)) is not None


def names_other_server(lfsconfig: Mapping[str, str], url: str) -> bool:
    """Whether people's clones would look for the contents somewhere other than at the repository `url`."""
    named = lfsconfig.get("lfs.url") or lfsconfig.get("remote.origin.lfsurl") or url
    return _host_and_path(named.rstrip("/").removesuffix("/info/lfs")) != _host_and_path(url)


def _host_and_path(url: str) -> tuple[str, str]:
    """The same for a repository's web address and its SSH address."""
    address = url.partition("://")[2] or url.replace(":", "/", 1)
    server, _, path = _without_suffix(address).lower().partition("/")
    return server.rpartition("@")[2].partition(":")[0], path


def _without_suffix(url: str) -> str:
    return url.rstrip("/").removesuffix(".git")


def _is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _link(pointers: Collection[Pointer], cache: Path, store: Path) -> bool:
    for pointer in pointers:
        if not pointer.find(store) and (cached := pointer.find(cache)):
            file = pointer.file_in(store)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            try:
                file.hardlink_to(cached)
            except OSError:
                shutil.copyfile(cached, file)
    return all(pointer.find(store) for pointer in pointers)


def _remove_unused(cache: Path) -> None:
    for file in cache.glob("objects/*/*/*"):
        with suppress(FileNotFoundError):
            # Adding or removing a link sets ctime.
            if (facts := file.stat()).st_nlink == 1 and facts.st_ctime < time.time() - _KEEP_UNUSED_SECONDS:
                file.unlink()
