"""The Executor whose turns run on workers. Like the local one, it publishes from this machine."""

from contextlib import closing
from importlib import import_module

import anyio
from msgspec.structs import replace

from eventlog.findings import Finding
from executors.git.commit_store import CommitStore
from executors.git.signing_key import check_signing_key
from executors.local import LocalExecutor, first_error
from executors.port import Blocked, ExecutorError, Host, Turn, TurnResult, waiting_folder
from executors.remote.service_session import ServiceSession
from executors.sandbox.processes import NotStarted
from executors.sandbox.transcript import HEAD_BYTES, Transcript
from executors.sandbox.workspace import Workspace


class RemoteExecutor(LocalExecutor):
    _is_remote = True

    async def run(self, turn: Turn, host: Host) -> TurnResult:
        assert self.settings.temporal
        ticket, secrets = turn.briefing.ticket, self._all_secrets(turn.repository)
        workspace, mirror = self._workspace(ticket), self._mirror(turn.repository) if turn.repository else None
        try:
            await load_sdk()
            workspace.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            await self._require_submodules_allowed(workspace, turn.repository)
            await self._take_over(workspace, turn)
            # The worker has already shortened it, so leave room for all that it sends.
            transcript = Transcript(self._store, turn, secrets, head=2 * HEAD_BYTES)
        except Blocked as blocked:
            return TurnResult("not_started", str(blocked), is_public=True)
        except (ExecutorError, NotStarted, OSError) as error:
            return TurnResult("not_started", str(error))
        from executors.remote.dispatch import Dispatch

        waiting_note = waiting_folder(self.home) / ticket
        session = ServiceSession(self.settings, turn, host, workspace, mirror, transcript, waiting_note, self._gather)
        with closing(transcript), closing(session):
            try:
                result = await Dispatch(self.settings.temporal, self.home, session, secrets).run(self.environ)
            except* (ExecutorError, OSError) as failures:
                result = TurnResult("not_started", str(first_error(failures)))
                transcript.note(f"not started: {result.cause}")
        return replace(result, cause=result.cause and secrets.mask(result.cause))

    async def check(self) -> list[Finding]:
        return await self._check_workers() + check_signing_key(self.settings.commits, self.home)

    async def _check_workers(self) -> list[Finding]:
        assert self.settings.temporal
        try:
            await load_sdk()
            from executors.remote.dispatch import ask_workers
            from executors.remote.temporal import Temporal

            workers = await ask_workers(await Temporal.connect(self.settings.temporal, self.home, self.environ))
        except (ExecutorError, OSError) as error:
            return [Finding("problem", "workers", self._all_secrets(None).mask(str(error)))]
        if not workers:
            advice = "none answers, so turns wait; start `mandated worker`, with the service's key and release"
            return [Finding("warning", "workers", advice)]
        return [Finding("ok", "workers", f"these answer through Temporal: {', '.join(sorted(workers))}")]

    async def _take_over(self, workspace: Workspace, turn: Turn) -> None:
        """If the Ticket's last turn ran on this machine, save its commits for the worker."""
        workspace.hand_to(turn.executor)
        if turn.repository and workspace.has_clone:
            store = CommitStore(workspace, turn.repository.branch)
            if not (await store.read()).turn:
                await store.save(await self._commits_in_clone(workspace, turn.repository), turn.number - 1)


async def load_sdk() -> None:
    """Import Temporal's SDK in a thread, because that takes a second or two. Raises ExecutorError."""
    try:
        await anyio.to_thread.run_sync(import_module, "executors.remote.temporal")
    except ModuleNotFoundError:
        raise ExecutorError(
            "[executor.temporal] needs Temporal's SDK; in mandated's checkout, run `pipx install --force '.[temporal]'`"
        ) from None
