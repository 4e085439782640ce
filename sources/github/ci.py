"""Reads the CI results of a commit, and the end of each failed job's log."""

from collections.abc import AsyncIterator
from typing import Final, TypeGuard, TypeVar

from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.forge.ci_logs import MAX_LOGS, TAIL_CHARACTERS, log_tail, with_details
from sources.forge.client import Endpoints
from sources.forge.payloads import CommitStatus, Payload
from sources.forge.refusals import ignore_refusal
from sources.forge.translation import Translator
from sources.github.check_runs import FAILED_CONCLUSIONS, Check, Integration, Output, failed, is_started_by_outsider

T = TypeVar("T")

_ACTIONS: Final = Integration(slug="github-actions")
_TIMED_OUT: Final = "has exceeded the maximum execution time"

Results = list[Check | CommitStatus]


class _Listing(Payload, frozen=True):
    check_runs: tuple[Check, ...] = ()
    workflow_runs: tuple[Check, ...] = ()
    jobs: tuple[Check, ...] = ()
    statuses: tuple[CommitStatus, ...] = ()


class _Annotation(Payload, frozen=True):
    message: str | None = None


async def results(api: Endpoints, commit: str) -> Results:
    pages = await _if_allowed(api, "checks", f"/commits/{commit}/check-runs", _Listing)
    # A fine-grained token cannot be given the Checks permission, but can read Actions.
    checks = await _jobs(api, commit) if pages is None else [run for page in pages for run in page.check_runs]
    pages = await _if_allowed(api, "statuses", f"/commits/{commit}/status", _Listing)
    return [*checks, *(status for page in pages or () for status in page.statuses)]


async def failures(api: Endpoints, translator: Translator, commit: str, number: int | None) -> list[Arrival]:
    found = await confirmed(api, translator, await results(api, commit))
    return [translator.failure(check, commit, number) for check in map(failed, found) if check]


async def confirmed(api: Endpoints, translator: Translator, found: Results, *, of_fork: bool = False) -> Results:
    """Look up what the results do not say themselves: which jobs timed out, and which an outsider started."""
    # An Actions job that ran out of time ends as `cancelled`. Only an annotation tells it from any other such job.
    failed_suites = {each.suite for each in found if _is_job(each, *FAILED_CONCLUSIONS)}
    found = [
        replace(each, conclusion="timed_out")
        if _is_job(each, "cancelled") and each.suite not in failed_suites and await _timed_out(api, each)
        else each
        for each in found
    ]
    job = next((each for each in found if _is_job(each, *FAILED_CONCLUSIONS)), None)
    if job is None or of_fork or not translator.repository.is_public:
        return found
    # Drop results that an outsider started. A stranger's fork or comment can add results to any commit.
    suites = {run.suite for run in await _runs(api, job.head_sha) if is_started_by_outsider(translator, run)}
    return [each for each in found if not (isinstance(each, Check) and each.suite in suites)]


async def explained_failures(
    api: Endpoints, translator: Translator, commit: str, number: int | None, *, of_fork: bool = False
) -> list[Arrival]:
    explained: list[Arrival] = []
    for result in await confirmed(api, translator, await results(api, commit), of_fork=of_fork):
        if check := failed(result):
            if isinstance(result, CommitStatus):
                kind, details = "status", [result.description]
            else:
                output = result.output or Output()
                kind, details = "check", [output.title, (output.summary or "")[:TAIL_CHARACTERS]]
                if result.app == _ACTIONS and len(explained) < MAX_LOGS:
                    details.append(await log_tail(_log(api, result.id)))
            explained.append(with_details(translator.failure(check, commit, number), f"{kind}-{result.id}", details))
    return explained


def _is_job(result: Check | CommitStatus, *conclusions: str) -> TypeGuard[Check]:
    return isinstance(result, Check) and result.app == _ACTIONS and result.conclusion in conclusions


async def _timed_out(api: Endpoints, job: Check) -> bool:
    with ignore_refusal(404):
        pages = await _if_allowed(api, "annotations", f"/check-runs/{job.id}/annotations", list[_Annotation])
        return any(_TIMED_OUT in (note.message or "") for page in pages or () for note in page)
    return False


async def _if_allowed(api: Endpoints, kind: str, path: str, page_type: type[T], **params: str) -> list[T] | None:
    """All pages at `path`, or None if the bot may not read this kind of result."""
    if (api.name, kind) not in api.client.forbidden:
        with ignore_refusal(403):
            return await api.pages(path, page_type, **params)
        api.client.forbidden.add((api.name, kind))
    return None


async def _runs(api: Endpoints, commit: str) -> list[Check]:
    pages = await _if_allowed(api, "actions", "/actions/runs", _Listing, head_sha=commit)
    return [run for page in pages or () for run in page.workflow_runs]


async def _jobs(api: Endpoints, commit: str) -> list[Check]:
    return [
        replace(job, app=_ACTIONS, check_suite_id=run.check_suite_id)
        for run in await _runs(api, commit)
        if run.conclusion in (*FAILED_CONCLUSIONS, "cancelled")
        for page in await _if_allowed(api, "actions", f"/actions/runs/{run.id}/jobs", _Listing) or ()
        for job in page.jobs
    ]


async def _log(api: Endpoints, job: int) -> AsyncIterator[str]:
    transport = api.client.transport
    location = await transport.location(api.url(f"/actions/jobs/{job}/logs"), await api.client.token(api.name))
    async with transport.download(location) as lines:
        async for line in lines:
            yield line
