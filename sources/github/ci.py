"""The results of CI on a commit, and the ends of the logs of what failed."""

import re
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Final

from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.github.endpoints import Endpoints
from sources.github.payloads import Check, Integration, Payload, Status
from sources.github.refusals import unless_refused
from sources.github.translation import RED_CONCLUSIONS, Reader
from sources.port import SourceError

_ACTIONS: Final = Integration(slug="github-actions")
_MAX_LOGS: Final = 5
_TAIL_LINES: Final = 80
_TAIL_CHARACTERS: Final = 6_000
_LOG_NOISE: Final = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[\d;]*[A-Za-z]", re.MULTILINE)

Results = list[Check | Status]


class _Listing(Payload, frozen=True):
    check_runs: tuple[Check, ...] = ()
    workflow_runs: tuple[Check, ...] = ()
    jobs: tuple[Check, ...] = ()
    statuses: tuple[Status, ...] = ()


async def results(api: Endpoints, commit: str) -> Results:
    checks = await _if_allowed(api, "checks", _check_runs, commit)
    if checks is None:
        # A fine-grained token cannot be given the Checks permission, but can read Actions.
        checks = await _if_allowed(api, "actions", _jobs, commit)
    return [*(checks or ()), *(await _if_allowed(api, "statuses", _statuses, commit) or ())]


async def failures(api: Endpoints, reader: Reader, commit: str, number: int | None) -> list[Arrival]:
    return [arrival for result in await results(api, commit) if (arrival := reader.failure(result, commit, number))]


async def explained_failures(api: Endpoints, reader: Reader, commit: str, number: int | None) -> list[Arrival]:
    """One Arrival for each failing check, with what it has to say for itself."""
    explained: list[Arrival] = []
    for result in await results(api, commit):
        if failure := reader.failure(result, commit, number):
            details = [result.description] if isinstance(result, Status) else _output(result)
            if isinstance(result, Check) and result.app == _ACTIONS and len(explained) < _MAX_LOGS:
                details.append(await _log_tail(api, result.id))
            text = "\n\n".join(filter(None, [failure.text, *details]))
            kind = "status" if isinstance(result, Status) else "check"
            explained.append(replace(failure, key=f"{reader.source}:{kind}-{result.id}-log", text=text))
    return explained


async def _if_allowed(
    api: Endpoints, kind: str, read: Callable[[Endpoints, str], Awaitable[Results]], commit: str
) -> Results | None:
    if (api.name, kind) not in api.client.forbidden:
        with unless_refused(403):
            return await read(api, commit)
        api.client.forbidden.add((api.name, kind))
    return None


async def _check_runs(api: Endpoints, commit: str) -> Results:
    return [run for page in await api.pages(f"/commits/{commit}/check-runs", _Listing) for run in page.check_runs]


async def _statuses(api: Endpoints, commit: str) -> Results:
    return [status for page in await api.pages(f"/commits/{commit}/status", _Listing) for status in page.statuses]


async def _jobs(api: Endpoints, commit: str) -> Results:
    runs = [run for page in await api.pages("/actions/runs", _Listing, head_sha=commit) for run in page.workflow_runs]
    return [
        replace(job, app=_ACTIONS, check_suite_id=run.check_suite_id)
        for run in runs
        if run.conclusion in RED_CONCLUSIONS
        for page in await api.pages(f"/actions/runs/{run.id}/jobs", _Listing)
        for job in page.jobs
    ]


def _output(check: Check) -> list[str | None]:
    return [check.output.title, (check.output.summary or "")[:_TAIL_CHARACTERS]] if check.output else []


async def _log_tail(api: Endpoints, job: int) -> str:
    """What leads up to the log's last error. The very end is only the runner cleaning up."""
    lines: deque[str] = deque(maxlen=_TAIL_LINES)
    until_error: list[str] = []
    try:
        token = await api.client.token(api.name)
        async with api.client.transport.download(api.url(f"/actions/jobs/{job}/logs"), token) as log:
            async for line in log:
                lines.append(line[:_TAIL_CHARACTERS])
                if "##[error]" in line:
                    until_error = list(lines)
    except SourceError as error:
        return f"Its log could not be read: {error}"
    return "The end of its log:\n" + _LOG_NOISE.sub("", "\n".join(until_error or lines))[-_TAIL_CHARACTERS:]
