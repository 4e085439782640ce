"""The Executor whose turns run on workers. It publishes from this machine, as the local one does."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Final

import anyio
from msgspec.structs import replace

from eventlog.findings import Finding
from executors.git.commits import Commits
from executors.local import LocalExecutor, first_error
from executors.port import ExecutorError, Host, Repository, Turn, TurnResult
from executors.remote.codec import shared_key
from executors.remote.commit_store import Custody
from executors.remote.service_session import Attendance
from executors.sandbox.transcript import HEAD_BYTES, Transcript
from executors.sandbox.workspace import Workspace
from executors.settings import ExecutorSettings, TemporalSettings

_NOT_HERE: Final = (
    "Your latest commits did not reach the machine that publishes. See that they are there, and report again."
)


class RemoteExecutor(LocalExecutor):
    def __init__(
        self,
        settings: ExecutorSettings,
        temporal: TemporalSettings,
        home: Path,
        environ: Mapping[str, str],
        secrets: Callable[[], Sequence[str]],
    ) -> None:
        super().__init__(settings, home, environ, secrets)
        self._temporal = temporal

    async def run(self, turn: Turn, host: Host) -> TurnResult:
        secrets, repository = self._all_secrets(turn.repository), turn.repository
        workspace, mirror = self._workspace(turn.briefing.ticket), self._mirror(repository) if repository else None
        try:
            key = shared_key(self._temporal, self._environ)
            await load_sdk()
            workspace.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The worker has cut it to size already.
            transcript = Transcript(self._transcript_path(turn), secrets, head=2 * HEAD_BYTES)
        except (ExecutorError, OSError) as error:
            return TurnResult("not_started", str(error))
        from executors.remote.dispatch import Dispatch

        with (
            closing(transcript),
            closing(Attendance(self._settings, turn, host, workspace, mirror, transcript, secrets)) as attendance,
        ):
            try:
                result = await Dispatch(self._temporal, self._home, self._environ, key, attendance).run()
            except* (ExecutorError, OSError) as failures:
                result = TurnResult("not_started", str(first_error(failures)))
                transcript.note(f"not started: {result.cause}")
        return replace(result, cause=result.cause and secrets.mask(result.cause))

    async def check(self) -> list[Finding]:
        try:
            shared_key(self._temporal, self._environ)
            await load_sdk()
            from executors.remote.dispatch import living_workers
            from executors.remote.temporal import Temporal

            workers = await living_workers(await Temporal.connect(self._temporal, self._home, self._environ))
        except (ExecutorError, OSError) as error:
            return [Finding("problem", "workers", self._all_secrets(None).mask(str(error)))]
        if not workers:
            return [Finding("warning", "workers", "none answers, so turns wait; start `mandated worker`")]
        return [Finding("ok", "workers", f"these answer through Temporal: {', '.join(workers)}")]

    async def _commits(self, workspace: Workspace, repository: Repository, turn: int) -> Commits:
        saved = await Custody(workspace, repository.branch).read()
        # Later turns ran while the service of another home was the active one.
        if saved.turn < turn or saved.commits.tip is None:
            return Commits(None, objection=saved.commits.objection or _NOT_HERE)
        return saved.commits


async def load_sdk() -> None:
    """It takes a second or two, which the service's other work need not wait for. Raises ExecutorError."""
    try:
        await anyio.to_thread.run_sync(import_module, "executors.remote.temporal")
    except ModuleNotFoundError:
        raise ExecutorError(
            "[executor.temporal] needs Temporal's SDK; run `pip install '.[temporal]'` in mandated's checkout"
        ) from None
