"""GitHub's requests for a pull request's commits, its reviewers' access, its status, and who pushed to it."""

from collections.abc import Sequence
from typing import Final
from urllib.parse import quote

from sources.forge.client import Endpoints
from sources.forge.payloads import Commit, CommitStatus, Issue, Payload, Repository, Time, User
from sources.forge.refusals import ignore_refusal
from sources.github.credentials import App
from sources.watch_port import STATUS_NAME

_MOST_LISTED: Final = 250
"""A pull request's own list of commits ends there."""
_PUSHES: Final = ("push", "force_push", "branch_creation")


class _Comparison(Payload, frozen=True):
    commits: list[Commit]


class _RefUpdate(Payload, frozen=True):
    ref: str
    timestamp: Time
    activity_type: str


async def commits(api: Endpoints, pull: Issue) -> list[Commit]:
    found = await api.all(f"/pulls/{pull.number}/commits", list[Commit])
    if len(found) < _MOST_LISTED or not (pull.base and pull.head):
        return found
    base = pull.base.sha if pull.is_merged else quote(pull.base.ref)
    pages = await api.pages(f"/compare/{base}...{pull.head.sha}", _Comparison)
    return [commit for page in pages for commit in page.commits]


async def can_write(api: Endpoints, user: User) -> bool:
    with ignore_refusal(403, 404):
        return await api.permission(user) in ("write", "admin")
    return False


async def latest_status(api: Endpoints, commit: str) -> CommitStatus | None:
    """Only this list says who posted each one. It has the newest first, and names compare in any case."""
    async for page in api.each_page(api.url(f"/commits/{commit}/statuses"), list[CommitStatus]):
        if found := next((each for each in page.content if each.context.lower() == STATUS_NAME), None):
            return found
    return None


async def pushed_by_bot(api: Endpoints, repository: Repository, pulls: Sequence[Issue]) -> set[int]:
    """A push counts for the first pull request from that branch to be merged after it."""
    actor = api.client.settings.login + "[bot]" * isinstance(api.client.credentials, App)
    merges: dict[str, list[Issue]] = {}
    for pull in pulls:
        merges.setdefault(f"refs/heads/{pull.branch_in(repository)}", []).append(pull)
    found = set()
    for push in await api.all("/activity", list[_RefUpdate], actor=actor):
        times = [(pull.merged_at or push.timestamp, pull.number) for pull in merges.get(push.ref, ())]
        if push.activity_type in _PUSHES and (later := [each for each in times if each[0] >= push.timestamp]):
            found.add(min(later)[1])
    return found
