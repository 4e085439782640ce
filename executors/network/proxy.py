"""The HTTP proxy through which a sandbox reaches the allowed hosts and the agent's model."""

import logging
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import TYPE_CHECKING, Final, NamedTuple

import anyio
import h11
from anyio.abc import ByteStream, SocketStream

from eventlog.agent_actions import HostResult
from eventlog.net.proxies import proxy_for
from executors.network.exchange import HOP_HEADERS, Forbidden, HttpExchange, Unreachable
from executors.sandbox.launcher import Sandbox
from executors.sandbox.processes import DISCONNECTED
from executors.sandbox.transcript import Transcript
from executors.settings import HostPattern

if TYPE_CHECKING:
    from executors.network.upstream import UpstreamProxy

MAX_CONNECTIONS: Final = 100

_logger = logging.getLogger(__name__)
_MAX_LOGGED_REFUSALS: Final = 20
_CONNECT_SECONDS: Final = 15
_AUTHORITY: Final = r"(?P<authority>(?:(?P<name>[\w.-]{1,253})|\[(?P<ipv6>[0-9a-fA-F:]+)\])(?::(?P<port>\d{1,5}))?)"
_TUNNEL: Final = re.compile(_AUTHORITY)
_PLAIN: Final = re.compile(rf"http://{_AUTHORITY}(?P<path>/.*)?")
_NAT64: Final = IPv6Network("64:ff9b::/96")

ModelRoute = Callable[[h11.Request, HttpExchange], Awaitable[None]]


class _AllowedDestination(NamedTuple):
    """A destination that is allowed, and how to get there."""

    host: str
    port: int
    addresses: list[IPv4Address | IPv6Address]
    upstream: "UpstreamProxy | None"
    record: Callable[[HostResult], None]


class Proxy:
    def __init__(self, sandbox: Sandbox, transcript: Transcript, model: ModelRoute | None) -> None:
        # Without a network of its own, the proxy is on a port that other users can connect to. So it allows no host.
        self._public = [HostPattern.parse(each) for each in sandbox.settings.hosts if sandbox.has_own_network]
        self._private = [HostPattern.parse(each) for each in sandbox.settings.private_hosts if sandbox.has_own_network]
        self._environ = sandbox.environ
        self._ticket = sandbox.workspace.root.name
        self._transcript = transcript
        self._model = model
        self._logged: set[str] = set()

    async def handle(self, stream: SocketStream) -> None:
        exchange = HttpExchange(stream)
        with suppress(h11.ProtocolError):
            try:
                await self._dispatch(await exchange.request(), exchange)
            except Forbidden as denial:
                self._log(str(denial))
                await exchange.send_error(403, f"refused {denial}")
            except Unreachable as failure:
                self._transcript.note(f"proxy: {failure}")
                await exchange.send_error(502, str(failure))

    async def _dispatch(self, request: h11.Request, exchange: HttpExchange) -> None:
        target = request.target.decode("ascii")
        if request.method == b"CONNECT" and (wanted := _TUNNEL.fullmatch(target)):
            remote, early = await _connect(await self._check(wanted, "https"))
            async with remote:
                await exchange.stream.send(b"HTTP/1.1 200 Connection established\r\n\r\n" + early)
                await _pipe(exchange.stream, remote, exchange.unread())
        elif wanted := _PLAIN.fullmatch(target):
            await _forward(request, exchange, wanted, await self._check(wanted, "http"))
        elif self._model and target.startswith("/"):
            await self._model(request, exchange)
        else:
            raise Forbidden("a request that is not a valid proxy request: it names no host")

    async def _check(self, wanted: re.Match[str], scheme: str) -> _AllowedDestination:
        host = (wanted["name"] or wanted["ipv6"]).lower().removesuffix(".")
        port = int(wanted["port"] or (443 if scheme == "https" else 80))
        record = partial(self._transcript.host, f"[{host}]:{port}" if wanted["ipv6"] else f"{host}:{port}")
        may_be_private = any(pattern.covers(host, port) for pattern in self._private)
        # Checked before the DNS lookup, because a lookup can itself leak data.
        if not may_be_private and not any(pattern.covers(host, port) for pattern in self._public):
            record("refused")
            raise Forbidden(f"{host}:{port}, which is not in hosts under [executor]")
        addresses = []
        # Behind a proxy, this machine often cannot look up outside names.
        with suppress(OSError, UnicodeError):
            found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            addresses = [ip_address(entry[4][0]) for entry in found]
        if not may_be_private and not all(map(is_public, addresses)):
            record("refused")
            raise Forbidden(f"{host}:{port}, which has a private address and is not in private_hosts under [executor]")
        try:
            via = proxy_for(f"{scheme}://{wanted['authority']}", self._environ)
        except ValueError as error:
            record("unreachable")
            raise Unreachable(str(error)) from None
        if not via:
            return _AllowedDestination(host, port, addresses, None, record)
        from executors.network.upstream import UpstreamProxy

        return _AllowedDestination(host, port, addresses, UpstreamProxy(via), record)

    def _log(self, refusal: str) -> None:
        self._transcript.note(f"proxy refused {refusal}")
        if refusal not in self._logged and len(self._logged) < _MAX_LOGGED_REFUSALS:
            self._logged.add(refusal)
            _logger.warning("%s: proxy refused %s", self._ticket, refusal)


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    return address.is_global and not address.is_multicast


async def _connect(route: _AllowedDestination, *, tunnel: bool = True) -> tuple[ByteStream, bytes]:
    """Return the connection and any bytes already received. Without `tunnel`, connect to the upstream proxy."""
    try:
        connection = await _open(route, tunnel=tunnel)
    except Unreachable:
        route.record("unreachable")
        raise
    route.record("reached")
    return connection


async def _open(route: _AllowedDestination, *, tunnel: bool) -> tuple[ByteStream, bytes]:
    if route.upstream:
        try:
            with anyio.fail_after(2 * _CONNECT_SECONDS):
                if tunnel:
                    return await route.upstream.tunnel(route.host, route.port)
                return await route.upstream.connect(), b""
        except OSError as error:
            why = str(error) or "it gave no answer"
            raise Unreachable(f"could not reach {route.host}:{route.port} through the service's proxy: {why}") from None
    # Connect to the addresses that were checked. A second lookup could return different ones.
    for address in route.addresses:
        with suppress(OSError), anyio.fail_after(_CONNECT_SECONDS):
            return await anyio.connect_tcp(address, route.port), b""
    raise Unreachable(f"could not connect to {route.host}:{route.port}")


async def _forward(
    request: h11.Request, exchange: HttpExchange, wanted: re.Match[str], route: _AllowedDestination
) -> None:
    # With both, two servers can disagree about where the request ends.
    if {b"content-length", b"transfer-encoding"} <= {name for name, _ in request.headers}:
        raise Forbidden("a request with both Content-Length and Transfer-Encoding")
    headers = [(name, value) for name, value in request.headers if name not in HOP_HEADERS]
    headers += [(b"host", wanted["authority"].encode()), (b"connection", b"close")]
    path, http = wanted["path"] or "/", h11.Connection(h11.CLIENT)
    if not (route.upstream and route.upstream.speaks_http):
        head = h11.Request(method=request.method, target=path, headers=headers)
        async with (await _connect(route))[0] as remote:
            await _pipe(exchange.stream, remote, http.send(head) + exchange.unread())
        return
    # Proxies commonly refuse a tunnel to port 80. Only this request is forwarded: a second could name any host.
    url = f"http://{wanted['authority']}{path}"
    head = h11.Request(method=request.method, target=url, headers=headers + route.upstream.headers)

    async def one_request() -> AsyncIterator[bytes]:
        async for chunk in exchange.body():
            yield http.send(h11.Data(chunk))
        yield http.send(h11.EndOfMessage())

    async with (await _connect(route, tunnel=False))[0] as remote:
        await _pipe(exchange.stream, remote, http.send(head), one_request())


async def _pipe(
    client: SocketStream, remote: ByteStream, first: bytes, rest: AsyncIterator[bytes] | None = None
) -> None:
    """Copy bytes both ways. If `rest` is given, it is sent instead of the client's remaining bytes."""

    async def upload() -> None:
        # TLS, as to an https:// proxy, cannot close only one direction.
        with suppress(*DISCONNECTED, OSError, h11.ProtocolError, NotImplementedError):
            await remote.send(first)
            async for chunk in rest or client:
                await remote.send(chunk)
            if not rest:
                await remote.send_eof()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(upload)
        with suppress(*DISCONNECTED, OSError):
            async for chunk in remote:
                await client.send(chunk)
        tasks.cancel_scope.cancel()
