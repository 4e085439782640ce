"""The requests in which GitHub differs from other forges."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import ClassVar, Final
from urllib.parse import urlsplit

import httpx

from eventlog.arrivals import Arrival
from sources.forge.client import Endpoints, timestamp
from sources.forge.edits import Versions
from sources.forge.payloads import (
    Comment,
    Commit,
    CommitStatus,
    Edit,
    Identified,
    Issue,
    IssueEvent,
    Payload,
    PushPayload,
    Repository,
    Review,
    User,
    UserText,
)
from sources.forge.refusals import ForgeRefusal, ignore_refusal
from sources.forge.threads import ThreadKey
from sources.forge.translation import Translator
from sources.forge.transport import Transport
from sources.github import ci, edits, pulls, review_threads
from sources.github.credentials import App
from sources.port import SourceError

_LATEST_PUSHES: Final = 50
_APP_NEEDS: Final = "give the App read access to the organization's Members, and accept that in {}"
_ACCOUNT_NEEDS: Final = (
    "make the bot a member of {} (and of the team, if it is secret), "
    "with a token that has the `read:org` scope or read access to Members"
)


class _InstallationRepositories(Payload, frozen=True):
    repositories: tuple[Repository, ...]


class _Notification(Payload, frozen=True):
    repository: Repository


class GitHubTransport(Transport):
    headers: ClassVar[Mapping[str, str]] = {
        "Accept": "application/vnd.github+json",
        "X-GitHub-Api-Version": "2022-11-28",
    }


class GitHubEndpoints(Endpoints):
    feeds = ("/issues", "/issues/comments", "/pulls/comments")
    page_size_parameter = "per_page"
    recently_changed_first: ClassVar[Mapping[str, str]] = {"sort": "updated", "direction": "desc"}

    def _next_page(self, url: httpx.URL, response: httpx.Response, content: object) -> httpx.URL | None:
        link = response.links.get("next")
        return url.join(link["url"]) if link else None

    def _was_written(self, method: str, response: httpx.Response) -> bool:
        return response.status_code == (201 if method == "POST" else 200)

    async def accessible(self) -> list[Repository]:
        url = self.client.transport.url
        if isinstance(self.client.credentials, App):
            granted = self.each_page(url("/installation/repositories"), _InstallationRepositories)
            return [repository async for page in granted for repository in page.content.repositories]
        return [each async for page in self.each_page(url("/user/repos"), list[Repository]) for each in page.content]

    async def team_pages(self, organization: str, team: str) -> list[list[User]]:
        """GitHub includes the members of child teams."""
        client = self.client
        # Outside the `try`, so that an App that is not installed is reported as such.
        await client.token(self.name)
        try:
            url = client.transport.url(f"/orgs/{organization}/teams/{team}/members")
            return [page.content async for page in self.each_page(url, list[User])]
        except ForgeRefusal as refusal:
            if refusal.status not in (403, 404):
                raise
            advice = (_APP_NEEDS if isinstance(client.credentials, App) else _ACCOUNT_NEEDS).format(organization)
            if refusal.status == 404:
                advice = f"check the team's name against its address, and {advice}"
            raise SourceError(f"{refusal}; {advice}") from None

    async def notifying(self, since: datetime) -> tuple[list[Repository], int]:
        found, wait = [], 0
        # Only a classic token can read notifications.
        if not isinstance(self.client.credentials, App):
            # With only the day, the URL stays the same between rounds, so an unchanged response costs no quota.
            day = since.replace(hour=0, minute=0, second=0)
            url = self.client.transport.url("/notifications", all="true", participating="true", since=timestamp(day))
            with ignore_refusal(403, 404):
                async for page in self.each_page(url, list[_Notification]):
                    found += [item.repository for item in page.content]
                    wait = int(page.headers.get("x-poll-interval", wait))
        return found, wait

    async def events(self, number: int) -> list[IssueEvent]:
        return await self.all(f"/issues/{number}/events", list[IssueEvent])

    async def reviews(self, number: int) -> tuple[list[Review], list[Comment]]:
        reviews = await self.verdicts(number)
        return reviews, await self.all(f"/pulls/{number}/comments", list[Comment]) if reviews else []

    async def verdicts(self, number: int) -> list[Review]:
        return await self.all(f"/pulls/{number}/reviews", list[Review])

    async def commits(self, pull: Issue) -> list[Commit]:
        return await pulls.commits(self, pull)

    async def can_write(self, user: User, review: Review) -> bool:
        return await pulls.can_write(self, user)

    async def latest_status(self, commit: str) -> CommitStatus | None:
        return await pulls.latest_status(self, commit)

    async def pushed_by_bot(self, repository: Repository, merged: Sequence[Issue]) -> set[int]:
        return await pulls.pushed_by_bot(self, repository, merged)

    async def closed_by(self, issue: Issue) -> User | None:
        return (await self.issue(issue.number)).closed_by

    async def edits(self, translator: Translator, issue: Issue, texts: Sequence[UserText]) -> dict[str, list[Edit]]:
        return await edits.edits_of(self, texts)

    async def versions(self, written: UserText, events: Sequence[IssueEvent]) -> Versions | None:
        return await edits.versions_of(self, written, events)

    async def pushes(self, pull: Issue) -> Sequence[PushPayload]:
        if not ((head := pull.head) and head.repo and head.repo.full_name):
            return ()
        path, ref = f"/repos/{head.repo.full_name}/activity", f"refs/heads/{head.ref}"
        url = self.client.transport.url(path, ref=ref, per_page=_LATEST_PUSHES)
        try:
            # With this repository's token: an App is not installed on the fork.
            return (await self.client.endpoints(self.name).page(url, tuple[PushPayload, ...])).content
        except ForgeRefusal:
            # The bot may have no access to a private fork. Then only the time of its last push to any branch is known.
            return [PushPayload(head.sha, head.repo.pushed_at)] if head.repo.pushed_at else ()

    async def failures(self, translator: Translator, commit: str, number: int | None) -> list[Arrival]:
        return await ci.failures(self, translator, commit, number)

    async def explained_failures(
        self, translator: Translator, commit: str, number: int | None, *, of_fork: bool = False
    ) -> list[Arrival]:
        return await ci.explained_failures(self, translator, commit, number, of_fork=of_fork)

    def comments_path(self, thread: ThreadKey) -> str:
        return f"/commits/{thread.commit}/comments" if thread.commit else f"/issues/{thread.number}/comments"

    async def reply_in_review(self, number: int, review_thread: str, body: str) -> None:
        await self.write("POST", f"/pulls/{number}/comments/{review_thread}/replies", {"body": body}, Identified)

    async def resolve(self, number: int, review_thread: str) -> None:
        await review_threads.resolve(self, number, review_thread)

    def clone_url(self, repository: Repository) -> str:
        api, clone = urlsplit(self.client.settings.api_url), urlsplit(repository.clone_url or "")
        if clone.scheme != api.scheme or clone.netloc not in (api.netloc, api.netloc.removeprefix("api.")):
            raise SourceError(f"the clone URL of {repository.full_name} is not on the host of `api_url`")
        return clone.geturl()

    async def pulls_from(self, branch: str) -> list[Issue]:
        return await self.all("/pulls", list[Issue], head=f"{self.name.partition('/')[0]}:{branch}", state="all")

    async def open_pull(self, fields: Mapping[str, str], *, draft: bool) -> Issue:
        try:
            return await self.write("POST", "/pulls", {**fields, "draft": draft}, Issue)
        except ForgeRefusal as refusal:
            # Private repositories on some plans have no drafts.
            if refusal.status != 422 or "draft pull requests are not supported" not in str(refusal).lower():
                raise
        return await self.write("POST", "/pulls", {**fields, "draft": False}, Issue)
