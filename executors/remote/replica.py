"""A worker's mirror. It is a copy of the service's mirror, so the worker needs no access to the repository."""

from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

import anyio

from executors.git.mirror import Heads, Mirror
from executors.port import Repository
from executors.remote.rpc import RpcClient
from executors.remote.service_session import ServiceSession


class Replica(Mirror):
    def __init__(self, home: Path, name: str, environ: Mapping[str, str], rpc: RpcClient, lock: anyio.Lock) -> None:
        """All the turns on one repository share `lock`."""
        super().__init__(home, name, environ)
        self.folder = self.folder.with_name(name)
        self._rpc, self._fetching = rpc, lock

    async def refresh(self, repository: Repository) -> Heads:
        async with self._fetching:
            await self._create()
            refs = await self.refs()
            fetched = await self._rpc.call(ServiceSession.fetch, list(set(refs.values())))
            if fetched.pack_bytes:
                await self._download(fetched.pack_bytes)
            # Delete first, because a branch `a` and a branch `a/b` cannot exist at once.
            gone = [b"delete " + name for name in refs.keys() - fetched.refs.keys()]
            moved = [b"update %b %b" % ref for ref in fetched.refs.items() - refs.items()]
            for changes in filter(None, (gone, moved)):
                await self._run("update the mirror of", "update-ref", "--stdin", lines=changes)
            await self._hide_removed()
            if fetched.pack_bytes:
                await self._run("tidy the mirror of", "gc", "--auto", "--quiet")
        return fetched.heads

    async def _fetch(self, repository: Repository, *refspecs: str) -> None:
        """`refresh` has already copied every ref that a turn can need."""

    async def _download(self, size: int) -> None:
        incoming = self.folder / "incoming.pack"
        with incoming.open("wb") as file:
            while file.tell() < size:
                file.write(await self._rpc.call(ServiceSession.read_pack, file.tell()))
        await self._run("unpack", "index-pack", "--no-rev-index", str(incoming))
        # The index moves last, because git uses a pack as soon as its index exists.
        name = self.folder / "objects" / "pack" / f"pack-{uuid4().hex}"
        for suffix in (".pack", ".idx"):
            incoming.with_suffix(suffix).replace(name.with_suffix(suffix))
