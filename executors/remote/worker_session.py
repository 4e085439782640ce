"""One turn on a worker: the local Executor, with the service at the other end of a line."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

import anyio
import msgspec
from msgspec.structs import replace

from executors.git.commits import Commits, take_commits
from executors.git.mirror import Mirror
from executors.git.preparation import Preparation
from executors.local import LocalExecutor
from executors.port import ExecutorError, Repository, TurnResult
from executors.remote import messages
from executors.remote.remote_host import RemoteHost, ask
from executors.remote.replica import Replica
from executors.remote.rpc import Caller
from executors.sandbox.processes import NotStarted
from executors.sandbox.workspace import JsonFile, Workspace
from executors.settings import ExecutorSettings

logger: Final = logging.getLogger("mandated.workers")


class Stay(msgspec.Struct, frozen=True):
    """A Ticket's last turn on this worker."""

    turn: int
    handed_over: bool = False
    """Whether the service got the transcript and the last commits."""


def store_of(home: Path) -> Path:
    """Apart from a service's own folders, so that the two can share a home."""
    return home / "worker"


def stay_in(workspace: Workspace) -> JsonFile[Stay]:
    return JsonFile(workspace.root / "stay.json", Stay)


class Visit(LocalExecutor):
    def __init__(
        self,
        settings: ExecutorSettings,
        home: Path,
        environ: Mapping[str, str],
        caller: Caller,
        job: messages.Job,
        mirror_lock: anyio.Lock,
        min_free_bytes: int,
    ) -> None:
        super().__init__(replace(settings, commits=job.commit_settings), home, environ, list, min_free_bytes)
        self._store = store_of(home)
        self._caller, self._job, self._mirror_lock = caller, job, mirror_lock
        self._place = self._workspace(job.turn.briefing.ticket)
        self._path = self._transcript_path(job.turn)
        self._sent_bytes = 0
        self._checked_out = False
        self._saved: Commits | None = None
        self._saving = anyio.Lock()

    async def attend(self, work: anyio.CancelScope, save_seconds: float) -> TurnResult:
        """Run the turn within `work`, and hand over what came of it even if that scope was cancelled."""
        turn, result = self._job.turn, TurnResult("interrupted", "the worker was shut down")
        if self._job.kind != self._settings.kind:
            result = TurnResult("not_started", f'a worker lacks kind = "{self._job.kind}" under [executor]')
        else:
            with work:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._save_every, save_seconds)
                    result = await self.run(turn, RemoteHost(self._caller, self._save))
                    tasks.cancel_scope.cancel()
        await self._save()
        offset = self._sent_bytes
        await ask(self._caller, messages.End(result, offset, self._unsent(), str(self._path)), type(None))
        # The service's copy is the one that `redact` reaches.
        self._path.unlink(missing_ok=True)
        with suppress(OSError):
            self._path.parent.rmdir()
        if self._checked_out:
            stay_in(self._place).write(Stay(turn.number, handed_over=self._saved is None or bool(self._saved.tip)))
        return result

    async def beat(self) -> bool:
        """Send the transcript's new lines. Returns whether the service wants the turn to end."""
        offset, unsent = self._sent_bytes, self._unsent()
        # Whole lines, so that the service can mask its own secrets.
        lines = unsent[: unsent.rfind(b"\n") + 1]
        called_off = await ask(self._caller, messages.Beat(offset, lines), bool)
        self._sent_bytes = offset + len(lines)
        return called_off

    def _unsent(self) -> bytes:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._sent_bytes)
            return file.read()
        return b""

    async def _save_every(self, seconds: float) -> None:
        while True:
            await anyio.sleep(seconds)
            await self._save()

    async def _save(self) -> None:
        repository = self._job.turn.repository
        # Until then the clone may be behind what the service has.
        if not (repository and self._checked_out):
            return
        async with self._saving:
            earlier, self._saved = self._saved, None
            try:
                sandbox = self._sandbox(self._place, self._mirror(repository))
                commits = await take_commits(sandbox, repository.branch, earlier.tip if earlier else None)
            except (NotStarted, OSError) as error:
                logger.warning("%s: its commits cannot be read: %s", self._place.root.name, error)
                commits = Commits(None, objection="The worker could not read your commits. Report again.")
            if commits != earlier:
                await ask(self._caller, messages.Save(commits), type(None))
            self._saved = replace(commits, pack=b"")

    async def _check_out(self, preparation: Preparation, repository: Repository | None) -> None:
        number, stay = self._job.turn.number, stay_in(self._place).read()
        if stay is None or stay.turn != number - 1:
            # It knows nothing of the turns in between.
            self._place.conversation.path.unlink(missing_ok=True)
        await super()._check_out(preparation, repository)
        if repository and self._job.restore:
            try:
                await preparation.restore(repository.branch, self._job.restore, number)
            except ExecutorError as error:
                raise ExecutorError(
                    f"{error}. To go on without them, remove workspaces/{self._place.root.name}/commits.json "
                    "from the service's home"
                ) from None
        stay_in(self._place).write(Stay(number))
        self._checked_out = True

    def _mirror(self, repository: Repository) -> Mirror:
        return Replica(self._store, repository.url, self._environ, self._caller, self._mirror_lock)
