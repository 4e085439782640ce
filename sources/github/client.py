"""Calls GitHub's API as the bot, with an identity check, conditional requests, paging and GraphQL."""

import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Final, Generic, NamedTuple, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from sources.github.config import GitHubConfig
from sources.github.credentials import App, Credentials, owner_of
from sources.github.payloads import BranchHead, Comment, Edit, Issue, IssueEvent, Payload, Repository, Review
from sources.github.refusals import GitHubRefusal
from sources.github.threads import ThreadKey
from sources.github.transport import Transport, content
from sources.port import SourceError

T = TypeVar("T")

# Not 100: that many of the longest comments would exceed the JSON size limit, and block all later pages.
PER_PAGE: Final = 50
_MAX_CACHED_PAGES: Final = 10_000
_RESERVE: Final = 0.1
"""The part of the rate limit that is kept for live Tickets' Threads, turns and replies."""
_KEPT_HEADERS: Final = ("etag", "last-modified", "x-poll-interval")
_GRAPH_REFUSALS: Final = {"FORBIDDEN": 403, "INSUFFICIENT_SCOPES": 403, "UNPROCESSABLE": 422}


class ResponsePage(NamedTuple, Generic[T]):
    content: T
    next: httpx.URL | None
    headers: Mapping[str, str]


class _GraphError(Payload, frozen=True):
    type: str = ""
    message: str = ""


class _GraphAnswer(Payload, frozen=True):
    data: dict[str, Any] | None = None
    errors: tuple[_GraphError, ...] = ()


class Client:
    """What all requests share: the checked credentials, the connection and the caches."""

    def __init__(self, settings: GitHubConfig, credentials: Credentials) -> None:
        self.settings = settings
        self.credentials = credentials
        self.transport = Transport(settings.api_url, settings.write_seconds)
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
                    "use the credentials of the bot's own account or App, and give its login as `bot`"
                )
            self._identified = True

    async def token(self, repository: str) -> str:
        """An App has a token for each installation."""
        await self.identify()
        return await self.credentials.token(self.transport, repository)

    def endpoints(self, repository: str, *, background: bool = False) -> "Endpoints":
        """`background` reads stop when the rate limit is nearly used up, and leave the rest to live Tickets."""
        return Endpoints(self, repository, background)


@dataclass(frozen=True)
class Endpoints:
    """The requests about one repository."""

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

    async def events(self, number: int) -> list[IssueEvent]:
        return await self.all(f"/issues/{number}/events", list[IssueEvent])

    async def comments(self, number: int, **params: str) -> list[Comment]:
        return await self.all(f"/issues/{number}/comments", list[Comment], **params)

    async def reviews(self, number: int) -> list[Review]:
        return await self.all(f"/pulls/{number}/reviews", list[Review])

    async def review_comments(self, number: int) -> list[Comment]:
        return await self.all(f"/pulls/{number}/comments", list[Comment])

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
                "GitHub's rate limit is nearly used up; until it resets, only live Tickets' Threads are read"
            )
        # A feed's `since` only moves forward, so a page replaces the cached one with an older `since`.
        cache_key = url.copy_set_param("since", "") if "since" in url.params else url
        cached_url, cached = client.cached_pages.get(cache_key, (None, None))
        condition = _condition(cached.headers) if cached and cached_url == url and not _may_grow(cached) else {}
        response = await self._authorized(partial(client.transport.repeatable, "GET", url, headers=condition))
        client.in_reserve_until[owner] = time.monotonic() + _seconds_in_reserve(response.headers, client.transport.now)
        headers = {name: response.headers[name] for name in _KEPT_HEADERS if name in response.headers}
        if cached and response.status_code == 304:
            page = ResponsePage(cached.content, cached.next, {**cached.headers, **headers})
        else:
            link = response.links.get("next")
            page = ResponsePage(content(response, response_type), url.join(link["url"]) if link else None, headers)
        client.cached_pages[cache_key] = (url, page)
        client.cached_pages.move_to_end(cache_key)
        if len(client.cached_pages) > _MAX_CACHED_PAGES:
            client.cached_pages.popitem(last=False)
        return page

    async def each_page(self, url: httpx.URL, response_type: type[T]) -> AsyncIterator[ResponsePage[T]]:
        next_url: httpx.URL | None = url if "per_page" in url.params else url.copy_set_param("per_page", PER_PAGE)
        read = set()
        while next_url and next_url not in read:
            read.add(next_url)
            page = await self.page(next_url, response_type)
            yield page
            next_url = page.next

    async def write(self, method: str, path: str, json: object, response_type: type[T]) -> T:
        url = self.url(path)
        response = await self._authorized(partial(self.client.transport.write, method, url, json=json))
        if response.status_code != (201 if method == "POST" else 200):
            raise SourceError(f"GitHub answered {response.status_code} to {method} {url.path}")
        return content(response, response_type)

    async def graphql(self, query: str, variables: Mapping[str, object], response_type: type[T]) -> T:
        """Only for requests that are safe to repeat. Whatever GitHub cannot find is null."""
        root = self.client.transport.root
        url = root.copy_with(path=root.path.rstrip("/").removesuffix("/v3") + "/graphql")
        request = {"query": query, "variables": variables}
        response = await self._authorized(partial(self.client.transport.repeatable, "POST", url, json=request))
        answer = content(response, _GraphAnswer)
        for error in answer.errors:
            if error.type.startswith("RATE_LIMIT"):
                raise self.client.transport.rate_limited(response.headers)
            if error.type != "NOT_FOUND":
                message = f"GitHub's GraphQL API answered: {error.message[:500]}"
                status = _GRAPH_REFUSALS.get(error.type)
                raise GitHubRefusal(status, message) if status else SourceError(message)
        try:
            return msgspec.convert(answer.data, response_type)
        except msgspec.ValidationError as error:
            raise SourceError(f"the answer of GitHub's GraphQL API cannot be read: {error}") from None

    async def _authorized(self, send: Callable[[str], Awaitable[httpx.Response]]) -> httpx.Response:
        token = await self.client.token(self.name)
        try:
            return await send(token)
        except GitHubRefusal as refusal:
            if refusal.status != 401 or not isinstance(self.client.credentials, App):
                raise
            self.client.credentials.discard(self.name)
        return await send(await self.client.token(self.name))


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
