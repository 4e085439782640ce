"""Feishu's long connection (a WebSocket). Reconnects when it dies, and acknowledges each event once it is stored."""

import logging
import math
import random
from typing import Annotated, Any, Final, NoReturn
from urllib.parse import parse_qs, urlsplit

import anyio
import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from eventlog.net import http
from eventlog.net.proxies import proxy_for
from eventlog.untrusted import MAX_RECORD_BYTES, BadInput, parse
from sources.feishu.api import Api, ApiResponse, FeishuRefusal
from sources.feishu.frames import Frame, PayloadJoiner, ping
from sources.feishu.receiver import Receiver
from sources.port import Later, SourceError

_log: Final = logging.getLogger(__name__)

_TEMPORARY_CODES: Final = (1, 1000040343)
_OPEN_SECONDS: Final = 10
_PONG_SECONDS: Final = 15
_LONGEST_PING_SECONDS: Final = 120
_AFTER_REFUSAL_SECONDS: Final = 600

Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400)]


class _Timing(msgspec.Struct, frozen=True, rename="pascal"):
    reconnect_interval: Seconds = 120
    reconnect_nonce: Seconds = 30
    ping_interval: Seconds = 120


class Endpoint(msgspec.Struct):
    url: str = msgspec.field(name="URL")
    timing: _Timing | None = msgspec.field(name="ClientConfig", default=None)


class _PermanentRefusal(SourceError):
    """Feishu will refuse again until a person fixes the cause."""


class LongConnection:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._timing = _Timing()
        self.url: str | None = None
        """The connection's only credential."""

    async def run(self, receiver: Receiver) -> NoReturn:
        pause = 0.0
        while True:
            socket = None
            try:
                socket, heartbeat = await self._open()
                await receiver.connected()
                await self._receive(socket, heartbeat, receiver)
            except Later as later:
                await receiver.disconnected("Feishu's rate limit is delaying the long connection")
                pause = later.seconds
            except _PermanentRefusal as refusal:
                await receiver.disconnected(str(refusal))
                pause = _AFTER_REFUSAL_SECONDS
            except SourceError as error:
                await receiver.disconnected(str(error))
                # Feishu asks clients to wait a random time, so that they do not all reconnect at once.
                spread = random.uniform(0, self._timing.reconnect_nonce)
                pause = spread if socket else min(max(2 * pause, 1), self._timing.reconnect_interval)
            finally:
                if socket:
                    await _close(socket)
            await anyio.sleep(max(pause, 0.05))

    async def _open(self) -> tuple[ClientConnection, bytes]:
        try:
            endpoint = (await self._api.endpoint(ApiResponse[Endpoint])).data
        except FeishuRefusal as refusal:
            if refusal.code in _TEMPORARY_CODES:
                raise
            raise _PermanentRefusal(f"{refusal} Check `app_id`, the App Secret and `api_url`.") from None
        self.url, self._timing = endpoint.url, endpoint.timing or self._timing
        try:
            heartbeat = ping(int(parse_qs(urlsplit(endpoint.url).query)["service_id"][0]))
            return await _connect(endpoint.url), heartbeat
        except InvalidStatus as refusal:
            raise _handshake_error(refusal) from None
        except (WebSocketException, OSError, KeyError, ValueError) as error:
            raise SourceError(f"the long connection could not be opened ({http.describe(error)})") from None

    async def _receive(self, socket: ClientConnection, heartbeat: bytes, receiver: Receiver) -> NoReturn:
        joiner, pinged, answer_by = PayloadJoiner(), -math.inf, math.inf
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
                    await self._handle_frame(data, joiner, socket, receiver)
        except ConnectionClosed:
            raise SourceError("the long connection was closed") from None

    async def _handle_frame(
        self, data: bytes, joiner: PayloadJoiner, socket: ClientConnection, receiver: Receiver
    ) -> None:
        started = anyio.current_time()
        try:
            frame = Frame(data)
            if frame.type == b"pong":
                await receiver.alive()
                self._timing = parse(frame.payload, _Timing) if frame.payload else self._timing
            elif frame.type == b"event" and (payload := joiner.join(frame, started)) is not None:
                code = 200 if await receiver.event(payload) else 500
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
        return _PermanentRefusal(f"{message} The app has too many connections; stop the other programs that use it.")
    return _PermanentRefusal(message) if status == "403" else SourceError(message)


async def _close(socket: ClientConnection) -> None:
    # Feishu sends each event to a random connection, so one that stays half open would swallow some.
    with anyio.move_on_after(0.5, shield=True):
        await socket.close()
    socket.transport.abort()
