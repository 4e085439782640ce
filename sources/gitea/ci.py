"""Reads the commit statuses of a commit, and the logs of the Actions jobs behind them."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from itertools import count
from typing import Final

from eventlog.arrivals import Arrival
from sources.forge.ci_logs import MAX_LOGS, log_tail, with_details
from sources.forge.client import PER_PAGE, Endpoints
from sources.forge.payloads import CommitStatus, Payload
from sources.forge.refusals import ForgeRefusal, ignore_refusal
from sources.forge.translation import Translator
from sources.gitea.payloads import CheckStatus
from sources.gitea.transport import is_forgejo, site_url
from sources.gitea.webhooks import failure_of
from sources.gitea.website import Website
from sources.port import SourceError

_JOB: Final = re.compile(r"/actions/runs/([0-9]{1,18})/jobs/([0-9]{1,18})$")
_ATTEMPT: Final = re.compile(r"/attempt/[0-9]{1,18}$")
_TASK_PAGES: Final = 10


class _Run(Payload, frozen=True):
    """A run, or one of its jobs."""

    id: int
    url: str = ""
    head_branch: str = ""
    html_url: str = ""


class _Listing(Payload, frozen=True):
    statuses: tuple[CheckStatus, ...] = ()
    workflow_runs: tuple[_Run, ...] = ()
    jobs: tuple[_Run, ...] = ()


async def failures(
    api: Endpoints, translator: Translator, commit: str, number: int | None, *, of_fork: bool = False
) -> list[tuple[Arrival, CommitStatus]]:
    found = []
    for each in (await _statuses(api, commit)).values():
        status = each.on(translator.repository, commit)
        failure = failure_of(translator, status, commit, number)
        if failure and (of_fork or not await is_started_by_outsider(api, translator, status, number)):
            found.append((failure, status))
    return found


async def explained(
    api: Endpoints, website: Website, translator: Translator, commit: str, found: Sequence[tuple[Arrival, CommitStatus]]
) -> list[Arrival]:
    result: list[Arrival] = []
    for failure, status in found:
        job = _JOB.search(status.target_url or "") if len(result) < MAX_LOGS else None
        log = await log_tail(_log(api, website, translator, commit, job)) if job else None
        result.append(with_details(failure, status.key or "", [status.description, log]))
    return result


async def is_started_by_outsider(
    api: Endpoints, translator: Translator, status: CommitStatus, number: int | None
) -> bool:
    """Anyone can open a pull request that ends in one of our commits, and its runs then report on that commit too."""
    job = _JOB.search(status.target_url or "")
    if job is None or not translator.repository.is_public or status.context.endswith((" (push)", " (release)")):
        return False
    with ignore_refusal(403, 404):
        for page in range(1, _TASK_PAGES + 1) if number else ():
            tasks = (await _page(api, "/actions/tasks", page)).workflow_runs
            if task := next((task for task in tasks if task.url.endswith(f"/runs/{job[1]}")), None):
                return task.head_branch != f"#{number}"
            if not tasks:
                break
    return True


async def latest_named(api: Endpoints, commit: str, name: str) -> CommitStatus | None:
    status = (await _statuses(api, commit)).get(name)
    if status is None:
        return None
    return CommitStatus(
        id=0,
        state=status.status,
        context=name,
        description=status.description,
        target_url=status.target_url,
        creator=status.creator,
    )


async def _statuses(api: Endpoints, commit: str) -> dict[str, CheckStatus]:
    """The latest one for each name."""
    found: dict[str, CheckStatus] = {}
    for page in count(1):
        statuses = (await _page(api, f"/commits/{commit}/status", page)).statuses
        before, found = len(found), found | {status.context: status for status in statuses}
        if len(found) - before < PER_PAGE:
            break
    return found


async def _log(
    api: Endpoints, website: Website, translator: Translator, commit: str, job: re.Match[str]
) -> AsyncIterator[str]:
    """Gitea's API lists runs only to owners, and its website shows their logs to anyone who can read the repository."""
    transport, public = api.client.transport, translator.repository.is_public

    async def from_website(session: Mapping[str, str]) -> AsyncIterator[str]:
        url = site_url(transport, f"{await _job_page(api, job, session)}/logs")
        return await downloads.enter_async_context(transport.download(url, session=session))

    async with AsyncExitStack() as downloads:
        try:
            url = api.url(f"/actions/jobs/{await _job_id(api, commit, job)}/logs")
        except ForgeRefusal as refusal:
            lines = await website.with_session("The log of a job", from_website, public=public)
            if lines is None:
                advice = "" if website.signs_in else " without a sign-in; set `password_env`"
                raise SourceError(f"{refusal}, and the website does not show the log{advice}") from None
        else:
            lines = await downloads.enter_async_context(transport.download(url, await api.client.token(api.name)))
        async for line in lines:
            yield line


async def _job_page(api: Endpoints, job: re.Match[str], session: Mapping[str, str]) -> str:
    """Newer releases of Forgejo have a page for each attempt, and redirect to the latest."""
    path, transport = f"/{api.name}{job[0]}", api.client.transport
    if await is_forgejo(api.client):
        with suppress(SourceError):
            latest = await transport.location(site_url(transport, path), "", headers=session)
            if attempt := _ATTEMPT.search(latest.path):
                return path + attempt[0]
    return path


async def _job_id(api: Endpoints, commit: str, job: re.Match[str]) -> int:
    """A status links to its job by other numbers than those that the API takes."""
    for run in (await _page(api, "/actions/runs", 1, head_sha=commit)).workflow_runs:
        if run.html_url.endswith(f"/runs/{job[1]}"):
            path = f"/actions/runs/{run.id}/jobs"
            if await is_forgejo(api.client):
                # Its jobs have no address, and the link counts them from 0.
                if found := (await api.get(path, list[_Run]))[int(job[2]) :]:
                    return found[0].id
                break
            for each in (await _page(api, path, 1)).jobs:
                if each.html_url.endswith(job[0]):
                    return each.id
    raise ForgeRefusal(404, "its job was not found")


async def _page(api: Endpoints, path: str, page: int, **params: str) -> _Listing:
    return (await api.page(api.url(path, limit=PER_PAGE, page=page, **params), _Listing)).content
