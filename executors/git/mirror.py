"""The host's own copy of a repository. Fetching and pushing go through it."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Final

import anyio

from eventlog.net.proxies import bypasses_proxy
from executors.port import Blocked, ExecutorError, Repository
from executors.sandbox.processes import NotStarted, ProcessResult, TooMuchOutput, start_process

_TRANSFER_SECONDS: Final = 1800
_PAUSES: Final = (0.2, 0.5, 1, 2)
_MAX_OUTPUT_BYTES: Final = 256 * 1024**2
_KEEP_REMOVED_SECONDS: Final = 14 * 86_400
_TIPS: Final = "tips"
_BRANCHES: Final = b"refs/heads/"
_MIRRORED: Final = (_BRANCHES, b"refs/tags/")
# Each would point git at another repository.
_NOT_INHERITED: Final = {"GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE"}
_SETTINGS: Final = {
    "core.hooksPath": os.devnull,
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
    "pack.packSizeLimit": "0",
    "http.lowSpeedLimit": "1000",
    "http.lowSpeedTime": "120",
}


@dataclass(frozen=True)
class Heads:
    """Commit ids on the remote, as of the last fetch."""

    base_name: str
    base: str
    branch: str | None
    default: str | None = None


def object_format(id: str | bytes) -> str:
    """The name, in git and in `hashlib`, of the hash that gives such ids."""
    return "sha256" if len(id) == 64 else "sha1"


def start_ref(ticket: str) -> str:
    """The ref for the commit that the Ticket's branch starts from, if that is someone else's work."""
    return f"refs/starts/{ticket}"


def removed_objects(mirror: Path) -> Path:
    """The folder for objects that the remote no longer has. Commits built on them can still be checked and pushed."""
    return mirror.with_suffix(".removed")


class Mirror:
    """Holds only what the remote holds, so every Ticket on the repository may read it."""

    def __init__(self, home: Path, url: str, environ: Mapping[str, str], id: str | None = None) -> None:
        """A repository that takes over another's address has another `id`, and gets a mirror of its own."""
        self.folder = _folder(home, url)
        if id and _first_id(self.folder, id) != id:
            self.folder = _folder(home, f"{url} {id}")
        self._home = home
        self.environ = environ
        self._fetching = anyio.Lock()

    async def refresh(self, repository: Repository) -> Heads:
        """Raises Blocked or ExecutorError."""
        async with self._fetching:
            await self._create(self._format)
            # One answer shows the default branch, the kind of ids, and whether there is anything to fetch.
            default, refs = await self._list_remote(repository)
            if refs:
                await self._match_format(next(iter(refs.values())))
            if _tips_of(self.folder) == set():
                await self._fill_from_folder(self._home / repository.url, set(refs.values()))
            if refs != _mirrored(await self.refs()):
                await self._fetch(repository, *(f"+{prefix}*:{prefix}*" for prefix in map(bytes.decode, _MIRRORED)))
                refs = await self.refs()
            await self._hide_removed()
        heads = {
            os.fsdecode(name.removeprefix(_BRANCHES)): id.decode()
            for name, id in refs.items()
            if name.startswith(_BRANCHES)
        }
        if not heads:
            raise Blocked("The repository has no commits; push a first one.")
        if not (base := repository.base or default):
            raise Blocked("The repository has no default branch; point its HEAD at one.")
        if base not in heads:
            raise Blocked(f"The repository has no branch {base}, which the work is based on. Restore it.")
        return Heads(base, heads[base], heads.get(repository.branch), heads.get(default or ""))

    async def fetch_start(self, repository: Repository, ref: str) -> str:
        """Fetch `repository.start` into `ref`, and return its commit id."""
        async with self._fetching:
            await self._fetch(repository, f"+{repository.start}:{ref}")
        return (await self._run("read the mirror of", "rev-parse", "--verify", f"{ref}^{{commit}}")).decode().strip()

    async def push(self, repository: Repository, commit: str, *, replacing: str | None, objects: Path) -> ProcessResult:
        """Set the Ticket's remote branch to `commit`, if it still points to `replacing`."""
        ref = f"refs/heads/{repository.branch}"
        options = ["--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"]
        options.append(f"--force-with-lease={ref}:{replacing or ''}")
        arguments = ["push", *options, "--", repository.url, f"{commit}:{ref}"]
        # A push that is cut off can leave the remote just as if someone had undone it, and then a person has to decide.
        return await self._git(arguments, repository, {"GIT_OBJECT_DIRECTORY": str(objects)}, may_finish=True)

    async def refs(self) -> dict[bytes, bytes]:
        """The object that each ref names."""
        listing = await self._run("read the mirror of", "for-each-ref", "--format=%(refname) %(objectname)")
        return dict(line.split() for line in listing.splitlines())

    async def pack(self, tips: Iterable[bytes], known: Iterable[bytes], folder: Path) -> Path | None:
        """Write a pack to `folder` with the objects reachable from `tips` and not from `known`. None if it is empty."""
        revisions = [*tips, *(b"^" + commit for commit in await self._present(known))]
        options = ("--quiet", "--revs", "--non-empty", "--delta-base-offset")
        await self._run("pack", "pack-objects", *options, str(folder / "objects"), lines=revisions)
        return next(folder.glob("*.pack"), None)

    async def holds_all_of(self, name: str) -> bool:
        """Whether this mirror has every commit of the mirror in the folder `name`, as after a repository's rename."""
        tips = _tips_of(self.folder.with_name(name))
        return tips is not None and await self._present(tips) == tips

    async def _present(self, objects: Iterable[bytes]) -> set[bytes]:
        found = await self._run("read the mirror of", "cat-file", "--batch-check=%(objectname)", lines=objects)
        return {line for line in found.splitlines() if not line.endswith(b" missing")}

    async def _hide_removed(self) -> None:
        """Agents can list the mirror's objects, and a secret that was force-pushed away must not be among them."""
        before, tips = _tips_of(self.folder), set((await self.refs()).values())
        if before == tips:
            return
        removed: list[bytes] = []
        if before and before - tips:
            options = ("--objects", "--no-object-names", "--ignore-missing", "--stdin")
            revisions = [*(before - tips), *(b"^" + tip for tip in tips)]
            removed = (await self._run("read the mirror of", "rev-list", *options, lines=revisions)).split()
        if removed:
            packs = removed_objects(self.folder) / "pack"
            packs.mkdir(mode=0o700, parents=True, exist_ok=True)
            for file in packs.iterdir():
                if file.stat().st_mtime < time.time() - _KEEP_REMOVED_SECONDS:
                    file.unlink()
            await self._run("clean the mirror of", "pack-objects", "--quiet", str(packs / "pack"), lines=removed)
        if removed or before is None:
            await self._run("clean the mirror of", "prune")
            # The slow step is needed only for objects that lie in a pack.
            if before is None or await self._present(removed):
                await self._run("clean the mirror of", "repack", "-a", "-d", "-q", "-n", "--no-write-bitmap-index")
        self._write_tips(tips)

    def _write_tips(self, tips: Iterable[bytes]) -> None:
        draft = self.folder / f"{_TIPS}.new"
        draft.write_bytes(b"\n".join(tips))
        draft.replace(self.folder / _TIPS)

    async def _create(self, format: str) -> None:
        # git makes this folder last.
        if not (self.folder / "objects" / "info").is_dir():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            await self._run(
                "create a mirror of", "init", "--quiet", "--bare", "--template=", f"--object-format={format}"
            )
            (self.folder / _TIPS).touch()

    @property
    def _format(self) -> str:
        config = self.folder / "config"
        return "sha256" if config.exists() and b"objectformat = sha256" in config.read_bytes() else "sha1"

    async def _match_format(self, id: str | bytes) -> bool:
        """Start an empty mirror if this one cannot hold the remote's object `id`. Returns whether it did."""
        if object_format(id) == self._format:
            return False
        is_unused = _tips_of(self.folder) == set() and not removed_objects(self.folder).exists()
        # It is kept, because held commits and those that workers sent are stored without what the mirror has.
        earlier = Path(mkdtemp(prefix="earlier-", dir=self.folder.parent))
        for folder in filter(Path.exists, (removed_objects(self.folder), self.folder)):
            folder.rename(earlier / folder.name)
        if is_unused:
            shutil.rmtree(earlier)
        await self._create(object_format(id))
        return True

    async def _fill_from_folder(self, remote: Path, tips: set[bytes]) -> None:
        """If the remote is on this machine, take its objects directly. A first fetch would unpack and hash them all.

        A failure does no harm, because the fetch that follows brings what is missing.
        """
        objects = next(filter(os.path.isdir, (remote / ".git" / "objects", remote / "objects")), None)
        # Only a fetch makes the checks that the operator may have asked git for.
        if objects and not (await self._git(["config", "--get-regexp", r"^(fetch|transfer)\.fsckobjects$"])).output:
            # First, so that these objects are hidden again if the remote drops them before that fetch.
            self._write_tips(tips)
            options = ["--quiet", "--revs", "--non-empty", "--window=0", "--delta-base-offset"]
            arguments = ["pack-objects", *options, str(self.folder / "objects" / "pack" / "pack")]
            variables = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(objects)}
            await self._git(arguments, variables=variables, data=b"".join(tip + b"\n" for tip in tips))

    async def _run(
        self, action: str, *arguments: str, lines: Iterable[bytes] = (), remote: Repository | None = None
    ) -> bytes:
        git = partial(self._git, list(arguments), remote, data=b"".join(line + b"\n" for line in lines))
        finished = await (with_retries(remote, git) if remote else git())
        if finished.status:
            raise ExecutorError(f"could not {action} the repository: {finished.error_text}")
        return finished.output

    async def _fetch(self, repository: Repository, *refspecs: str) -> None:
        options = ["--quiet", "--prune", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        await self._run("fetch", "fetch", *options, "--", repository.url, *refspecs, remote=repository)

    async def _list_remote(self, repository: Repository) -> tuple[str | None, dict[bytes, bytes]]:
        """The remote's default branch, and its branches and tags."""
        listing = await self._run("fetch", "ls-remote", "--symref", "--", repository.url, remote=repository)
        default = re.search(rb"^ref: refs/heads/(.+)\tHEAD$", listing, re.MULTILINE)
        refs = {name: id for id, name in re.findall(rb"^(\w+)\t([^^\n]+)$", listing, re.MULTILINE)}
        return os.fsdecode(default[1]) if default else None, _mirrored(refs)

    async def _git(
        self,
        arguments: list[str],
        remote: Repository | None = None,
        variables: Mapping[str, str] = {},
        data: bytes = b"",
        *,
        may_finish: bool = False,
    ) -> ProcessResult:
        """Run git with the operator's environment and git configuration, which it may need to reach the remote."""
        settings = dict(_SETTINGS)
        if remote and remote.authorization:
            settings[f"http.{remote.url}.extraHeader"] = f"Authorization: {remote.authorization}"
        if remote and _is_reached_directly(remote.url, self.environ):
            # Otherwise git would send even a loopback request, with the token, through the proxy.
            settings[f"http.{remote.url}.proxy"] = ""
        env = {name: value for name, value in self.environ.items() if name not in _NOT_INHERITED}
        env = with_settings(env, settings) | {"GIT_DIR": str(self.folder)}
        env |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"} | dict(variables)
        try:
            with anyio.fail_after(_TRANSFER_SECONDS):
                async with start_process(["git", *arguments], cwd=self._home, env=env, may_finish=may_finish) as git:
                    return await git.finish(data, limit=_MAX_OUTPUT_BYTES)
        except NotStarted as error:
            raise ExecutorError(f"{error}; install git") from None
        except TooMuchOutput:
            raise ExecutorError(f"git {arguments[0]} printed more than {_MAX_OUTPUT_BYTES >> 20} MB") from None
        except TimeoutError:
            raise ExecutorError(f"git {arguments[0]} took more than {_TRANSFER_SECONDS // 60} minutes") from None


def with_settings(environ: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """Give git settings through its environment, so that they are neither on disk nor on a command line."""
    first = int(environ.get("GIT_CONFIG_COUNT") or 0)
    env = {**environ, "GIT_CONFIG_COUNT": str(first + len(settings))}
    for index, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env


async def with_retries(repository: Repository, transfer: Callable[[], Awaitable[ProcessResult]]) -> ProcessResult:
    """Retry a transfer, because a server drops a request now and then. A local folder is tried only once."""
    for pause in _PAUSES if ":" in repository.url else ():
        finished = await transfer()
        if not finished.status or was_rejected(finished):
            return finished
        # A stalled transfer has already taken minutes. Retrying here would hide that from `status`.
        if "Operation too slow" in finished.error_text:
            return finished
        await anyio.sleep(pause)
    return await transfer()


def was_rejected(push: ProcessResult) -> bool:
    """With --porcelain, git says so on standard output."""
    return b"rejected]" in push.output


def _is_reached_directly(url: str, environ: Mapping[str, str]) -> bool:
    with suppress(ValueError):
        return url.startswith(("http://", "https://")) and bypasses_proxy(url, environ)
    return False


def _folder(home: Path, name: str) -> Path:
    return home / "mirrors" / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.git"


def _first_id(mirror: Path, id: str) -> str:
    """The id of the first repository that had this mirror's address."""
    mirror.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (file := mirror.with_suffix(".id")).exists():
        file.write_text(id)
    return file.read_text()


def _tips_of(mirror: Path) -> set[bytes] | None:
    """The objects that the refs pointed to when the mirror was last cleaned. None if that is not known."""
    try:
        return set((mirror / _TIPS).read_bytes().split())
    except FileNotFoundError:
        return None


def _mirrored(refs: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    return {name: id for name, id in refs.items() if name.startswith(_MIRRORED)}
