"""The checks on the files in a Ticket's commits: size, secrets, Git LFS and submodules. A Refusal names the files."""

import os
import re
from collections.abc import Mapping, Sequence

import anyio

from eventlog.masking import Secrets
from executors.git.branch import Branch
from executors.git.commits import too_large
from executors.git.lfs import LfsServer, keep_contents, names_other_server
from executors.git.trees import Entry, Tree, read_pointers
from executors.port import Blocked, Refusal
from executors.sandbox.processes import TooMuchOutput
from executors.sandbox.standalone.file_names import name_files, name_largest
from executors.sandbox.standalone.lfs_filter import Pointer
from executors.settings import CommitSettings


class FileChecks:
    def __init__(self, settings: CommitSettings, secrets: Secrets, branch: Branch, server: LfsServer) -> None:
        self.settings, self.secrets, self.server = settings, secrets, server
        self.quarantine, self.heads, self.start = branch.quarantine, branch.heads, branch.checkout.start
        self.store = branch.workspace.supplies

    async def check(self, tip: str, lfs_contents: Sequence[bytes]) -> dict[Pointer, str]:
        """Return the LFS contents to upload, each with a path. They are then among the Ticket's supplies."""
        paths = await self.quarantine.new_objects(tip)
        contents = await self._read(paths)
        pointers = {id: pointer for id, content in contents.items() if (pointer := Pointer.parse(content))}
        sent = await anyio.to_thread.run_sync(lambda: {Pointer.to(content): content for content in lfs_contents})
        real = {id: sent[pointer] for id, pointer in pointers.items() if pointer in sent}
        if sum(map(len, sent.values())) > self.settings.max_lfs_megabytes * 1024**2:
            raise too_large(self.settings, name_largest((len(real[id]), paths[id]) for id in real), in_lfs=True)
        await anyio.to_thread.run_sync(self._check_secrets, [*contents.items(), *real.items()], paths)
        tree = Tree(self.quarantine, tip)
        changes = await tree.changes(self.heads.base)
        filters = await tree.filters(file.path for file in changes if file.is_file)
        if filters or any(file.is_submodule for file in changes):
            await self._check_own_changes(await self._own(changes), filters)
        await anyio.to_thread.run_sync(keep_contents, {pointers[id]: real[id] for id in real}, self.store)
        needed = {
            file: pointers[file.id] for file in changes if filters.get(file.path) == "lfs" and file.id in pointers
        }
        if real or needed:
            await self._check_server(tree, [paths[id] for id in real] or [file.path for file in needed])
            await self._check_contents_exist(needed)
        return {pointer: paths[id] for id, pointer in pointers.items() if pointer.find(self.store)}

    async def _read(self, paths: Mapping[str, str]) -> dict[str, bytes]:
        try:
            return await self.quarantine.contents(paths, limit=self.settings.max_megabytes * 1024**2)
        except TooMuchOutput:
            sizes = await self.quarantine.sizes(paths)
        raise too_large(self.settings, name_largest((size, paths[id] or id[:12]) for id, size in sizes.items()))

    def _check_secrets(self, contents: Sequence[tuple[str, bytes]], paths: Mapping[str, str]) -> None:
        if holders := [id for id, content in contents if self.secrets.occur_in(content)]:
            named = [path for path in paths.values() if self.secrets.occur_in(os.fsencode(path))]
            # Masked first, because a long name is cut.
            places = dict.fromkeys(map(self.secrets.mask, [*named, *(paths[id] or id[:12] for id in holders)]))
            raise Refusal(
                "A commit holds one of this service's secrets, in a file, a file name or its message. "
                f"Look at {name_files(places)}. "
                "Rewrite the branch so that no commit holds it; a later commit that removes it is not enough."
            )

    async def _own(self, changes: set[Entry]) -> list[Entry]:
        """Leave out what was already on the branch, or in the pull request that it started from."""
        for accepted in filter(None, (self.heads.branch, self.start)):
            changes = changes - await Tree(self.quarantine, accepted).changes(self.heads.base)
        return sorted(changes)

    async def _check_own_changes(self, changes: Sequence[Entry], filters: Mapping[str, str]) -> None:
        if links := [file.path for file in changes if file.is_submodule]:
            raise Refusal(
                f"Your branch adds or moves submodules, which are read-only: {name_files(links)}. Put them back as "
                f"origin/{self.heads.base_name} has them. To publish a nested repository's files, remove its .git "
                "folder and add them again. If a submodule has to change, report blocked and say how."
            )
        # Such as git-crypt. Other filters only tidy a file, and people commit without them too.
        if secret := [file.path for file in changes if re.search("crypt|sops", filters.get(file.path, ""))]:
            raise Refusal(
                f"The repository encrypts these files, and you would publish them in clear: {name_files(secret)}. "
                "Rewrite the branch so that no commit touches them. If the work needs that change, report blocked."
            )
        in_lfs = [file for file in changes if filters.get(file.path) == "lfs"]
        pointers = await read_pointers(self.quarantine, in_lfs)
        if whole := [file.path for file in in_lfs if file not in pointers and file.size]:
            raise Refusal(
                f"These files belong in Git LFS, but your commits hold their bytes: {name_files(whole)}. "
                "Run `rm -rf .git/lfs/whole && git add --renormalize` on them, and amend the commits."
            )

    async def _check_server(self, tree: Tree, paths: Sequence[str]) -> None:
        url = self.server.repository.url
        if names_other_server(await Tree(self.quarantine, self.heads.base).settings(".lfsconfig"), url):
            raise Blocked(
                "The repository's .lfsconfig names another Git LFS server, and the service uploads only to the "
                f"repository's own. A person has to add these files: {name_files(paths)}."
            )
        if names_other_server(await tree.settings(".lfsconfig"), url):
            raise Refusal("Your branch's '.lfsconfig' names another Git LFS server. Undo that change.")

    async def _check_contents_exist(self, needed: Mapping[Entry, Pointer]) -> None:
        """A pointer whose content is nowhere would break every checkout of the branch."""
        lacking = {pointer for pointer in needed.values() if not pointer.find(self.store)}
        if lacking and sum(pointer.size for pointer in lacking) <= self.settings.max_lfs_megabytes * 1024**2:
            await self.server.download(lacking, self.store)
        if not (files := {file for file, pointer in needed.items() if not pointer.find(self.store)}):
            return
        missing = "The contents of these Git LFS files are missing"
        if own := await self._own(files):
            raise Refusal(f"{missing}: {name_files(file.path for file in own)}. Commit the real files, not pointers.")
        names = name_files(sorted(file.path for file in files))
        raise Blocked(f"{missing}: {names}. Merge the pull request that they came with first.")
