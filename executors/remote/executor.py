"""The Executor whose turns run on workers. Like the local one, it publishes from this machine."""

from contextlib import closing
from importlib import import_module
from typing import Final

import anyio
from msgspec.structs import replace

from eventlog.findings import Finding
from executors.git.commits import Commits
from executors.local import LocalExecutor, first_error
from executors.port import ExecutorError, Host, Repository, Turn, TurnResult, waiting_folder
from executors.remote.service_session import CommitStore, ServiceSession
from executors.sandbox.transcript import HEAD_BYTES, Transcript
from executors.sandbox.workspace import Workspace

_COMMITS_MISSING: Final = (
    "Your latest commits did not reach the machine that publishes. Check that you still have them, and report again."
)


class RemoteExecutor(LocalExecutor):
    async def run(self, turn: Turn, host: Host) -> TurnResult:
        assert self.settings.temporal
        ticket, secrets = turn.briefing.ticket, self._all_secrets(turn.repository)
        workspace, mirror = self._workspace(ticket), self._mirror(turn.repository) if turn.repository else None
        try:
            await load_sdk()
            workspace.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The worker has already shortened it, so leave room for all that it sends.
            transcript = Transcript(self._transcript_path(turn), secrets, head=2 * HEAD_BYTES)
        except (ExecutorError, OSError) as error:
            return TurnResult("not_started", str(error))
        from executors.remote.dispatch import Dispatch

        waiting_note = waiting_folder(self.home) / ticket
        session = ServiceSession(self.settings, turn, host, workspace, mirror, transcript, waiting_note)
        with closing(transcript), closing(session):
            try:
                result = await Dispatch(self.settings.temporal, self.home, session, secrets).run(self.environ)
            except* (ExecutorError, OSError) as failures:
                result = TurnResult("not_started", str(first_error(failures)))
                transcript.note(f"not started: {result.cause}")
        return replace(result, cause=result.cause and secrets.mask(result.cause))

    async def check(self) -> list[Finding]:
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

    async def _commits(self, workspace: Workspace, repository: Repository, turn: int) -> Commits:
        saved = await CommitStore(workspace, repository.branch).read()
        # The saved turn is an older one if later turns ran under a service with another home.
        if saved.turn < turn or saved.commits.tip is None:
            return Commits(None, objection=saved.commits.objection or _COMMITS_MISSING)
        return saved.commits


async def load_sdk() -> None:
    """Import Temporal's SDK in a thread, because that takes a second or two. Raises ExecutorError."""
    try:
        await anyio.to_thread.run_sync(import_module, "executors.remote.temporal")
    except ModuleNotFoundError:
        raise ExecutorError(
            "[executor.temporal] needs Temporal's SDK; in mandated's checkout, run `pipx install --force '.[temporal]'`"
        ) from None
