"""Fetches what a clone needs besides its commits: the contents of Git LFS files, and submodules.

They go into the Ticket's `supplies` folder, which the sandbox can read.
"""

import hashlib
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import msgspec

from eventlog.masking import Secrets
from executors.git.lfs import NOT_INSTALLED, LfsServer
from executors.git.mirror import Heads, Mirror
from executors.git.quarantine import Quarantine
from executors.git.scratch import ScratchRepository
from executors.git.submodules import submodule_urls
from executors.git.trees import Entry, Tree, read_pointers
from executors.port import Blocked, ExecutorError, Refusal, Repository, SubmoduleAccess
from executors.sandbox.processes import TooMuchOutput
from executors.sandbox.standalone.file_names import name_files
from executors.sandbox.standalone.lfs_filter import Pointer
from executors.sandbox.workspace import JsonFile, Workspace

MAX_SUBMODULES: Final = 100

_SPECIAL_FILES: Final = (":(glob)**/.gitattributes", ".gitmodules")
_POINTERS_ONLY: Final = "These Git LFS files hold only a pointer, because {}"
_LEFT_OUT: Final = "These submodules are left out, because {}"


class Supplies(msgspec.Struct, frozen=True):
    notes: list[str] = []
    """What the agent must know, such as what is missing and why."""
    errors: list[str] = []
    """What git said, for the transcript."""


async def require_submodules_allowed(workspace: Workspace, repository: Repository, access: SubmoduleAccess) -> None:
    """Raises Blocked. Removing the submodule would not do: the agent may have copied it, or may remember it."""
    for url, parent in (workspace.private_submodules.read() or {}).items():
        try:
            await access(parent or repository.url, url)
        except Refusal:
            raise Blocked(
                "The agent has had a private submodule that it may no longer read for this repository, as when the "
                "repository is made public. Stop this Ticket and ask again, so that the agent starts without it."
            ) from None


@dataclass
class Supplier:
    """Serves one turn. A part that cannot be fetched becomes a note, and the turn runs without it."""

    home: Path
    workspace: Workspace
    environ: Mapping[str, str]
    secrets: Secrets
    access: SubmoduleAccess | None
    lfs_megabytes: float

    def __post_init__(self) -> None:
        self._room = self.lfs_megabytes * 1024**2
        self._counted: set[Pointer] = set()
        self._submodules: set[tuple[str, str]] = set()
        self._notes: dict[str, dict[str, None]] = defaultdict(dict)
        self._errors: list[str] = []

    async def gather(self, repository: Repository, mirror: Mirror, heads: Heads) -> Supplies | None:
        """None for a repository that has neither attributes nor submodules."""
        self._url = repository.url
        start = checkout.start if (checkout := self.workspace.checkout.read()) else None
        # The agent works on the first, and may merge the base.
        commits = list(dict.fromkeys(filter(None, [heads.branch or start, heads.base])))
        notes: list[str] = []
        try:
            with closing(Quarantine(self.workspace.quarantine, mirror.folder, self.environ)) as objects:
                special = await objects.git("grep", "-ah", "-e", "", *commits, "--", *_SPECIAL_FILES, allowed_status=1)
                if not special:
                    return None
                self._forget_other_repository(mirror)
                # Listing every file is slow, and most attributes only set line endings.
                if not re.search(rb"filter|submodule", special, re.IGNORECASE):
                    return Supplies()
                # Not the base: on a pull request, that is a branch which its author pushed without any review.
                accepted = await submodule_urls(Tree(objects, heads.default), repository.url) if heads.default else {}
                for commit in commits:
                    await self._supply(repository, Tree(objects, commit), "", set(accepted.values()))
        except (Refusal, TooMuchOutput) as error:
            self._errors.append(str(error) or "the repository has too many files")
            notes.append("Git LFS contents and submodules may be missing, because the host could not list them.")
        notes += (f"{note}: {name_files(paths)}." for note, paths in self._notes.items() if paths)
        return Supplies(list(map(self.secrets.mask, notes)), list(map(self.secrets.mask, self._errors)))

    def _forget_other_repository(self, mirror: Mirror) -> None:
        """A Ticket that moves from a private repository to a public one must not bring the files along."""
        origin = JsonFile(self.workspace.root / "supplies.json", str)
        if origin.read() not in (None, mirror.folder.name):
            shutil.rmtree(self.workspace.supplies, ignore_errors=True)
        self.workspace.supplies.mkdir(exist_ok=True)
        origin.write(mirror.folder.name)

    async def _supply(self, repository: Repository, tree: Tree, prefix: str, accepted: set[str] | None) -> None:
        """`accepted` has the URLs that may be private, or is None if all may."""
        entries = await tree.entries()
        filters = await tree.filters(entry.path for entry in entries if entry.is_file)
        for path, name in filters.items():
            if name != "lfs":
                self._note("These files are as git stores them, because their filter is not set up", prefix + path)
        pointers = await read_pointers(tree.objects, (entry for entry in entries if filters.get(entry.path) == "lfs"))
        await self._download(repository, pointers, prefix)
        links = [entry for entry in entries if entry.is_submodule]
        urls = await submodule_urls(tree, repository.url) if links else {}
        for link in links:
            path, url = prefix + link.path, urls.get(link.path, "")
            try:
                await self._add_submodule(repository, url, link.id, path, accepted is None or url in accepted)
            except Refusal as reason:
                self._note(_LEFT_OUT.format(reason), path)
            except ExecutorError as error:
                self._errors.append(f"submodule {name_files([path])}: {error}")
                self._note(_LEFT_OUT.format("the host could not fetch their commit"), path)

    async def _download(self, repository: Repository, pointers: Mapping[Entry, Pointer], prefix: str) -> None:
        wanted: dict[str, Pointer] = {}
        for file, pointer in sorted(pointers.items(), key=lambda item: item[1].size):
            if pointer not in self._counted and pointer.size > self._room:
                cause = f"the host fetches at most {self.lfs_megabytes:g} MB (lfs_megabytes)"
                self._note(_POINTERS_ONLY.format(cause), prefix + file.path)
                continue
            self._room -= 0 if pointer in self._counted else pointer.size
            self._counted.add(pointer)
            wanted[file.path] = pointer
        server, store = LfsServer(self.home, repository, self.environ), self.workspace.supplies
        try:
            error = await server.download(set(wanted.values()), store)
        except ExecutorError as failure:
            error = str(failure)
        if error:
            self._errors.append(f"Git LFS: {error}")
            cause = error if error == NOT_INSTALLED else "the repository's own server did not deliver their contents"
            self._note(_POINTERS_ONLY.format(cause), *(prefix + p for p in wanted if not wanted[p].find(store)))

    async def _add_submodule(self, parent: Repository, url: str, commit: str, path: str, accepted: bool) -> None:
        """Raises Refusal with the reason for leaving it out, or ExecutorError."""
        if (path, commit) in self._submodules:
            return
        self._submodules.add((path, commit))
        if len(self._submodules) > MAX_SUBMODULES:
            raise Refusal(f"the host fetches at most {MAX_SUBMODULES}")
        if not url:
            raise Refusal(".gitmodules has no URL for them")
        if not self.access:
            raise Refusal("no Source hosts them")
        submodule = await self.access(parent.url, url)
        repository = submodule.repository
        # Otherwise a stranger's pull request, or the agent itself, could ask for any private repository.
        if not (submodule.is_public or accepted):
            raise Refusal("they may be private, and the default branch does not name them")
        if not submodule.is_public:
            record = self.workspace.private_submodules
            record.write({url: parent.url if parent.url != self._url else None} | (record.read() or {}))
        folder = self.workspace.root / "submodules" / hashlib.sha256(f"{commit} {repository.url}".encode()).hexdigest()
        copy, pack = await ScratchRepository.open(folder, self.environ, commit), self._pack_of(commit)
        await copy.fetch_commit(repository, commit)
        if not pack.exists() and (packed := await copy.pack([commit.encode()], [], folder)):
            pack.parent.mkdir(parents=True, exist_ok=True)
            packed.replace(pack)
        with closing(Quarantine(folder / "reading", folder, self.environ)) as objects:
            await self._supply(repository, Tree(objects, commit), f"{path}/", None if accepted else set())
        self._note("These submodules are read-only, so changes to them cannot be published", path)

    def _pack_of(self, commit: str) -> Path:
        return self.workspace.supplies / "submodules" / f"{commit}.pack"

    def _note(self, note: str, *paths: str) -> None:
        self._notes[note].update(dict.fromkeys(paths))
