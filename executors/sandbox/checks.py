"""The checks for `doctor`: they try everything that a turn needs, except the agent itself."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from eventlog.findings import Finding
from eventlog.masking import Secrets
from executors.sandbox.launcher import Sandbox
from executors.sandbox.limits import OverLimit
from executors.sandbox.processes import NotStarted, ProcessResult
from executors.sandbox.variables import configured_variables, model_key
from executors.sandbox.workspace import Workspace
from executors.settings import ExecutorSettings

_OLDEST_GIT: Final = (2, 34)


async def check_sandbox(
    settings: ExecutorSettings,
    environ: Mapping[str, str],
    secrets: Secrets,
    sandbox_for: Callable[[Workspace], Sandbox],
) -> list[Finding]:
    with TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        workspace.create()
        try:
            sandbox = sandbox_for(workspace)
            git = await _run_shell(sandbox, "git --version")
        except NotStarted as error:
            findings = [Finding("problem", "sandbox", secrets.mask(str(error)))]
        except OverLimit as reached:
            findings = [Finding("problem", "limits", f"a test program {reached}")]
        else:
            limits = Finding("ok", "limits", sandbox.limits.describe())
            findings = [_isolation(settings), limits, await _agent(settings, sandbox), _git(git)]
    return findings + _variables(settings, environ, secrets)


async def _run_shell(sandbox: Sandbox, script: str, *arguments: str) -> ProcessResult:
    async with sandbox.start(["/bin/sh", "-c", script, "sh", *arguments], {}) as shell:
        return await shell.finish(limit=10_000)


def _isolation(settings: ExecutorSettings) -> Finding:
    if settings.sandbox == "none":
        return Finding("warning", "sandbox", "none: the agent can read and change anything that this service can")
    if settings.network == "open":
        return Finding("warning", "sandbox", "bubblewrap works, but the agent can reach any host that this machine can")
    hosts = [*settings.hosts, *settings.private_hosts, *(["its model"] if settings.model else [])]
    return Finding("ok", "sandbox", f"bubblewrap works; the agent can reach {', '.join(hosts) or 'no host'}")


async def _agent(settings: ExecutorSettings, sandbox: Sandbox) -> Finding:
    try:
        program = sandbox.resolve(settings.command)[0]
    except NotStarted as error:
        return Finding("problem", "agent", str(error))
    if (await _run_shell(sandbox, 'test -f "$1" && test -x "$1"', program)).status:
        return Finding("problem", "agent", f"{program} is missing or not executable; correct command under [executor]")
    return Finding("ok", "agent", f"{program}, as {'an ACP' if settings.kind == 'acp' else 'a command'} Executor")


def _git(result: ProcessResult) -> Finding:
    version = re.search(rb"(\d+)\.(\d+)", result.output)
    if version and (int(version[1]), int(version[2])) >= _OLDEST_GIT:
        return Finding("ok", "git", f"version {version[0].decode()}")
    oldest = ".".join(map(str, _OLDEST_GIT))
    return Finding("warning", "git", f"work on a repository needs git {oldest} or newer where the agent runs")


def _variables(settings: ExecutorSettings, environ: Mapping[str, str], secrets: Secrets) -> list[Finding]:
    findings = [
        Finding("warning", "agent", f"{name}, named in pass_env, is not set")
        for name in settings.pass_env
        if name not in environ
    ]
    try:
        configured_variables(settings, environ, secrets)
        model_key(settings, environ)
    except NotStarted as error:
        findings.append(Finding("problem", "agent", str(error)))
    return findings
