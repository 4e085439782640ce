"""A worker's mirror. It is filled from the service's, so the worker needs no way to the repository."""

from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

import anyio

from executors.git.mirror import Heads, Mirror
from executors.port import Repository
from executors.remote import messages
from executors.remote.remote_host import ask
from executors.remote.rpc import Caller


class Replica(Mirror):
    def __init__(self, home: Path, name: str, environ: Mapping[str, str], caller: Caller, lock: anyio.Lock) -> None:
        """All the turns on one repository share `lock`."""
        super().__init__(home, name, environ)
        self.folder = self.folder.with_name(name)
        self._caller, self._fetching = caller, lock

    async def refresh(self, repository: Repository) -> Heads:
        async with self._fetching:
            await self._create()
            refs = await self.refs()
            origin = await ask(self._caller, messages.Fetch(list(set(refs.values()))), messages.Origin)
            if origin.pack_bytes:
                await self._download(origin.pack_bytes)
            # One after the other, since a branch `a` and a branch `a/b` cannot be there at once.
            gone = [b"delete " + name for name in refs.keys() - origin.refs.keys()]
            moved = [b"update %b %b" % ref for ref in origin.refs.items() - refs.items()]
            for changes in filter(None, (gone, moved)):
                await self._run("update the mirror of", "update-ref", "--stdin", lines=changes)
            await self._hide_removed()
            if origin.pack_bytes:
                await self._run("tidy the mirror of", "gc", "--auto", "--quiet")
        return origin.heads

    async def _fetch(self, repository: Repository, *refspecs: str) -> None:
        """`refresh` has brought every ref that a turn can need."""

    async def _download(self, size: int) -> None:
        incoming = self.folder / "incoming.pack"
        with incoming.open("wb") as file:
            while file.tell() < size:
                file.write(await ask(self._caller, messages.Piece(file.tell()), bytes))
        await self._run("unpack", "index-pack", "--no-rev-index", str(incoming))
        # git sees a pack once its index is there.
        name = self.folder / "objects" / "pack" / f"pack-{uuid4().hex}"
        for suffix in (".pack", ".idx"):
            incoming.with_suffix(suffix).replace(name.with_suffix(suffix))
