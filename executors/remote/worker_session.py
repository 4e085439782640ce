"""The worker's side of one turn: the local Executor, with its Host, mirror and transcript connected to the service."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Final
from uuid import uuid4

import anyio
import msgspec
from msgspec.structs import replace

from eventlog.events import Agent
from eventlog.recording_file import recording_path
from executors.git.branch import Upstream
from executors.git.commits import Commits, take_commits
from executors.git.mirror import Heads, Mirror
from executors.git.preparation import Preparation
from executors.git.supplies import Supplies
from executors.local import LocalExecutor
from executors.port import ExecutorError, Host, Repository, Turn, TurnResult
from executors.remote.rpc import RpcClient
from executors.remote.service_session import ClaimedTurn, ServiceSession
from executors.remote.supply_transfer import download_supplies
from executors.sandbox.processes import NotStarted
from executors.sandbox.workspace import JsonFile, Workspace

logger: Final = logging.getLogger("mandated.workers")


class LastTurn(msgspec.Struct, frozen=True):
    """A Ticket's last turn on this worker."""

    turn: int
    handed_over: bool = False
    """Whether the service received the transcript and the last commits."""


def worker_folder(home: Path) -> Path:
    """Separate from a service's own folders, so that the two can share a home."""
    return home / "worker"


def last_turn_file(workspace: Workspace) -> JsonFile[LastTurn]:
    return JsonFile(workspace.root / "stay.json", LastTurn)


class Replica(Mirror):
    """A copy of the service's mirror, so that the worker needs no access to the repository."""

    def __init__(self, home: Path, name: str, environ: Mapping[str, str], rpc: RpcClient, lock: anyio.Lock) -> None:
        """All the turns on one repository share `lock`."""
        super().__init__(home, name, environ)
        self.folder = self.folder.with_name(name)
        self._rpc, self._fetching = rpc, lock

    async def refresh(self, repository: Repository) -> Heads:
        return (await self.copy()).heads

    async def copy(self) -> Upstream:
        async with self._fetching:
            await self._create(self._format)
            refs = await self.refs()
            fetched = await self._rpc.call(ServiceSession.fetch, list(set(refs.values())))
            if await self._match_format(fetched.upstream.heads.base):
                refs = {}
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
        return fetched.upstream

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


class WorkerSession(LocalExecutor):
    """It is also the turn's Host, and passes the agent's calls on to the service."""

    def __init__(self, local: LocalExecutor, rpc: RpcClient, job: ClaimedTurn, locks: Mapping[str, anyio.Lock]) -> None:
        settings = replace(local.settings, commits=job.commit_settings)
        super().__init__(settings, local.home, local.environ, local.service_secrets, local.min_free_bytes)
        self.running_setups = local.running_setups
        self._store = worker_folder(local.home)
        self._rpc, self._job, self._replica_locks = rpc, job, locks
        self._ticket_workspace = self._workspace(job.turn.briefing.ticket)
        self._last_turn = last_turn_file(self._ticket_workspace)
        self._transcript_file = recording_path(self._store, job.turn.briefing.ticket, job.turn.number)
        self._checked_out = False
        self._saved: Commits | None = None
        self._sent_bytes = 0
        self._saving, self._sending = anyio.Lock(), anyio.Lock()

    async def run_job(self, work: anyio.CancelScope, workspace_lock: anyio.Lock, silence: float) -> TurnResult:
        """Run the turn inside `work`. Even if that is cancelled, send the commits and the transcript afterwards."""
        if self._job.kind != self.settings.kind:
            return TurnResult("not_started", f'a worker lacks kind = "{self._job.kind}" under [executor]')
        result = TurnResult("interrupted", "the worker was shut down, or lost contact with Temporal")
        # Sending starts first, because waiting for the lock must not look like silence.
        async with _repeating(self._send_transcript, silence / 5), workspace_lock:
            with work:
                async with _repeating(self._save_commits, silence):
                    result = await self.run(self._job.turn, self)
            await self._save_commits()
            await self._send_transcript(is_last=True)
            # Only the service's copy may stay, because `redact` cannot erase this one.
            self._transcript_file.unlink(missing_ok=True)
            with suppress(OSError):
                self._transcript_file.parent.rmdir()
            if self._checked_out:
                self._last_turn.write(LastTurn(self._job.turn.number, self._saved is None or bool(self._saved.tip)))
        return result

    async def call(self, call: dict[str, Any]) -> None:
        # Commits go first, so that no Report in the log describes commits that only this machine has.
        if call.get("tool") == "report":
            await self._save_commits()
        await self._rpc.call(ServiceSession.call, msgspec.json.encode(call))

    async def read(self, thread: str) -> list[dict[str, Any]]:
        return await self._rpc.call(Host.read, thread)

    async def skill(self, name: str) -> str:
        return await self._rpc.call(Host.skill, name)

    async def spent(self, tokens: int, output: int | None) -> None:
        await self._rpc.call(Host.spent, tokens, output)

    async def identify(self, agent: Agent) -> None:
        await self._rpc.call(Host.identify, agent)

    async def _send_transcript(self, *, is_last: bool = False) -> None:
        """It calls even when there are no new lines. That is how each side knows that the other is still there."""
        async with self._sending:
            new = b""
            with suppress(FileNotFoundError), self._transcript_file.open("rb") as file:
                file.seek(self._sent_bytes)
                new = file.read()
            # Whole lines, so that the service can mask its own secrets.
            lines = new if is_last else new[: new.rfind(b"\n") + 1]
            await self._rpc.call(ServiceSession.append_transcript, lines)
            self._sent_bytes += len(lines)

    async def _save_commits(self) -> None:
        repository = self._job.turn.repository
        # Before the checkout, the clone may be older than the service's copy.
        if not (repository and self._checked_out):
            return
        async with self._saving:
            earlier, self._saved = self._saved, None
            try:
                sandbox = self._sandbox(self._ticket_workspace, self._mirror(repository))
                commits = await take_commits(sandbox, repository.branch, earlier.tip if earlier else None)
            except (NotStarted, OSError) as error:
                logger.warning("%s: its commits cannot be read: %s", self._job.turn.briefing.ticket, error)
                commits = Commits(None, objection="The worker could not read your commits. Report again.")
            if commits != earlier:
                await self._rpc.call(ServiceSession.save_commits, commits)
            self._saved = replace(commits, pack=b"", lfs=())

    async def _check_out(self, preparation: Preparation, turn: Turn) -> Upstream | None:
        repository, number, last = turn.repository, turn.number, self._last_turn.read()
        if last is None or last.turn != number - 1:
            # The conversation that is saved here lacks the turns that ran elsewhere.
            self._ticket_workspace.conversation.path.unlink(missing_ok=True)
        upstream = await super()._check_out(preparation, turn)
        if repository and self._job.restore:
            try:
                await preparation.restore(repository.branch, self._job.restore, number, upstream)
            except ExecutorError as error:
                raise ExecutorError(
                    f"{error}. To continue without them, remove workspaces/{self._job.turn.briefing.ticket}/"
                    "commits.json from the service's home"
                ) from None
        self._last_turn.write(LastTurn(number))
        self._checked_out = True
        return upstream

    def _alone_in_clone(self) -> anyio.Lock:
        return self._saving

    async def _fetch(self, workspace: Workspace, repository: Repository) -> Upstream:
        return await self._mirror(repository).copy()

    async def _gather(self, workspace: Workspace, repository: Repository, heads: Heads) -> Supplies | None:
        supplies, sizes = await self._rpc.call(ServiceSession.fetch_supplies)
        await download_supplies(
            workspace, sizes, lambda names, at: self._rpc.call(ServiceSession.read_supply, names, at)
        )
        return supplies

    def _mirror(self, repository: Repository) -> Replica:
        return Replica(self._store, repository.url, self.environ, self._rpc, self._replica_locks[repository.url])


@asynccontextmanager
async def _repeating(action: Callable[[], Awaitable[None]], seconds: float) -> AsyncIterator[None]:
    async def repeat() -> None:
        while True:
            await anyio.sleep(seconds)
            await action()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(repeat)
        yield
        tasks.cancel_scope.cancel()
