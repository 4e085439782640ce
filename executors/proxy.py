"""The sandbox's only way out: an HTTP proxy to the listed hosts, and the way to the agent's model."""

import logging
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Final

import anyio
import h11
from anyio.abc import SocketStream

from executors.destinations import HostPattern
from executors.exchange import HOP_HEADERS, Denied, Exchange, Unreachable
from executors.listening import HUNG_UP
from executors.settings import ExecutorSettings
from executors.transcript import Transcript

MAX_CONNECTIONS: Final = 100

_logger = logging.getLogger(__name__)
_MAX_LOGGED_REFUSALS: Final = 20
_CONNECT_SECONDS: Final = 15
_AUTHORITY: Final = r"(?P<authority>(?:(?P<name>[\w.-]{1,253})|\[(?P<ipv6>[0-9a-fA-F:]+)\])(?::(?P<port>\d{1,5}))?)"
_TUNNEL: Final = re.compile(_AUTHORITY)
_PLAIN: Final = re.compile(rf"http://{_AUTHORITY}(?P<path>/.*)?")
_NAT64: Final = IPv6Network("64:ff9b::/96")

ModelRoute = Callable[[h11.Request, Exchange], Awaitable[None]]


class Proxy:
    def __init__(
        self, settings: ExecutorSettings, ticket: str, transcript: Transcript, model: ModelRoute | None, *, hosts: bool
    ) -> None:
        """Without `hosts` it leads only to the model, as suits a port that other users of the machine can reach."""
        self._public = [HostPattern.parse(entry) for entry in settings.hosts if hosts]
        self._private = [HostPattern.parse(entry) for entry in settings.private_hosts if hosts]
        self._ticket = ticket
        self._transcript = transcript
        self._model = model
        self._logged: set[str] = set()

    async def handle(self, stream: SocketStream) -> None:
        exchange = Exchange(stream)
        with suppress(h11.ProtocolError):
            try:
                await self._route(await exchange.request(), exchange)
            except Denied as denial:
                self._log(str(denial))
                await exchange.explain(403, f"refused {denial}")
            except Unreachable as failure:
                self._transcript.note(f"proxy: {failure}")
                await exchange.explain(502, str(failure))

    async def _route(self, request: h11.Request, exchange: Exchange) -> None:
        target = request.target.decode("ascii")
        if request.method == b"CONNECT" and (wanted := _TUNNEL.fullmatch(target)):
            async with await self._connect(wanted, default_port=443) as remote:
                await exchange.stream.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
                await _join(exchange.stream, remote, exchange.unread())
        elif wanted := _PLAIN.fullmatch(target):
            headers = [(name, value) for name, value in request.headers if name not in HOP_HEADERS]
            headers += [(b"host", wanted["authority"].encode()), (b"connection", b"close")]
            head = h11.Request(method=request.method, target=wanted["path"] or "/", headers=headers)
            async with await self._connect(wanted, default_port=80) as remote:
                await _join(exchange.stream, remote, h11.Connection(h11.CLIENT).send(head) + exchange.unread())
        elif self._model and target.startswith("/"):
            await self._model(request, exchange)
        else:
            raise Denied("a request that names no host in the form that a proxy takes")

    async def _connect(self, wanted: re.Match[str], default_port: int) -> SocketStream:
        host = (wanted["name"] or wanted["ipv6"]).lower().removesuffix(".")
        port = int(wanted["port"] or default_port)
        may_be_private = any(pattern.covers(host, port) for pattern in self._private)
        # Before the name is looked up, since a look-up is itself a message to the outside.
        if not may_be_private and not any(pattern.covers(host, port) for pattern in self._public):
            raise Denied(f"{host}:{port}, which is not in hosts under [executor]")
        with suppress(OSError, UnicodeError):
            found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            addresses = [ip_address(entry[4][0]) for entry in found]
            if not may_be_private and not all(map(is_public, addresses)):
                raise Denied(f"{host}:{port}, which has a private address and is not in private_hosts under [executor]")
            # To the addresses that were checked: a second look-up could give others.
            for address in addresses:
                with suppress(OSError), anyio.fail_after(_CONNECT_SECONDS):
                    return await anyio.connect_tcp(address, port)
        raise Unreachable(f"could not connect to {host}:{port}")

    def _log(self, refusal: str) -> None:
        self._transcript.note(f"proxy refused {refusal}")
        if refusal not in self._logged and len(self._logged) < _MAX_LOGGED_REFUSALS:
            self._logged.add(refusal)
            _logger.warning("%s: proxy refused %s", self._ticket, refusal)


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    return address.is_global and not address.is_multicast


async def _join(client: SocketStream, remote: SocketStream, first: bytes) -> None:
    async def upload() -> None:
        with suppress(*HUNG_UP, OSError):
            await remote.send(first)
            async for chunk in client:
                await remote.send(chunk)
            await remote.send_eof()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(upload)
        with suppress(*HUNG_UP):
            async for chunk in remote:
                await client.send(chunk)
        tasks.cancel_scope.cancel()
