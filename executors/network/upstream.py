"""Connects through the proxy that this machine has to use, such as a company proxy."""

from base64 import b64encode
from typing import Final
from urllib.parse import unquote, urlsplit

import anyio
import h11
from anyio.abc import ByteStream
from socksio import SOCKSError, socks5

from eventlog.net.http import tls_context

_LOGIN: Final = socks5.SOCKS5AuthMethod.USERNAME_PASSWORD


class UpstreamProxy:
    """Raises OSError, with a message that holds neither the proxy's address nor its password."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self.speaks_http = self._url.scheme != "socks5h"
        self._user, self._password = (unquote(part or "").encode() for part in (self._url.username, self._url.password))
        login = b"Basic " + b64encode(self._user + b":" + self._password)
        self.headers = [(b"proxy-authorization", login)] if self._user else []

    async def connect(self) -> ByteStream:
        host, port = self._url.hostname or "", self._url.port or 0
        try:
            if self._url.scheme == "https":
                return await anyio.connect_tcp(host, port, ssl_context=tls_context(), tls_standard_compatible=False)
            return await anyio.connect_tcp(host, port)
        except (OSError, anyio.BrokenResourceError, anyio.EndOfStream) as error:
            raise OSError(f"it cannot be reached ({type(error).__name__})") from None

    async def tunnel(self, host: str, port: int) -> tuple[ByteStream, bytes]:
        """The connection, and what the host has already sent on it."""
        stream = await self.connect()
        try:
            try:
                return stream, await (self._ask_http if self.speaks_http else self._ask_socks)(stream, host, port)
            except (h11.ProtocolError, SOCKSError, anyio.BrokenResourceError, anyio.EndOfStream):
                raise OSError("its answer cannot be read") from None
        except BaseException:
            await anyio.aclose_forcefully(stream)
            raise

    async def _ask_http(self, stream: ByteStream, host: str, port: int) -> bytes:
        http, target = h11.Connection(h11.CLIENT), f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        headers = [(b"host", target.encode()), *self.headers]
        await stream.send(http.send(h11.Request(method="CONNECT", target=target, headers=headers)))
        while not isinstance(answer := http.next_event(), h11.Response):
            if answer is h11.NEED_DATA:
                http.receive_data(await stream.receive())
        if answer.status_code >= 300:
            raise OSError(f"it answered {answer.status_code}")
        return http.trailing_data[0]

    async def _ask_socks(self, stream: ByteStream, host: str, port: int) -> bytes:
        socks = socks5.SOCKS5Connection()

        async def ask(request: object) -> None:
            socks.send(request)
            await stream.send(socks.data_to_send())
            socks.receive_data(await stream.receive())

        await ask(socks5.SOCKS5AuthMethodsRequest([_LOGIN if self._user else socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED]))
        if socks.state == socks5.SOCKS5State.CLIENT_WAITING_FOR_USERNAME_PASSWORD:
            await ask(socks5.SOCKS5UsernamePasswordRequest(self._user, self._password))
        if socks.state == socks5.SOCKS5State.CLIENT_AUTHENTICATED:
            await ask(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, (host, port)))
        if socks.state != socks5.SOCKS5State.TUNNEL_READY:
            raise OSError("it refused the login or the connection")
        return b""
