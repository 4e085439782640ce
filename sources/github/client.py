"""GitHub's API as the bot: checked identity, conditional requests, paging and GraphQL."""

from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Final, Generic, NamedTuple, TypeVar

import httpx
import msgspec

from sources.github.credentials import Credentials
from sources.github.payloads import Payload
from sources.github.refusals import Refused
from sources.github.settings import GitHubSettings
from sources.github.transport import Transport, content
from sources.port import SourceError

T = TypeVar("T")

# A hundred of the longest comments would pass the size limit on JSON, and nobody could read past them.
PER_PAGE: Final = 50
_REMEMBERED_PAGES: Final = 10_000
_KEPT_HEADERS: Final = ("etag", "last-modified", "x-poll-interval")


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

    def __init__(self, settings: GitHubSettings, credentials: Credentials) -> None:
        self.settings = settings
        self.credentials = credentials
        self.transport = Transport(settings.api_url, settings.write_seconds)
        self.forbidden: set[tuple[str, str]] = set()
        """Repositories, each with a kind of CI result that may not be read there. Asking again would cost quota."""
        self._identified = False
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

    async def get(self, repository: str, url: httpx.URL, shape: type[T]) -> Page[T]:
        """Asks conditionally, so that what has not changed costs no quota."""
        # A feed's `since` only moves forward, so its pages replace their forerunners.
        slot = url.copy_remove_param("since")
        known_url, known = self._pages.get(slot, (None, None))
        condition = _condition(known.headers) if known and known_url == url else {}
        response = await self._authorized(
            repository, lambda token: self.transport.repeatable("GET", url, token, headers=condition)
        )
        headers = {name: response.headers[name] for name in _KEPT_HEADERS if name in response.headers}
        if known and response.status_code == 304:
            page = Page(known.content, known.next or _beyond(url, known.content), {**known.headers, **headers})
        else:
            link = response.links.get("next")
            page = Page(content(response, shape), url.join(link["url"]) if link else None, headers)
        self._pages[slot] = (url, page)
        self._pages.move_to_end(slot)
        if len(self._pages) > _REMEMBERED_PAGES:
            self._pages.popitem(last=False)
        return page

    async def pages(self, repository: str, url: httpx.URL, shape: type[T]) -> AsyncIterator[Page[T]]:
        following: httpx.URL | None = url.copy_set_param("per_page", PER_PAGE)
        while following:
            page = await self.get(repository, following, shape)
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
                raise Refused(403, message) if error.type == "FORBIDDEN" else SourceError(message)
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


def _beyond(url: httpx.URL, items: object) -> httpx.URL | None:
    """A full last page stays unchanged when a new page begins after it."""
    if isinstance(items, list) and len(items) == PER_PAGE:
        return url.copy_set_param("page", int(url.params.get("page", 1)) + 1)
    return None
