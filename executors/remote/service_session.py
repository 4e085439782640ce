"""The service's side of one turn on a worker: the methods that the worker can call."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Final

import anyio
import msgspec
from msgspec.structs import replace

from eventlog.events import Agent
from executors.git.branch import Upstream, read_upstream
from executors.git.commit_store import CommitStore
from executors.git.commits import Commits
from executors.git.mirror import Heads, Mirror
from executors.git.supplies import Supplies
from executors.port import ExecutorError, Host, Repository, Turn
from executors.remote.supply_transfer import list_supplies, read_part
from executors.sandbox.transcript import Transcript
from executors.sandbox.workspace import Workspace
from executors.settings import CommitSettings, ExecutorSettings

_PACK_READ_BYTES: Final = 4_000_000

logger: Final = logging.getLogger("mandated.workers")


class ClaimedTurn(msgspec.Struct, frozen=True):
    turn: Turn
    """Its repository has neither an address nor a credential."""
    kind: str
    commit_settings: CommitSettings
    restore: Commits | None
    """The Ticket's commits, if the service has newer ones than the worker."""


class Fetched(msgspec.Struct, frozen=True):
    upstream: Upstream
    refs: dict[bytes, bytes]
    pack_bytes: int


@dataclass(repr=False)
class ServiceSession:
    settings: ExecutorSettings
    turn: Turn
    host: Host
    workspace: Workspace
    mirror: Mirror | None
    transcript: Transcript
    waiting_note: Path
    gather: Callable[[Workspace, Repository, Heads], Awaitable[Supplies | None]]

    def __post_init__(self) -> None:
        self.worker: str | None = None
        """The worker that claimed the turn."""
        self.commits = CommitStore(self.workspace, self.turn.repository.branch if self.turn.repository else "")
        self._waiting_causes: set[str] = set()
        self._pack: BinaryIO | None = None
        self._heads: Heads | None = None
        self._supplies: dict[str, int] = {}

    def remote_methods(self) -> list[Callable[..., Any]]:
        host = self.host
        for_agent: list[Callable[..., Any]] = [self.call, host.read, host.skill, host.spent, host.identify]
        for_clone: list[Callable[..., Any]] = [self.fetch, self.read_pack, self.fetch_supplies, self.read_supply]
        return [self.claim, self.append_transcript, self.save_commits, *for_clone, *for_agent]

    def warn(self, text: str) -> None:
        """Write to both the transcript and the service's output."""
        self.transcript.note(text)
        logger.warning("%s: %s", self.turn.briefing.ticket, text)

    def report_waiting(self, cause: str) -> None:
        """Say why no worker has claimed the turn: once as a warning, and in the file that `status` reads."""
        if cause not in self._waiting_causes:
            self._waiting_causes.add(cause)
            self.warn(f"waiting for a worker: {cause}")
        with suppress(OSError):
            self.waiting_note.parent.mkdir(exist_ok=True)
            self.waiting_note.write_text(cause, "utf-8")

    def close(self) -> None:
        self.waiting_note.unlink(missing_ok=True)
        if self._pack:
            self._pack.close()

    async def claim(self, worker: str, last_turn: int, agent: Agent) -> ClaimedTurn:
        """`last_turn` is the Ticket's last turn on that worker, or 0. `agent` is what the worker's settings say."""
        self.worker = worker
        self.waiting_note.unlink(missing_ok=True)
        self.transcript.note(f"on the worker {worker}")
        await self.host.identify(replace(agent, worker=worker))
        turn, saved = self.turn, await self.commits.read()
        if last_turn != turn.number - 1:
            notice = self._announce_move(max(last_turn, saved.turn))
            turn = replace(turn, briefing=replace(turn.briefing, prompt=f"{turn.briefing.prompt}\n\n{notice}"))
        if turn.repository and self.mirror:
            # The address goes too, because it can contain a credential.
            turn = replace(turn, repository=replace(turn.repository, url=self.mirror.folder.name, authorization=None))
        restore = saved.commits if saved.turn > last_turn else None
        return ClaimedTurn(turn, self.settings.kind, self.settings.commits, restore)

    async def call(self, call: bytes) -> None:
        """The call comes as JSON, which unlike MessagePack can hold any number that an agent writes."""
        await self.host.call(msgspec.json.decode(call, type=dict[str, Any]))

    async def append_transcript(self, lines: bytes) -> None:
        self.transcript.add_recording(lines)

    async def save_commits(self, commits: Commits) -> None:
        await self.commits.save(commits, self.turn.number)

    async def fetch(self, known: list[bytes]) -> Fetched:
        """Update the service's mirror, and pack what a mirror with the `known` commits lacks, for `read_pack`."""
        repository, mirror = self.turn.repository, self.mirror
        if not (repository and mirror):
            raise ExecutorError("this Ticket has no repository")
        upstream = await read_upstream(self.workspace, mirror, repository, self.settings.commits)
        self._heads, refs = upstream.heads, await mirror.refs()
        if self._pack:
            self._pack.close()
        with TemporaryDirectory(dir=self.workspace.root) as folder:
            pack = await mirror.pack(refs.values(), known, Path(folder))
            self._pack = pack.open("rb") if pack else None
            return Fetched(upstream, refs, pack.stat().st_size if pack else 0)

    async def read_pack(self, offset: int) -> bytes:
        if self._pack is None:
            raise ExecutorError("nothing was fetched")
        self._pack.seek(offset)
        return self._pack.read(_PACK_READ_BYTES)

    async def fetch_supplies(self) -> tuple[Supplies | None, dict[str, int]]:
        """Call it after `fetch`. It also gives the size of each file that `read_supply` can read."""
        if not (self.turn.repository and self._heads):
            raise ExecutorError("nothing was fetched")
        supplies = await self.gather(self.workspace, self.turn.repository, self._heads)
        self._supplies = await anyio.to_thread.run_sync(list_supplies, self.workspace) if supplies else {}
        return supplies, self._supplies

    async def read_supply(self, names: list[str], offset: int) -> list[bytes]:
        """A part of each file."""
        if not self._supplies.keys() >= set(names):
            raise ExecutorError("this Ticket has no such file")
        return await anyio.to_thread.run_sync(lambda: [read_part(self.workspace, name, offset) for name in names])

    def _announce_move(self, latest: int) -> str:
        """Tell the operator that the Ticket has changed workers, and return the same news for the agent."""
        if not self.turn.repository:
            kept = f"as turn {latest} left it" if latest else "empty"
        else:
            kept = f"at the last commits known from turn {latest}" if latest else "at what was published, if anything"
        self.warn(f"turn {self.turn.number} is on {self.worker}, which did not run the last; its directory is {kept}")
        return (
            f"The turn before this one did not run on this machine, so your directory is {kept}. "
            "Any other work of earlier turns is missing: check before you rely on it."
        )
