"""The long connection: it stays open, notices when it is dead, and acknowledges what was stored."""

import logging
import math
import random
from typing import Annotated, Any, Final, NoReturn, Protocol
from urllib.parse import parse_qs, urlsplit

import anyio
import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from eventlog import http
from eventlog.proxies import proxy_for
from eventlog.untrusted import MAX_RECORD_BYTES, BadInput, parse
from sources.feishu.api import Answer, Api, Refused
from sources.feishu.frames import Frame, Parts, ping
from sources.port import Later, SourceError

_log: Final = logging.getLogger(__name__)

_PASSING_CODES: Final = (1, 1000040343)
_OPEN_SECONDS: Final = 10
_PONG_SECONDS: Final = 15
_LONGEST_PING_SECONDS: Final = 120
_AFTER_REFUSAL_SECONDS: Final = 600

Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400)]


class Listener(Protocol):
    async def connected(self) -> None: ...

    async def disconnected(self, cause: str) -> None: ...

    async def alive(self) -> None:
        """Feishu answered a ping, and everything that it sent before has been stored."""

    async def event(self, payload: bytes) -> bool:
        """Whether the event is dealt with for good. If not, Feishu sends it again."""


class _Timing(msgspec.Struct, frozen=True, rename="pascal"):
    reconnect_interval: Seconds = 120
    reconnect_nonce: Seconds = 30
    ping_interval: Seconds = 120


class Endpoint(msgspec.Struct):
    url: str = msgspec.field(name="URL")
    timing: _Timing | None = msgspec.field(name="ClientConfig", default=None)


class _Barred(SourceError):
    """A refusal that lasts until a person acts."""


_TIMING: Final = msgspec.json.Decoder(_Timing)


class LongConnection:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._timing = _Timing()
        self.url: str | None = None
        """The connection's only credential."""

    async def run(self, listener: Listener) -> NoReturn:
        pause = 0.0
        while True:
            socket = None
            try:
                socket, heartbeat = await self._open()
                await listener.connected()
                await self._converse(socket, heartbeat, listener)
            except Later as later:
                await listener.disconnected("Feishu's rate limit holds up the long connection")
                pause = later.seconds
            except _Barred as barred:
                await listener.disconnected(str(barred))
                pause = _AFTER_REFUSAL_SECONDS
            except SourceError as error:
                await listener.disconnected(str(error))
                # Feishu asks clients to spread out after it drops them all at once.
                spread = random.uniform(0, self._timing.reconnect_nonce)
                pause = spread if socket else min(max(2 * pause, 1), self._timing.reconnect_interval)
            finally:
                if socket:
                    await _close(socket)
            await anyio.sleep(max(pause, 0.05))

    async def _open(self) -> tuple[ClientConnection, bytes]:
        try:
            endpoint = (await self._api.endpoint(Answer[Endpoint])).data
        except Refused as refusal:
            if refusal.code in _PASSING_CODES:
                raise
            raise _Barred(f"{refusal} Check `app_id`, the App Secret and `api_url`.") from None
        self.url, self._timing = endpoint.url, endpoint.timing or self._timing
        try:
            heartbeat = ping(int(parse_qs(urlsplit(endpoint.url).query)["service_id"][0]))
            return await _connect(endpoint.url), heartbeat
        except InvalidStatus as refusal:
            raise _handshake_error(refusal) from None
        except (WebSocketException, OSError, KeyError, ValueError) as error:
            raise SourceError(f"the long connection could not be opened ({http.describe(error)})") from None

    async def _converse(self, socket: ClientConnection, heartbeat: bytes, listener: Listener) -> NoReturn:
        parts, pinged, answer_by = Parts(), -math.inf, math.inf
        try:
            while True:
                interval = min(self._timing.ping_interval or math.inf, _LONGEST_PING_SECONDS)
                if (now := anyio.current_time()) >= answer_by:
                    raise SourceError("the long connection fell silent")
                if now >= pinged + interval:
                    await socket.send(heartbeat)
                    pinged, answer_by = now, now + min(interval, _PONG_SECONDS)
                data = None
                with anyio.CancelScope(deadline=min(pinged + interval, answer_by)):
                    data = await socket.recv(decode=False)
                if data is not None:
                    answer_by = math.inf
                    await self._take(data, parts, socket, listener)
        except ConnectionClosed:
            raise SourceError("the long connection was closed") from None

    async def _take(self, data: bytes, parts: Parts, socket: ClientConnection, listener: Listener) -> None:
        started = anyio.current_time()
        try:
            frame = Frame(data)
            if frame.type == b"pong":
                await listener.alive()
                self._timing = parse(frame.payload, _TIMING) if frame.payload else self._timing
            elif frame.type == b"event" and (payload := parts.join(frame, started)) is not None:
                code = 200 if await listener.event(payload) else 500
                await socket.send(frame.ack(code, round((anyio.current_time() - started) * 1000)))
        except BadInput as error:
            _log.warning("skipped a frame from Feishu: %s", error)


def _connect(url: str) -> connect:
    proxy = proxy_for(url)
    tls: dict[str, Any] = {"ssl": http.tls_context()} if url.startswith("wss:") else {}
    if proxy and proxy.startswith("https:"):
        tls["proxy_ssl"] = http.tls_context()
    return connect(url, proxy=proxy, open_timeout=_OPEN_SECONDS, ping_interval=None, max_size=MAX_RECORD_BYTES, **tls)


def _handshake_error(refusal: InvalidStatus) -> SourceError:
    headers = {name.lower(): value for name, value in refusal.response.headers.raw_items()}
    status = headers.get("handshake-status", str(refusal.response.status_code))
    message = f"Feishu refused the long connection: {headers.get('handshake-msg', '')[:300]} (status {status})."
    if headers.get("handshake-autherrcode") == "1000040350":
        return _Barred(f"{message} The app has too many connections; stop the other programs that use it.")
    return _Barred(message) if status == "403" else SourceError(message)


async def _close(socket: ClientConnection) -> None:
    # Feishu sends each event to one connection at random, so one that lingers would swallow some.
    with anyio.move_on_after(0.5, shield=True):
        await socket.close()
    socket.transport.abort()
