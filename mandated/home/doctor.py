"""The checks of `mandated doctor`. They write nothing, and a check that fails does not stop the others."""

import os
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Final

import anyio
from msgspec.structs import replace

from eventlog.findings import Finding
from eventlog.masking import masked
from eventlog.policy import canonical, policy_hash
from eventlog.vocabulary import DEFAULT_EXECUTOR
from executors.kinds import check_agent_settings, run_test_turn
from mandated.home import exposure
from mandated.home.approval_checks import check_approvals
from mandated.home.drafts import check_policy, read_draft
from mandated.home.failures import explain
from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.home.integrity import require_intact
from mandated.home.notify_url import check_notify_url
from mandated.home.teams import Reading, read_teams, teams_in

_CHECK_SECONDS: Final = 180


async def examine(home: Home, environ: Mapping[str, str]) -> AsyncIterator[Finding]:
    try:
        installation = Installation(home, environ)
        secrets = installation.secrets()
    except Exception as error:
        yield _problem("configuration", error)
        for finding in _check_folder(home) if home.path.exists() else ():
            yield finding
        return
    async with aclosing(installation):
        async for finding in _findings(installation):
            yield replace(finding, message=masked(finding.message, secrets))


async def _findings(installation: Installation) -> AsyncIterator[Finding]:
    home = installation.home
    yield Finding("ok", "configuration", str(home.config_file))
    seen = set()
    for subject, findings in (
        ("home", _check_folder(home)),
        ("disk", _check_disk(installation)),
        ("log", _check_log(home)),
        ("projections", _check_projections(home)),
        ("policy", _check_policy_in_force(home)),
        ("policy.toml", _check_policy_file(home)),
        ("configuration", _check_configuration(installation)),
    ):
        for finding in _catch_errors(subject, findings):
            # Several checks can give the same message: about a log that cannot be opened, or about the policy.
            if finding.message not in seen:
                seen.add(finding.message)
                yield finding
    if provider := installation.sign_in_provider:
        for finding in await _run_with_timeout("sign-in", provider.check):
            yield finding
    for finding in await _run_with_timeout("repository", partial(exposure.check, installation)):
        yield finding
    for subject, source in installation.sources.items():
        for finding in await _run_with_timeout(subject, source.check):
            yield finding
    for finding in await _run_with_timeout("teams", partial(_check_teams, installation)):
        yield finding
    for name in installation.executors:
        for finding in await _check_executor(installation, name):
            yield finding
    for finding in await _run_with_timeout("model", installation.router.check) if installation.router else ():
        yield finding


async def _check_teams(installation: Installation) -> list[Finding]:
    home, teams = installation.home, []
    # Other checks report a log or a file that cannot be read.
    with suppress(Exception), home.snapshot() as state:
        teams += teams_in(installation, state.policy_in_force)
    with suppress(Exception):
        teams += teams_in(installation, canonical(read_draft(home.policy_file, home.config)))
    return [
        _about_team(f"{source}: {team}", found)
        for (source, team), found in (await read_teams(installation, teams)).items()
    ]


def _about_team(subject: str, found: Reading) -> Finding:
    if isinstance(found, str):
        return Finding("problem", subject, found)
    return (
        Finding("ok", subject, f"members: {len(found)}") if found else Finding("warning", subject, "it has no members")
    )


async def _check_executor(installation: Installation, name: str) -> list[Finding]:
    settings = installation.config.all_executors[name]
    found = await _run_with_timeout("executor", installation.executors[name].check)
    if all(finding.level != "problem" for finding in found):
        turn = partial(run_test_turn, settings, installation.home.path, installation.environ, installation.secrets)
        found += await _run_with_timeout("agent", turn)
    return [_about_executor(name, finding) for finding in (*check_agent_settings(settings), *found)]


def _about_executor(name: str, finding: Finding) -> Finding:
    if name == DEFAULT_EXECUTOR:
        return finding
    message = finding.message.replace("[executor", f"[executors.{name}")
    return replace(finding, subject=f"{name}: {finding.subject}", message=message)


def _problem(subject: str, error: Exception) -> Finding:
    if (cause := explain(error)) is None:
        raise error
    return Finding("problem", subject, cause)


def _catch_errors(subject: str, findings: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from findings
    except Exception as error:
        yield _problem(subject, error)


async def _run_with_timeout(subject: str, check: Callable[[], Awaitable[list[Finding]]]) -> list[Finding]:
    with anyio.move_on_after(_CHECK_SECONDS):
        try:
            return await check()
        except Exception as error:
            return [_problem(subject, error)]
    return [Finding("problem", subject, f"no answer within {_CHECK_SECONDS} s")]


def _check_folder(home: Home) -> Iterator[Finding]:
    found = home.path.stat()
    if found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        yield Finding("problem", "home", f"other users can access {home.path}; run `chmod 700` on it")
    elif found.st_uid != os.getuid():
        yield Finding("warning", "home", f"{home.path} belongs to another user; run commands as the user of `serve`")
    else:
        yield Finding("ok", "home", f"only its owner can access {home.path}")


def _check_disk(installation: Installation) -> Iterator[Finding]:
    free, least = installation.home.free_bytes() // 1024**2, installation.config.health.min_free_megabytes
    if free < least:
        yield Finding("problem", "disk", f"{free:,} MB are free, and no turn starts below {least:,} MB")


def _check_log(home: Home) -> Iterator[Finding]:
    with home.log() as log:
        require_intact(log, "the log")
        head = log.head().position
    yield Finding("ok", "log", f"the schema is current, and the chain is intact to position {head:,}")
    file = home.database_file
    if file and not file.resolve().is_relative_to(home.path.resolve()) and file.stat().st_mode & stat.S_IRWXO:
        yield Finding("problem", "log", f"{file} is outside the home, and open to other users; run `chmod 600` on it")


def _check_projections(home: Home) -> Iterator[Finding]:
    with home.snapshot():
        yield Finding("ok", "projections", "up to date; `mandated rebuild --check` compares them with the log")


def _check_policy_in_force(home: Home) -> Iterator[Finding]:
    with home.snapshot() as state:
        hash, policy = state.global_state.policy, state.policy_in_force
        approvals = list(check_approvals(policy, home.config, "policy", state))
    if hash is None:
        yield Finding("warning", "policy", "none is in force, so nothing is admitted; run `mandated policy apply`")
    else:
        yield Finding("ok", "policy", f"{hash[:12]} is in force, in mode {policy.mode}")
        yield from check_policy(policy, home.config, "policy")
        yield from approvals


def _check_policy_file(home: Home) -> Iterator[Finding]:
    if not home.policy_file.exists():
        return
    draft = read_draft(home.policy_file, home.config)
    with home.snapshot() as state:
        in_force = state.global_state.policy
    if in_force not in (None, policy_hash(draft)):
        yield Finding("warning", "policy.toml", "it is not the policy in force; see `mandated policy diff`")
    yield from check_policy(draft, home.config, "policy.toml")
    yield from check_approvals(draft, home.config, "policy.toml")


def _check_configuration(installation: Installation) -> Iterator[Finding]:
    config = installation.config
    if not config.sources:
        yield Finding("warning", "sources", "there are none, so nothing comes in; add a [sources.NAME] table")
    if not config.all_executors:
        yield Finding("warning", "executor", "there is none, so Tickets stay queued; add an [executor] table")
    elif config.executor is None:
        yield Finding(
            "warning", "executor", "there is no [executor], so Tickets stay queued unless the policy names one"
        )
    yield from check_notify_url(installation)
