"""The short real turn that `doctor` runs. Nothing else shows whether the agent works with its model's endpoint."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final, NoReturn

import anyio
from msgspec.structs import replace

from eventlog.events import Agent
from eventlog.findings import Finding
from eventlog.recording_file import recording_path, split_recording
from executors.local import LocalExecutor
from executors.port import Briefing, Refusal, Turn, TurnResult

_SECONDS: Final = 120
_MAX_FAILED_REQUESTS: Final = 4
_FAILED_REQUEST: Final = re.compile(r"proxy: (no answer from the model|the model answered)")
_TURN: Final = Turn(
    number=1,
    briefing=Briefing(
        ticket="doctor",
        assignment="doctor",
        mandate={},
        prompt="This is a test of the installation. Use no tools, and answer with the one word OK.",
        request={},
        note=None,
        history=[],
        history_omitted=0,
        inputs=[],
        refused=[],
        reports=[],
    ),
    repository=None,
    seconds=_SECONDS,
)
_ADVICE: Final = {
    "max_completion_tokens.*instead": 'For OpenCode, set "npm" to "@ai-sdk/openai" under [executor.env].',
    "max_(output_|completion_)?tokens|context": """For OpenCode, state the model's "limit" under [executor.env].""",
}
_FALLBACK: Final = "Check base_url and api_key_env under [executor.model], and the model's name under [executor.env]."


class _NullHost:
    """Nothing that the agent does in this turn has an effect."""

    tokens = 0

    async def call(self, *_: object, **__: object) -> NoReturn:
        raise Refusal("this is only a test")

    read = skill = call

    async def spent(self, tokens: int, output: int | None) -> None:
        self.tokens += tokens

    async def identify(self, agent: Agent) -> None:
        pass


class TrialExecutor(LocalExecutor):
    """Keeps its workspace and transcript outside the home."""

    async def check(self) -> list[Finding]:
        # `setup` expects a repository, and this turn has none.
        self.settings = replace(self.settings, setup=())
        host, result = _NullHost(), TurnResult("failed", "its model's endpoint keeps failing")
        with TemporaryDirectory() as folder:
            self._store = Path(folder)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._give_up_on_failures, tasks.cancel_scope)
                result = await self.run(_TURN, host)
                tasks.cancel_scope.cancel()
            notes = self._transcript_lines()
        failures = [note for note in notes if _FAILED_REQUEST.match(note)]
        if result.outcome == "finished" and (host.tokens or not self.settings.model):
            return [Finding("ok", "agent", "it finished a short test turn")]
        if result.outcome == "finished" and not failures:
            return [Finding("warning", "agent", "it finished a test turn without asking the model in [executor.model]")]
        # The last note repeats the cause, which may point to the transcript. This turn leaves none.
        cause = (result.cause or "its model never answered").partition("; see ")[0]
        last_error = (failures or notes[:-1] or [""])[-1].removeprefix("proxy: ")
        advice = next((advice for sign, advice in _ADVICE.items() if re.search(sign, last_error)), _FALLBACK)
        return [Finding("problem", "agent", f"a short test turn failed: {cause} ({last_error[:500]}). {advice}")]

    async def _give_up_on_failures(self, turn: anyio.CancelScope) -> None:
        """Agents retry a failing endpoint forever."""
        while sum(bool(_FAILED_REQUEST.match(note)) for note in self._transcript_lines()) < _MAX_FAILED_REQUESTS:
            await anyio.sleep(0.2)
        turn.cancel()

    def _transcript_lines(self) -> list[str]:
        path = recording_path(self._store, _TURN.briefing.ticket, _TURN.number)
        lines = split_recording(path.read_bytes()).lines.splitlines() if path.exists() else []
        return [line.removeprefix("[mandated] ") for line in lines if line.strip()]
