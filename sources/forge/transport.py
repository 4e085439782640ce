"""HTTP requests to a forge: in a queue, within its rate limits, and with the token sent only to the API's host."""

import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar, Final, TypeVar

import anyio
import httpx
import msgspec

from eventlog.net import http
from eventlog.untrusted import BadInput, parse
from sources.forge.config import ForgeConfig
from sources.forge.refusals import ForgeRefusal
from sources.port import Later, SourceError

T = TypeVar("T")

_HEADERS: Final = {"User-Agent": "mandated"}
# GitHub gives up on a request after 10 s, so after this long a write has either happened or never will.
_TIMEOUT_SECONDS: Final = 20
_DOWNLOAD_SECONDS: Final = 60
_MAX_DOWNLOAD_BYTES: Final = 256 * 1024**2
_RETRY_PAUSES: Final = (0.05, 0.25, 1.0)
_MAX_REDIRECTS: Final = 5
_LIMIT_SECONDS: Final = 60
_MAX_LIMIT_SECONDS: Final = 3600


class _TooSlowOrLarge(SourceError):
    """Not retried, because a retry would block every other request for just as long."""


class AnswerTooLarge(_TooSlowOrLarge):
    pass


class _Detail(msgspec.Struct):
    message: str = ""
    field: str = ""
    code: str = ""


class _ErrorBody(msgspec.Struct):
    message: str = ""
    errors: list[_Detail | str] | None = None


class Transport:
    headers: ClassVar[Mapping[str, str]] = {}
    token_scheme: ClassVar[str] = "Bearer"
    writes_wait_for_reads: ClassVar[bool] = True
    """GitHub limits clients that send requests side by side."""

    def __init__(self, settings: ForgeConfig) -> None:
        self.name = settings.forge_name
        self.root = httpx.URL(settings.api_url)
        self.now = datetime.now(UTC)
        """The forge's clock, as of its last answer."""
        self.answered_at: float | None = None
        """When that was, by the monotonic clock."""
        self._write_seconds = settings.write_seconds
        self._token_env = settings.token_env
        self._http = http.client(seconds=_TIMEOUT_SECONDS, headers={**_HEADERS, **self.headers})
        self._requests = anyio.Lock()
        self._writes = anyio.Lock()
        self._next_write = 0.0
        self._limited_until = 0.0
        self._limits_in_a_row = 0

    def time_now(self) -> datetime:
        """The forge's clock, with the time since its last answer. Whole seconds, like the times of its messages."""
        return self.now + timedelta(seconds=int(time.monotonic() - self.answered_at) if self.answered_at else 0)

    def url(self, path: str, **params: str | int) -> httpx.URL:
        return httpx.URL(str(self.root).rstrip("/") + path, params=params or None)

    async def fetch(self, method: str, path: str, token: str, response_type: type[T]) -> T:
        return self.content(await self.repeatable(method, self.url(path), token), response_type)

    async def repeatable(self, method: str, url: httpx.URL, token: str, **options: Any) -> httpx.Response:
        """Send a request that is safe to repeat, and retry it if the failure may be temporary."""
        for pause in _RETRY_PAUSES:
            try:
                return await self._follow(method, url, token, **options)
            except (ForgeRefusal, _TooSlowOrLarge):
                raise
            except SourceError:
                await anyio.sleep(pause)
        return await self._follow(method, url, token, **options)

    async def write(self, method: str, url: httpx.URL, token: str, json: object) -> httpx.Response:
        """One attempt. After a SourceError other than ForgeRefusal, the write may have happened."""
        async with self._writes:
            await anyio.sleep(max(0, self._next_write - time.monotonic()))
            try:
                return await self._follow(method, url, token, json=json)
            finally:
                self._next_write = time.monotonic() + self._write_seconds

    async def location(self, url: httpx.URL, token: str, **options: Any) -> httpx.URL:
        """The address of a file that the forge keeps on another host."""
        answer = await self._send("GET", url, token, **options)
        location = url.join(answer.headers.get("location", ""))
        if not answer.has_redirect_location or location.scheme not in ("https", self.root.scheme):
            raise SourceError(f"{self.name} named no safe place to download {url.path} from")
        return location

    @asynccontextmanager
    async def download(
        self, url: httpx.URL, token: str = "", session: Mapping[str, str] | None = None
    ) -> AsyncIterator[AsyncIterator[str]]:
        """Yield the lines of a file. Without a token or a session's headers, it may be on any host."""
        headers = {**_HEADERS, **(session or {}), **(self._authorization(url, token) if token or session else {})}
        with _translate_http_errors(url):
            storage = http.client(seconds=_DOWNLOAD_SECONDS, max_bytes=_MAX_DOWNLOAD_BYTES, headers=headers)
            async with storage, storage.stream("GET", url) as file:
                file.raise_for_status()
                yield file.aiter_lines()

    def content(self, response: httpx.Response, response_type: type[T]) -> T:
        try:
            return self._parse(response.content, response_type)
        except BadInput as error:
            raise SourceError(f"{self.name}'s answer for {response.url.path} cannot be read: {error}") from None

    def rate_limited(self, headers: Mapping[str, str]) -> Later:
        """Pause all requests for as long as these headers ask, because continuing risks a ban."""
        if headers.get("retry-after", "").isdecimal():
            seconds = float(headers["retry-after"])
        elif headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
            seconds = int(headers["x-ratelimit-reset"]) - self.now.timestamp()
        else:
            seconds = _LIMIT_SECONDS * 2**self._limits_in_a_row
        seconds = min(max(seconds, 1), _MAX_LIMIT_SECONDS)
        self._limits_in_a_row += 1
        self._limited_until = time.monotonic() + seconds
        return Later(seconds)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _follow(self, method: str, url: httpx.URL, token: str, **options: Any) -> httpx.Response:
        # httpx would follow a 301 by turning the POST into a GET, which succeeds and writes nothing.
        for _ in range(_MAX_REDIRECTS):
            response = await self._send(method, url, token, **options)
            if not response.has_redirect_location:
                return response
            url = url.join(response.headers["location"])
        raise ForgeRefusal(response.status_code, f"{self.name} redirects {url.path} too many times")

    def _parse(self, data: bytes, response_type: type[T]) -> T:
        return parse(data, response_type)

    def _authorization(self, url: httpx.URL, token: str) -> dict[str, str]:
        if (url.scheme, url.netloc) != (self.root.scheme, self.root.netloc):
            host = url.netloc.decode()
            raise ForgeRefusal(0, f"{self.name}'s answer points to {host}; the token goes only to `api_url`")
        return {"Authorization": f"{self.token_scheme} {token}"} if token else {}

    async def _send(self, method: str, url: httpx.URL, token: str, **options: Any) -> httpx.Response:
        options["headers"] = {**options.get("headers", {}), **self._authorization(url, token)}
        async with self._requests if method == "GET" or self.writes_wait_for_reads else nullcontext():
            if (wait := self._limited_until - time.monotonic()) > 0:
                raise Later(wait)
            with _translate_http_errors(url):
                response = await self._http.request(method, url, **options)
            self.now, self.answered_at = datetime.now(UTC), time.monotonic()
            with suppress(KeyError, ValueError):
                self.now = parsedate_to_datetime(response.headers["date"]).astimezone(UTC)
            if response.is_error:
                raise self._failure(response)
            self._limits_in_a_row = 0
            return response

    def _failure(self, response: httpx.Response) -> Exception:
        status, headers, error_text = response.status_code, response.headers, _error_text(response)
        exhausted = "retry-after" in headers or headers.get("x-ratelimit-remaining") == "0"
        if status == 429 or (status == 403 and (exhausted or "rate limit" in error_text.lower())):
            return self.rate_limited(headers)
        message = f"{self.name} answered {status} to {response.request.method} {response.url.path}: {error_text}"
        if status == 403 and (needed := headers.get("x-accepted-github-permissions")):
            message += f" (it needs {needed})"
        if status == 401 and self._token_env:
            message += f" (the token in ${self._token_env} is wrong, expired or deleted)"
        return SourceError(message) if response.is_server_error else ForgeRefusal(status, message)


def _error_text(response: httpx.Response) -> str:
    try:
        body = parse(response.content, _ErrorBody)
    except BadInput:
        return response.reason_phrase
    details = (
        each if isinstance(each, str) else each.message or f"{each.field} {each.code}" for each in body.errors or ()
    )
    return "; ".join([body.message, *details])[:500]


@contextmanager
def _translate_http_errors(url: httpx.URL) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        failure = _TooSlowOrLarge if isinstance(error, http.TooSlow) else SourceError
        failure = AnswerTooLarge if isinstance(error, http.TooLarge) else failure
        raise failure(f"no answer from {url.netloc.decode()}: {http.describe(error)}") from None
