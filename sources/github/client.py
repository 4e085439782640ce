"""GitHub's API as the bot: checked identity, conditional requests, paging and GraphQL."""

import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any, Final, Generic, NamedTuple, TypeVar

import httpx
import msgspec

from sources.github.config import GitHubConfig
from sources.github.credentials import Credentials
from sources.github.payloads import Edit, Payload
from sources.github.refusals import Refused
from sources.github.transport import Transport, content
from sources.port import SourceError

T = TypeVar("T")

# A hundred of the longest comments would pass the size limit on JSON, and nobody could read past them.
PER_PAGE: Final = 50
_REMEMBERED_PAGES: Final = 10_000
_RESERVE: Final = 0.1
"""The part of the rate limit that is kept for live Tickets' Threads, turns and replies."""
_KEPT_HEADERS: Final = ("etag", "last-modified", "x-poll-interval")
_GRAPH_REFUSALS: Final = {"FORBIDDEN": 403, "INSUFFICIENT_SCOPES": 403, "UNPROCESSABLE": 422}


class Page(NamedTuple, Generic[T]):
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
    """Each call names the repository that it is about, which picks an App's installation."""

    def __init__(self, settings: GitHubConfig, credentials: Credentials) -> None:
        self.settings = settings
        self.credentials = credentials
        self.transport = Transport(settings.api_url, settings.write_seconds)
        self.forbidden: set[tuple[str, str]] = set()
        """Repositories, each with a kind of CI result that may not be read there. Asking again would cost quota."""
        self.edits: dict[int, list[Edit]] = {}
        """By a hash of the text's state, so that a long Thread's edits are asked for only once."""
        self._identified = False
        self._in_reserve_until: dict[str, float] = {}
        """By owner, since each installation of an App has its own limit."""
        self._pages: OrderedDict[httpx.URL, tuple[httpx.URL, Page[Any]]] = OrderedDict()

    async def identify(self) -> None:
        """Under any other name, the agent's replies would come back as messages with that person's authority."""
        if not self._identified:
            login = await self.credentials.login(self.transport)
            if not self.settings.is_bot(login):
                raise SourceError(
                    f"the credentials are those of {login!r}, but `bot` is {self.settings.bot!r}; "
                    "use the credentials of the bot's own account or App, and give its login as `bot`"
                )
            self._identified = True

    async def token(self, repository: str) -> str:
        await self.identify()
        return await self.credentials.token(self.transport, repository)

    async def get(self, repository: str, url: httpx.URL, shape: type[T], *, can_wait: bool = False) -> Page[T]:
        """Asks conditionally, so that what has not changed costs no quota."""
        owner = repository.partition("/")[0].lower()
        if can_wait and time.monotonic() < self._in_reserve_until.get(owner, 0):
            raise SourceError(
                "GitHub's rate limit is nearly used up; until it resets, only live Tickets' Threads are read"
            )
        # A feed's `since` only moves forward, so its pages replace their forerunners.
        slot = url.copy_set_param("since", "") if "since" in url.params else url
        known_url, known = self._pages.get(slot, (None, None))
        condition = _condition(known.headers) if known and known_url == url and not _may_grow(known) else {}
        response = await self._authorized(
            repository, lambda token: self.transport.repeatable("GET", url, token, headers=condition)
        )
        self._in_reserve_until[owner] = time.monotonic() + _seconds_in_reserve(response.headers, self.transport.now)
        headers = {name: response.headers[name] for name in _KEPT_HEADERS if name in response.headers}
        if known and response.status_code == 304:
            page = Page(known.content, known.next, {**known.headers, **headers})
        else:
            link = response.links.get("next")
            page = Page(content(response, shape), url.join(link["url"]) if link else None, headers)
        self._pages[slot] = (url, page)
        self._pages.move_to_end(slot)
        if len(self._pages) > _REMEMBERED_PAGES:
            self._pages.popitem(last=False)
        return page

    async def pages(
        self, repository: str, url: httpx.URL, shape: type[T], *, can_wait: bool = False
    ) -> AsyncIterator[Page[T]]:
        following: httpx.URL | None = url if "per_page" in url.params else url.copy_set_param("per_page", PER_PAGE)
        read = set()
        while following and following not in read:
            read.add(following)
            page = await self.get(repository, following, shape, can_wait=can_wait)
            yield page
            following = page.next

    async def write(self, repository: str, method: str, url: httpx.URL, json: object, shape: type[T]) -> T:
        response = await self._authorized(repository, lambda token: self.transport.write(method, url, token, json))
        if response.status_code != (201 if method == "POST" else 200):
            raise SourceError(f"GitHub answered {response.status_code} to {method} {url.path}")
        return content(response, shape)

    async def graphql(self, repository: str, query: str, variables: Mapping[str, object], shape: type[T]) -> T:
        """For what is harmless to repeat. Whatever GitHub cannot find is null."""
        root = self.transport.root
        url = root.copy_with(path=root.path.rstrip("/").removesuffix("/v3") + "/graphql")
        request = {"query": query, "variables": variables}
        response = await self._authorized(
            repository, lambda token: self.transport.repeatable("POST", url, token, request)
        )
        answer = content(response, _GraphAnswer)
        for error in answer.errors:
            if error.type.startswith("RATE_LIMIT"):
                raise self.transport.limited(response.headers)
            if error.type != "NOT_FOUND":
                message = f"GitHub's GraphQL API answered: {error.message[:500]}"
                status = _GRAPH_REFUSALS.get(error.type)
                raise Refused(status, message) if status else SourceError(message)
        try:
            return msgspec.convert(answer.data, shape)
        except msgspec.ValidationError as error:
            raise SourceError(f"the answer of GitHub's GraphQL API cannot be read: {error}") from None

    async def _authorized(self, repository: str, send: Callable[[str], Awaitable[httpx.Response]]) -> httpx.Response:
        token = await self.token(repository)
        try:
            return await send(token)
        except Refused as refusal:
            if refusal.status != 401 or not self.credentials.discard(repository):
                raise
        return await send(await self.token(repository))


def _condition(headers: Mapping[str, str]) -> dict[str, str]:
    # A time cannot tell two changes in one second apart, so it is the second choice.
    if "etag" in headers:
        return {"If-None-Match": headers["etag"]}
    return {"If-Modified-Since": headers["last-modified"]} if "last-modified" in headers else {}


def _may_grow(page: Page[Any]) -> bool:
    """A full last page stays unchanged when another begins after it, and only a whole answer has the link to that."""
    return page.next is None and isinstance(page.content, list) and len(page.content) >= PER_PAGE


def _seconds_in_reserve(headers: Mapping[str, str], now: datetime) -> float:
    """Until the rate limit resets, if no more than the reserve is left of it."""
    values = [headers.get(f"x-ratelimit-{name}", "") for name in ("limit", "remaining", "reset")]
    if not all(value.isdecimal() for value in values):
        return 0
    limit, remaining, reset = map(int, values)
    return reset - now.timestamp() if remaining <= limit * _RESERVE else 0
