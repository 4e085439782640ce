"""The HTTP client for every outside call. Importing httpx is slow, so import this only where calls are made."""

import math
import ssl
import zlib
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Final

import anyio
import httpx
import truststore
from socksio import SOCKSError

from eventlog.net.proxies import BadProxy, proxy_for
from eventlog.untrusted import MAX_RECORD_BYTES

_CONNECT_SECONDS: Final = 30
_CHUNK_BYTES: Final = 64 * 1024


class TooSlow(httpx.TimeoutException):
    pass


class TooLarge(httpx.TransportError):
    pass


def client(
    *, seconds: float, max_bytes: int = MAX_RECORD_BYTES, headers: Mapping[str, str] | None = None
) -> httpx.AsyncClient:
    """A client that uses the environment's proxy and the system's certificates, and follows no redirects.

    A request raises TooSlow once it has taken `seconds`, from connecting to the answer's last byte, and TooLarge once
    the answer, decompressed, passes `max_bytes`. Both are httpx errors, and so is a bad proxy setting.
    """
    return httpx.AsyncClient(
        transport=_LimitedTransport(seconds, max_bytes),
        headers={"Accept-Encoding": "gzip", **(headers or {})},
        timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
        trust_env=False,
    )


@cache
def tls_context() -> ssl.SSLContext:
    """Trusts what the system trusts, and what `SSL_CERT_FILE` and `SSL_CERT_DIR` name."""
    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def describe(error: Exception) -> str:
    """Why a request failed, safe to log. Other errors' messages can quote a header or a secret URL."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return f"{error}; to trust a private CA, add it to the system's certificates or set SSL_CERT_FILE"
    if isinstance(error, TooSlow | TooLarge | BadProxy):
        return str(error)
    if isinstance(error, httpx.ProxyError):
        return f"the proxy failed: {error}"
    if isinstance(error, httpx.ConnectError) and str(error):
        return f"could not connect: {error}"
    return type(error).__name__


class _LimitedTransport(httpx.AsyncBaseTransport):
    def __init__(self, seconds: float, max_bytes: int) -> None:
        self._seconds, self._max_bytes = seconds, max_bytes
        self._by_proxy: dict[str | None, httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        deadline = _Deadline(self._seconds)
        with deadline.enforced():
            response = await self._route(request.url).handle_async_request(request)
        assert isinstance(response.stream, httpx.AsyncByteStream)
        # httpx would decompress without a limit, so it is not told the encoding.
        gzipped = response.headers.pop("content-encoding", "").lower() == "gzip"
        response.stream = _LimitedBody(response.stream, deadline, self._max_bytes, gzipped)
        return response

    def _route(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        if (url.port or 0) > 65535:
            raise httpx.ConnectError(f"{url.port} is not a port")
        try:
            proxy = proxy_for(str(url))
        except BadProxy as error:
            raise httpx.ProxyError(str(error)) from None
        if proxy not in self._by_proxy:
            proxy_tls = tls_context() if proxy and proxy.startswith("https:") else None
            via = httpx.Proxy(proxy, ssl_context=proxy_tls) if proxy else None
            self._by_proxy[proxy] = httpx.AsyncHTTPTransport(verify=tls_context(), proxy=via)
        return self._by_proxy[proxy]

    async def aclose(self) -> None:
        for transport in self._by_proxy.values():
            await transport.aclose()


class _Deadline:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._at = anyio.current_time() + seconds

    @contextmanager
    def enforced(self) -> Iterator[None]:
        try:
            with anyio.CancelScope(deadline=self._at) as scope:
                yield
        except ssl.SSLError as error:
            # httpx lets these through when they come after the handshake.
            raise httpx.ConnectError(str(error)) from None
        except SOCKSError:
            # It lets the SOCKS library's own errors through too.
            raise httpx.ProxyError("the proxy does not speak SOCKS5") from None
        if scope.cancelled_caught:
            raise TooSlow(f"the request took more than {self._seconds:g} s")


class _LimitedBody(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, deadline: _Deadline, max_bytes: int, gzipped: bool) -> None:
        self._stream, self._deadline, self._max_bytes = stream, deadline, max_bytes
        self._gzip = zlib.decompressobj(16 + zlib.MAX_WBITS) if gzipped else None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks, received, decoded = aiter(self._stream), 0, 0
        while True:
            with self._deadline.enforced():
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            received += len(chunk)
            for piece in self._decoded(chunk):
                decoded += len(piece)
                if max(received, decoded) > self._max_bytes:
                    raise TooLarge(f"the answer is larger than {math.ceil(self._max_bytes / 1024**2)} MB")
                yield piece

    def _decoded(self, chunk: bytes) -> Iterator[bytes]:
        if self._gzip is None:
            yield chunk
            return
        try:
            yield (piece := self._gzip.decompress(chunk, _CHUNK_BYTES))
            while len(piece) == _CHUNK_BYTES and not self._gzip.eof:
                yield (piece := self._gzip.decompress(self._gzip.unconsumed_tail, _CHUNK_BYTES))
        except zlib.error as error:
            raise httpx.DecodingError(str(error)) from None

    async def aclose(self) -> None:
        await self._stream.aclose()
