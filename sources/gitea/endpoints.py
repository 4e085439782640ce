"""The requests in which Gitea differs from other forges."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Final, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from eventlog.arrivals import Arrival
from sources.forge.client import PER_PAGE, Endpoints, ResponsePage
from sources.forge.payloads import (
    Branch,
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
    Sha,
    User,
    UserText,
)
from sources.forge.refusals import ForgeRefusal
from sources.forge.threads import ThreadKey
from sources.forge.translation import Translator
from sources.forge.transport import AnswerTooLarge
from sources.gitea import ci, merges, timeline
from sources.gitea.edits import EditFinder, SeenBodies
from sources.gitea.originals import OriginalComments
from sources.gitea.payloads import InlineComment
from sources.gitea.transport import is_forgejo, site_url
from sources.gitea.website import Website
from sources.port import SourceError, Undeliverable
from sources.watch_port import STATUS_NAME

T = TypeVar("T")

_DRAFT: Final = re.compile(r"(?:WIP:|\[WIP\]) *", re.IGNORECASE)
_TITLE_CHARACTERS: Final = 255
_LIST_OF_TEXTS: Final = re.compile(r"/(?:issues|pulls|timeline|reviews|feeds|issues/(?:[0-9]+/)?comments)$")
_COMMENTS_OF_ISSUE: Final = re.compile(r"/issues/([0-9]+)/comments$")


class _Commit(Payload, frozen=True):
    id: Sha


class _Branch(Payload, frozen=True):
    commit: _Commit


class _Team(Payload, frozen=True):
    id: int
    name: str


@dataclass(frozen=True)
class GiteaEndpoints(Endpoints):
    seen: SeenBodies
    originals: OriginalComments
    website: Website

    # An inline comment moves the time of its pull request, so the first feed brings it.
    feeds = ("/issues", "/issues/comments")
    page_size_parameter = "limit"
    recently_changed_first: ClassVar[Mapping[str, str]] = {"sort": "recentupdate"}

    async def page(self, url: httpx.URL, response_type: type[T]) -> ResponsePage[T]:
        try:
            page = await super().page(url, response_type)
        except AnswerTooLarge:
            if not _LIST_OF_TEXTS.search(url.path):
                raise
            page = await self._in_small_steps(url, response_type)
        for each in page.content if isinstance(page.content, list) else [page.content]:
            if isinstance(each, Issue):
                self.seen.note(each, self.client.transport.now)
        return page

    async def _in_small_steps(self, url: httpx.URL, response_type: type[Any]) -> ResponsePage[Any]:
        """Gitea takes a text of any length, and a stranger's long ones must not hide the others in their list."""
        if of_issue := _COMMENTS_OF_ISSUE.search(url.path):
            # That list has no pages.
            found = (each for each in await timeline.entries(self, int(of_issue[1])) if each.type == "comment")
            return ResponsePage([msgspec.convert(each, Comment, from_attributes=True) for each in found], None, {})
        size, number = int(url.params.get("limit", PER_PAGE)), int(url.params.get("page", 1))
        items, skipped = [], False
        for position in range((number - 1) * size + 1, number * size + 1):
            try:
                one = url.copy_merge_params({"limit": 1, "page": position})
                items += (await super().page(one, response_type)).content
            except AnswerTooLarge:
                skipped = True
        return ResponsePage(items, url.copy_set_param("page", number + 1) if items or skipped else None, {})

    def _next_page(self, url: httpx.URL, response: httpx.Response, content: object) -> httpx.URL | None:
        """Most lists have a count and no link. The server decides how long a page is."""
        number, total = int(url.params.get("page", 1)), response.headers.get("x-total-count", "")
        more = isinstance(content, list) and total.isdecimal() and 0 < number * len(content) < int(total)
        return url.copy_set_param("page", number + 1) if more else None

    async def accessible(self) -> list[Repository]:
        pages = self.each_page(self.client.transport.url("/user/repos"), list[Repository])
        return [repository async for page in pages for repository in page.content]

    async def team_pages(self, organization: str, team: str) -> list[list[User]]:
        url, bot = self.client.transport.url, self.client.settings.login
        try:
            pages = self.each_page(url(f"/orgs/{organization}/teams"), list[_Team])
            ids = {each.name.lower(): each.id async for page in pages for each in page.content}
            if team not in ids:
                raise SourceError(f"{organization} has no team `{team}`; check its name")
            return [page.content async for page in self.each_page(url(f"/teams/{ids[team]}/members"), list[User])]
        except ForgeRefusal as refusal:
            if refusal.status == 403 and "scope" in str(refusal):
                cause = "the token may not read teams; create one that also has the scope read:organization"
            elif refusal.status == 403:
                outside = organization if "organization member" in str(refusal) else "the team"
                cause = (
                    f"{bot} is not in {outside}, and Gitea shows a team's members only to them and to owners; "
                    f"add {bot} to the team `{team}` of {organization}"
                )
            elif refusal.status == 404:
                cause = f"{bot} finds no organization {organization}; check its name, and add {bot} to the team"
            else:
                raise
            raise SourceError(cause) from None

    async def head(self, branch: str) -> str:
        return (await self.get(f"/branches/{quote(branch)}", _Branch)).commit.id

    async def events(self, number: int) -> list[IssueEvent]:
        return list(filter(None, map(timeline.event_of, await timeline.entries(self, number))))

    async def reviews(self, number: int) -> tuple[list[Review], list[Comment]]:
        found, inline = await timeline.reviews(self, number), list[Comment]()
        for review, has_comments in found:
            inline += await timeline.inline_comments(self, number, review) if has_comments else ()
        return [review for review, _ in found], inline

    async def verdicts(self, number: int) -> list[Review]:
        return [review for review, _ in await timeline.reviews(self, number)]

    async def commits(self, pull: Issue) -> list[Commit]:
        path = f"/pulls/{pull.number}/commits"
        newest_first = await self.all(path, list[Commit], verification="false", files="false")
        return newest_first[::-1]

    async def merged_head(self, pull: Issue, commits: Sequence[str]) -> str | None:
        return await merges.merged_head(self, pull, commits)

    async def can_write(self, user: User, review: Review) -> bool:
        return await merges.can_write(self, user, review)

    async def latest_status(self, commit: str) -> CommitStatus | None:
        return await ci.latest_named(self, commit, STATUS_NAME)

    async def pushed_by_bot(self, repository: Repository, merged: Sequence[Issue]) -> set[int]:
        return await merges.pushed_by_bot(self, merged)

    async def closed_by(self, issue: Issue) -> User | None:
        return next((each.actor for each in reversed(await self.events(issue.number)) if each.event == "closed"), None)

    async def edits(self, translator: Translator, issue: Issue, texts: Sequence[UserText]) -> dict[str, list[Edit]]:
        finder = EditFinder(self, self.website, self.seen, self.originals, translator.repository, issue)
        return await finder.edits_of(texts)

    def assumed_edits(self, texts: Sequence[UserText]) -> dict[str, list[Edit]]:
        now = self.client.transport.now
        return {
            text.node_id: [] if isinstance(text, Review) else [Edit(text.updated_at or now, None)] for text in texts
        }

    async def pushes(self, pull: Issue) -> Sequence[PushPayload]:
        return await timeline.pushes(self, pull)

    def head_at_closing(self, head: Branch, pushes: Sequence[PushPayload]) -> str | None:
        """`head` goes on following the fork's branch, and the list of pushes does not."""
        return pushes[0].after if pushes else None

    async def failures(self, translator: Translator, commit: str, number: int | None) -> list[Arrival]:
        return [failure for failure, _ in await ci.failures(self, translator, commit, number)]

    async def explained_failures(
        self, translator: Translator, commit: str, number: int | None, *, of_fork: bool = False
    ) -> list[Arrival]:
        found = await ci.failures(self, translator, commit, number, of_fork=of_fork)
        return await ci.explained(self, self.website, translator, commit, found)

    def comments_path(self, thread: ThreadKey) -> str:
        if thread.commit:
            raise Undeliverable("Gitea has no comments on commits")
        return f"/issues/{thread.number}/comments"

    async def reply_in_review(self, number: int, review_thread: str, body: str) -> None:
        """Gitea shows all comments on one line as a thread, and Forgejo only those of one review."""
        _, inline = await self.reviews(number)
        first = next((each for each in inline if str(each.id) == review_thread), None)
        if not isinstance(first, InlineComment):
            raise ForgeRefusal(404, "the inline comment was deleted")
        answer = {"path": first.path, "new_position": first.position, "old_position": first.original_position}
        answer["body"] = body
        if await is_forgejo(self.client):
            path = f"/pulls/{number}/reviews/{first.pull_request_review_id}/comments"
            await self.write("POST", path, answer, Identified)
            return
        # Gitea drafts a review and then submits it. A request that was cut off leaves a draft, which the next joins.
        for draft in await timeline.own_drafts(self, number):
            url = self.url(f"/pulls/{number}/reviews/{draft}")
            await self.authorized(partial(self.client.transport.write, "DELETE", url, json=None))
        await self.write("POST", f"/pulls/{number}/reviews", {"event": "COMMENT", "comments": [answer]}, Identified)

    async def resolve(self, number: int, review_thread: str) -> None:
        raise Undeliverable("Gitea's API cannot resolve a review thread")

    def clone_url(self, repository: Repository) -> str:
        return str(site_url(self.client.transport, f"/{repository.full_name}.git"))

    async def pulls_from(self, branch: str) -> list[Issue]:
        """The list cannot be filtered by branch."""
        closed = self.url(
            "/pulls", state="closed", sort="recentupdate", poster=self.client.settings.login, limit=PER_PAGE
        )
        pulls = [*await self.all("/pulls", list[Issue], state="open"), *(await self.page(closed, list[Issue])).content]
        repository = await self.repository()
        return [pull for pull in pulls if pull.head and pull.head.ref == branch and pull.head.is_in(repository)]

    async def open_pull(self, fields: Mapping[str, str], *, draft: bool) -> Issue:
        return await self.write("POST", "/pulls", {**fields, "title": _titled(fields["title"], "WIP: " * draft)}, Issue)

    def new_title(self, pull: Issue, title: str) -> str:
        draft = _DRAFT.match(pull.title)
        return _titled(title, draft[0] if draft else "")


def _titled(title: str, prefix: str) -> str:
    """A pull request is a draft for as long as its title has such a prefix."""
    return (title if _DRAFT.match(title) else prefix + title)[:_TITLE_CHARACTERS]
