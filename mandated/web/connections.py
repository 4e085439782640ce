"""Limits on what a client can make the server hold before it has shown a token or a signature."""

import asyncio
from typing import ClassVar, Final

from starlette.requests import Request
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_UNTRUSTED: Final = 400
"""Connections. It leaves most of the usual 1,024 file descriptors to the database, the agents and the home's socket."""
_MAX_HEAD_BYTES: Final = 64 * 1024
_MAX_HEADERS: Final = 200
_MAX_PIPELINED: Final = 16
_SMALL_BODY_BYTES: Final = 64 * 1024


def trust(request: Request) -> None:
    """Marks the sender as known, so that the connection stays open until the request is answered."""
    request.scope.setdefault("state", {})["trusted"] = True


def has_arrived(request: Request) -> bool:
    """Whether the body is small, and all of it is in memory already."""
    return "arrived" in request.scope.get("state", ())


class LimitedConnection(HttpToolsProtocol):
    """uvicorn limits neither headers nor pipelining, and its limit on connections would lock operators out too."""

    _by_age: ClassVar[dict["LimitedConnection", None]] = {}
    """Those that have waited longest since they were opened or last answered come first."""
    _bytes_without_progress = 0
    _refusal = ""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._by_age[self] = None
        if len(self._by_age) > MAX_UNTRUSTED:
            for oldest in [each for each in self._by_age if not each._is_trusted()][:-MAX_UNTRUSTED]:
                del self._by_age[oldest]
                oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._by_age.pop(self, None)
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        if self in self._by_age:
            self._by_age[self] = self._by_age.pop(self)
        super().on_response_complete()

    def data_received(self, data: bytes) -> None:
        self._bytes_without_progress += len(data)
        super().data_received(data)
        if self._bytes_without_progress > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(self._refusal or msg)

    def _unsupported_upgrade_warning(self) -> None:
        """The request gets an ordinary answer, and uvicorn's advice to install more packages does not apply."""

    # An exception in one of the parser's callbacks is answered with 400, and closes the connection.
    def on_message_begin(self) -> None:
        if len(self.pipeline) >= _MAX_PIPELINED:
            raise ValueError("too many pipelined requests")
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= _MAX_HEADERS:
            raise ValueError("too many headers")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._bytes_without_progress = 0
        # The parser would skip the body, so a webhook would be lost, and a dry run would be a real one.
        if self.parser.should_upgrade() and self._announces_body():
            self._refusal = "A request with a body cannot have the header Upgrade. Send it as plain HTTP/1.1."
            raise ValueError(self._refusal)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._bytes_without_progress = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.cycle and len(self.cycle.body) <= _SMALL_BODY_BYTES:
            self.scope["state"]["arrived"] = True
        super().on_message_complete()

    def _announces_body(self) -> bool:
        headers = dict(self.headers)
        return b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > 0

    def _is_trusted(self) -> bool:
        return bool(self.cycle and not self.cycle.response_complete and self.cycle.scope["state"].get("trusted"))
