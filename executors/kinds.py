"""Builds the Executor that a configuration names. Every command imports this, so the rest is imported on first use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from eventlog.findings import Finding
from eventlog.starter import Starter
from executors.agents import opencode
from executors.port import Executor, SubmoduleAccess
from executors.settings import ExecutorSettings

__all__ = ["AgentOptions", "ExecutorSettings", "check_agent_settings", "open_executor", "open_worker", "run_test_turn"]


def open_executor(
    settings: ExecutorSettings,
    home: Path,
    environ: Mapping[str, str],
    secrets: Callable[[], Sequence[str]],
    min_free_bytes: int = 0,
    submodules: SubmoduleAccess | None = None,
    keys: Sequence[Path] = (),
) -> Executor:
    """Build the Executor without touching the disk. `secrets` returns every secret that the service holds."""
    if settings.temporal:
        from executors.remote.executor import RemoteExecutor

        return RemoteExecutor(settings, home.absolute(), environ, secrets, submodules=submodules)
    from executors.local import LocalExecutor

    return LocalExecutor(settings, home.absolute(), environ, secrets, min_free_bytes, submodules, keys)


async def open_worker(
    settings: ExecutorSettings, home: Path, environ: Mapping[str, str], min_free_bytes: int
) -> AbstractAsyncContextManager[object]:
    """Build a worker, which takes turns from the service until its context is left."""
    from executors.remote.executor import load_sdk

    await load_sdk()
    from executors.remote.worker import running_worker

    return running_worker(settings, home, environ, min_free_bytes)


async def run_test_turn(
    settings: ExecutorSettings, home: Path, environ: Mapping[str, str], secrets: Callable[[], Sequence[str]]
) -> list[Finding]:
    """Run the agent for one short turn on this machine, for `doctor`.

    Only an ACP agent gets one. A command is the team's own program, and would mistake the turn for real work.
    """
    if settings.kind != "acp" or settings.temporal or _has_example_model(settings):
        return []
    from executors.trial import TrialExecutor

    return await TrialExecutor(settings, home.absolute(), environ, secrets).check()


def check_agent_settings(settings: ExecutorSettings) -> Iterator[Finding]:
    """Mistakes that `doctor` can find without running the agent."""
    if _has_example_model(settings):
        yield Finding("problem", "agent", "`base_url` under [executor.model] is still the example; name your endpoint")
    yield from opencode.check_env(settings.env)


def _has_example_model(settings: ExecutorSettings) -> bool:
    return settings.model is not None and settings.model.base_url == opencode.EXAMPLE_MODEL_URL


@dataclass(frozen=True)
class AgentOptions:
    """The options of `mandated init` that set up an agent. Their docstrings are the help texts."""

    agent: Literal["opencode"] | None = None
    """The coding agent to set up."""
    model_url: str | None = None
    """The OpenAI-compatible endpoint of the agent's model."""
    model: str | None = None
    """That model's name."""
    context_tokens: int | None = None
    """The size of that model's context."""
    output_tokens: int | None = None
    """The length of its longest answer."""

    def usage_error(self) -> str | None:
        if (self.model_url or self.model or self.context_tokens or self.output_tokens) and self.agent is None:
            return "--model-url, --model, --context-tokens and --output-tokens go with --agent"
        return None

    def starter(self) -> Starter | None:
        if self.agent is None:
            return None
        return opencode.starter(self.model_url, self.model, self.context_tokens, self.output_tokens)
