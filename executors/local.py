"""The Executor that works on this machine."""

import shutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio

from eventlog.findings import Finding
from executors import command
from executors.masking import Secrets
from executors.port import ExecutorError, Host, Pushed, Repository, Turn, TurnResult, transcripts_of
from executors.processes import NotStarted, started
from executors.settings import ExecutorSettings
from executors.stage import Stage
from executors.transcript import Transcript, TurnFailed


class LocalExecutor:
    def __init__(
        self, settings: ExecutorSettings, home: Path, environ: Mapping[str, str], secrets: Callable[[], Sequence[str]]
    ) -> None:
        self._settings = settings
        self._home = home
        self._environ = environ
        self._service_secrets = secrets

    async def run(self, turn: Turn, host: Host) -> TurnResult:
        if (self._settings.kind, self._settings.sandbox) != ("command", "none") or turn.repository:
            return TurnResult("not_started", 'only kind = "command" with sandbox = "none" and no repository can run')
        ticket = turn.briefing.ticket
        work = self._home / "workspaces" / ticket / "work"
        work.mkdir(parents=True, exist_ok=True)
        words = [str(self._home / word) if (self._home / word).is_file() else word for word in self._settings.command]
        env = {"PATH": self._environ.get("PATH", ""), "HOME": str(work.parent), "LANG": "C.UTF-8"}
        path = transcripts_of(self._home, ticket) / f"{turn.number:04}.log"
        result = TurnResult("timed_out")
        with closing(Transcript(path, Secrets(self._service_secrets()))) as transcript:
            try:
                with anyio.move_on_after(turn.seconds):
                    await command.drive(Stage(turn, host, transcript, partial(started, words, cwd=work, env=env)))
                    result = TurnResult("finished")
            except* NotStarted as errors:
                result = TurnResult("not_started", str(errors.exceptions[0]))
            except* TurnFailed as errors:
                result = TurnResult("failed", str(errors.exceptions[0]))
        return result

    async def publish(self, ticket: str, repository: Repository, wanted: Callable[[], Awaitable[bool]]) -> Pushed:
        raise ExecutorError("this Executor has no repository")

    async def workspaces(self) -> Sequence[str]:
        return sorted(folder.name for folder in self._home.glob("workspaces/*"))

    async def discard(self, ticket: str) -> None:
        await anyio.to_thread.run_sync(shutil.rmtree, self._home / "workspaces" / ticket)

    async def check(self) -> list[Finding]:
        return []

    def secrets(self) -> Sequence[str]:
        return []
