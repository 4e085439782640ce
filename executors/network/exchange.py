"""One HTTP request from the sandbox, and the answer to it."""

from collections.abc import AsyncIterator, Iterable
from typing import Final

import h11
from anyio import EndOfStream
from anyio.abc import SocketStream

HOP_HEADERS: Final = frozenset(
    (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te", b"upgrade")
)


class Forbidden(Exception):
    """The request is not passed on. The message is for the agent, the transcript and the service's log."""


class Unreachable(Exception):
    """The request is allowed, but its destination did not answer."""


class HttpExchange:
    def __init__(self, stream: SocketStream) -> None:
        self.stream = stream
        self._http = h11.Connection(h11.SERVER)

    async def request(self) -> h11.Request:
        event = await self._next()
        if not isinstance(event, h11.Request):
            raise EndOfStream
        return event

    async def body(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next(), h11.Data):
            yield bytes(event.data)

    def unread(self) -> bytes:
        """What came after the request's headers."""
        return self._http.trailing_data[0]

    async def begin(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        await self.send(h11.Response(status_code=status, headers=[*headers, (b"connection", b"close")]))

    async def send(self, *events: h11.Event) -> None:
        for event in events:
            if data := self._http.send(event):
                await self.stream.send(data)

    async def send_error(self, status: int, text: str) -> None:
        """Send an error message from the host, unless a response has already started."""
        if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            await self.begin(status, [(b"content-type", b"text/plain; charset=utf-8")])
            await self.send(h11.Data(f"mandated: {text}\n".encode()), h11.EndOfMessage())

    async def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self.stream.receive())
        return event
