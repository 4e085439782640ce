"""Calls a forge's API as the bot, with an identity check, conditional requests and paging."""

import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, ClassVar, Final, Generic, NamedTuple, TypeVar
from urllib.parse import quote

import httpx

from eventlog.arrivals import Arrival
from sources.forge.config import ForgeConfig
from sources.forge.credentials import Credentials, owner_of
from sources.forge.edits import Versions
from sources.forge.payloads import (
    Access,
    Branch,
    BranchHead,
    Comment,
    Commit,
    CommitStatus,
    Edit,
    Issue,
    IssueEvent,
    PushPayload,
    Repository,
    Review,
    User,
    UserText,
)
from sources.forge.refusals import ForgeRefusal
from sources.forge.threads import ThreadKey
from sources.forge.translation import Translator
from sources.forge.transport import Transport
from sources.port import SourceError
from sources.watch_port import STATES, Status

T = TypeVar("T")

# Not 100: that many of the longest comments would exceed the JSON size limit, and block all later pages.
PER_PAGE: Final = 50
_MAX_CACHED_PAGES: Final = 10_000
_RESERVE: Final = 0.1
"""The part of the rate limit that is kept for live Tickets' Threads, turns and replies."""
_KEPT_HEADERS: Final = ("etag", "last-modified", "x-poll-interval")


class ResponsePage(NamedTuple, Generic[T]):
    content: T
    next: httpx.URL | None
    headers: Mapping[str, str]


class Client:
    """What all requests share: the checked credentials, the connection and the caches."""

    def __init__(
        self,
        settings: ForgeConfig,
        credentials: Credentials,
        transport: Transport,
        endpoints: Callable[["Client", str, bool], "Endpoints"],
    ) -> None:
        self.settings = settings
        self.credentials = credentials
        self.transport = transport
        self._endpoints = endpoints
        self.forbidden: set[tuple[str, str]] = set()
        """Pairs of a repository and a kind of CI result that we may not read there. Asking again would cost quota."""
        self.edits: dict[int, list[Edit]] = {}
        """A cache of edit histories, by a hash of the text's state."""
        self.in_reserve_until: dict[str, float] = {}
        """By owner, since each installation of an App has its own limit."""
        self.cached_pages: OrderedDict[httpx.URL, tuple[httpx.URL, ResponsePage[Any]]] = OrderedDict()
        self._identified = False

    async def identify(self) -> None:
        """Check that the credentials are the bot's. Otherwise its replies would carry another person's authority."""
        if not self._identified:
            login = await self.credentials.login(self.transport)
            if not self.settings.is_bot(login):
                raise SourceError(
                    f"the credentials are those of {login!r}, but `bot` is {self.settings.bot!r}; "
                    "use the credentials of the bot's own account, and give its login as `bot`"
                )
            self._identified = True

    async def token(self, repository: str) -> str:
        """An App has a token for each installation."""
        await self.identify()
        return await self.credentials.token(self.transport, repository)

    def endpoints(self, repository: str, *, background: bool = False) -> "Endpoints":
        """`background` reads stop when the rate limit is nearly used up, and leave the rest to live Tickets."""
        return self._endpoints(self, repository, background)


@dataclass(frozen=True)
class Endpoints(ABC):
    """The requests about one repository. Each forge fills in those that differ between forges."""

    feeds: ClassVar[tuple[str, ...]]
    """The paths that list what changed: first the issues and pull requests, then each kind of comment."""
    page_size_parameter: ClassVar[str]
    recently_changed_first: ClassVar[Mapping[str, str]]
    """The parameters that sort the list of pull requests in that way."""

    client: Client
    name: str
    background: bool

    def url(self, path: str, **params: str | int) -> httpx.URL:
        return self.client.transport.url(f"/repos/{self.name}{path}", **params)

    async def get(self, path: str, response_type: type[T]) -> T:
        return (await self.page(self.url(path), response_type)).content

    async def pages(self, path: str, response_type: type[T], **params: str) -> list[T]:
        return [page.content async for page in self.each_page(self.url(path, **params), response_type)]

    async def all(self, path: str, response_type: type[list[T]], **params: str) -> list[T]:
        return [item for page in await self.pages(path, response_type, **params) for item in page]

    async def repository(self) -> Repository:
        return await self.get("", Repository)

    async def head(self, branch: str) -> str:
        return (await self.get(f"/branches/{quote(branch)}", BranchHead)).commit.sha

    async def issue(self, number: int) -> Issue:
        return await self.get(f"/issues/{number}", Issue)

    async def pull(self, number: int) -> Issue:
        return await self.get(f"/pulls/{number}", Issue)

    async def comments(self, number: int, **params: str) -> list[Comment]:
        return await self.all(f"/issues/{number}/comments", list[Comment], **params)

    async def permission(self, user: User) -> str:
        return (await self.get(f"/collaborators/{quote(user.login, safe='')}/permission", Access)).permission

    async def own_status(self, commit: str) -> Status | None:
        """None unless the bot posted the latest status named `mandated`."""
        found = await self.latest_status(commit)
        if not (found and found.creator and self.client.settings.is_bot(found.creator.login)):
            return None
        state = next((each for each in STATES if each == found.state), None)
        return state and Status(state, found.description or "", found.target_url or None)

    async def current_name(self, thread: ThreadKey) -> ThreadKey:
        """Follow a transfer or a repository's rename: asked for by its old name, an issue gives its new one."""
        if thread.number is None:
            return thread
        issue = await self.issue(thread.number)
        return ThreadKey(thread.source, issue.repository_name or thread.repository, issue.number)

    async def page(self, url: httpx.URL, response_type: type[T]) -> ResponsePage[T]:
        """A conditional request, so a page that has not changed costs no quota."""
        client, owner = self.client, owner_of(self.name)
        if self.background and time.monotonic() < client.in_reserve_until.get(owner, 0):
            raise SourceError(
                f"{client.transport.name}'s rate limit is nearly used up; "
                "until it resets, only live Tickets' Threads are read"
            )
        # A feed's `since` only moves forward, so a page replaces the cached one with an older `since`.
        cache_key = url.copy_set_param("since", "") if "since" in url.params else url
        cached_url, cached = client.cached_pages.get(cache_key, (None, None))
        condition = _condition(cached.headers) if cached and cached_url == url and not _may_grow(cached) else {}
        response = await self.authorized(partial(client.transport.repeatable, "GET", url, headers=condition))
        client.in_reserve_until[owner] = time.monotonic() + _seconds_in_reserve(response.headers, client.transport.now)
        headers = {name: response.headers[name] for name in _KEPT_HEADERS if name in response.headers}
        if cached and response.status_code == 304:
            page = ResponsePage(cached.content, cached.next, {**cached.headers, **headers})
        else:
            content = client.transport.content(response, response_type)
            page = ResponsePage(content, self._next_page(url, response, content), headers)
        if not _condition(page.headers):
            return page
        client.cached_pages[cache_key] = (url, page)
        client.cached_pages.move_to_end(cache_key)
        if len(client.cached_pages) > _MAX_CACHED_PAGES:
            client.cached_pages.popitem(last=False)
        return page

    async def each_page(self, url: httpx.URL, response_type: type[T]) -> AsyncIterator[ResponsePage[T]]:
        size = self.page_size_parameter
        next_url: httpx.URL | None = url if size in url.params else url.copy_set_param(size, PER_PAGE)
        read = set()
        while next_url and next_url not in read:
            read.add(next_url)
            page = await self.page(next_url, response_type)
            yield page
            next_url = page.next

    async def write(self, method: str, path: str, json: object, response_type: type[T]) -> T:
        url = self.url(path)
        response = await self.authorized(partial(self.client.transport.write, method, url, json=json))
        if not self._was_written(method, response):
            raise SourceError(f"{self.client.transport.name} answered {response.status_code} to {method} {url.path}")
        return self.client.transport.content(response, response_type)

    async def authorized(self, send: Callable[[str], Awaitable[httpx.Response]]) -> httpx.Response:
        token = await self.client.token(self.name)
        try:
            return await send(token)
        except ForgeRefusal as refusal:
            if refusal.status != 401 or not self.client.credentials.renew(self.name):
                raise
        return await send(await self.client.token(self.name))

    @abstractmethod
    def _next_page(self, url: httpx.URL, response: httpx.Response, content: object) -> httpx.URL | None: ...

    def _was_written(self, method: str, response: httpx.Response) -> bool:
        return response.is_success

    @abstractmethod
    async def accessible(self) -> list[Repository]:
        """The repositories that the credentials were given access to. `name` is `owner/*`."""

    @abstractmethod
    async def team_pages(self, organization: str, team: str) -> list[list[User]]:
        """The team's members, page by page. A refusal says how to let the bot read them."""

    async def notifying(self, since: datetime) -> tuple[list[Repository], int]:
        """The repositories that notified the bot, member or not, and the seconds to wait before asking again."""
        return [], 0

    @abstractmethod
    async def events(self, number: int) -> list[IssueEvent]:
        """Oldest first."""

    @abstractmethod
    async def reviews(self, number: int) -> tuple[list[Review], list[Comment]]:
        """A pull request's reviews, oldest first, and their inline comments."""

    @abstractmethod
    async def verdicts(self, number: int) -> list[Review]:
        """The reviews alone."""

    @abstractmethod
    async def commits(self, pull: Issue) -> list[Commit]:
        """Oldest first."""

    async def merged_head(self, pull: Issue, commits: Sequence[str]) -> str | None:
        return pull.head.sha if pull.head else None

    @abstractmethod
    async def can_write(self, user: User, review: Review) -> bool:
        """False unless the forge confirms that the review's author has write access."""

    @abstractmethod
    async def latest_status(self, commit: str) -> CommitStatus | None:
        """Of those named `mandated`, whoever posted it."""

    @abstractmethod
    async def pushed_by_bot(self, repository: Repository, merged: Sequence[Issue]) -> set[int]:
        """The numbers of those among these merged pull requests that the bot pushed to."""

    @abstractmethod
    async def closed_by(self, issue: Issue) -> User | None: ...

    @abstractmethod
    async def edits(self, translator: Translator, issue: Issue, texts: Sequence[UserText]) -> dict[str, list[Edit]]:
        """The edits of these texts on `issue`, by node id. A text is left out if the forge tells nothing about it."""

    def assumed_edits(self, texts: Sequence[UserText]) -> dict[str, list[Edit]]:
        """In place of `edits`, for texts that are not looked up."""
        return {}

    async def versions(self, written: UserText, events: Sequence[IssueEvent]) -> Versions | None:
        """None if the forge does not give the earlier versions."""
        return None

    @abstractmethod
    async def pushes(self, pull: Issue) -> Sequence[PushPayload]:
        """To a fork's pull request, newest first, by the forge's clock. Its author can fake the dates of commits."""

    def head_at_closing(self, head: Branch, pushes: Sequence[PushPayload]) -> str | None:
        """The last commit of a fork's closed pull request."""
        return head.sha

    @abstractmethod
    async def failures(self, translator: Translator, commit: str, number: int | None) -> list[Arrival]:
        """The failed checks of a commit on the pull request `number` or, if that is None, on the default branch."""

    @abstractmethod
    async def explained_failures(
        self, translator: Translator, commit: str, number: int | None, *, of_fork: bool = False
    ) -> list[Arrival]:
        """One Arrival for each failed check, with its output and the end of its log."""

    @abstractmethod
    def comments_path(self, thread: ThreadKey) -> str: ...

    @abstractmethod
    async def reply_in_review(self, number: int, review_thread: str, body: str) -> None:
        """Refused with 404 or 422 if the review thread is gone."""

    @abstractmethod
    async def resolve(self, number: int, review_thread: str) -> None: ...

    @abstractmethod
    def clone_url(self, repository: Repository) -> str:
        """Git sends the token there, so it must be on the forge's own host."""

    @abstractmethod
    async def pulls_from(self, branch: str) -> list[Issue]:
        """The open and the recently closed pull requests from this branch of the repository."""

    @abstractmethod
    async def open_pull(self, fields: Mapping[str, str], *, draft: bool) -> Issue:
        """`fields` are its title, body, head and base."""

    def new_title(self, pull: Issue, title: str) -> str:
        """What to write in order to give `pull` this title, and change nothing else about it."""
        return title


def timestamp(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _condition(headers: Mapping[str, str]) -> dict[str, str]:
    # Prefer the ETag: a time cannot tell apart two changes in the same second.
    if "etag" in headers:
        return {"If-None-Match": headers["etag"]}
    return {"If-Modified-Since": headers["last-modified"]} if "last-modified" in headers else {}


def _may_grow(page: ResponsePage[Any]) -> bool:
    """A full last page is unchanged when a new page starts after it, but a 304 would not bring the link to that."""
    return page.next is None and isinstance(page.content, list) and len(page.content) >= PER_PAGE


def _seconds_in_reserve(headers: Mapping[str, str], now: datetime) -> float:
    """The seconds until the rate limit resets, if only the reserve is left. Otherwise 0."""
    values = [headers.get(f"x-ratelimit-{name}", "") for name in ("limit", "remaining", "reset")]
    if not all(value.isdecimal() for value in values):
        return 0
    limit, remaining, reset = map(int, values)
    return reset - now.timestamp() if remaining <= limit * _RESERVE else 0
