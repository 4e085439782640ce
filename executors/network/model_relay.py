"""Forwards an agent's requests to its model, and swaps the turn's temporary key for the real one."""

import secrets
from contextlib import suppress
from functools import partial
from typing import Final

import h11
import httpx

from eventlog.net import http
from executors.network.exchange import HOP_HEADERS, Forbidden, HttpExchange, Unreachable
from executors.network.usage import RecordTokens, TokenCounter
from executors.sandbox.processes import DISCONNECTED
from executors.sandbox.transcript import Transcript
from executors.settings import AgentModelSettings

_KEY_HEADERS: Final = {b"authorization": b"Bearer ", b"x-api-key": b"", b"api-key": b""}
_NOT_SENT: Final = HOP_HEADERS | {*_KEY_HEADERS, b"accept-encoding", b"transfer-encoding", b"expect"}
_NOT_RETURNED: Final = HOP_HEADERS | {b"content-length", b"content-encoding", b"transfer-encoding", b"set-cookie"}
# A model may think for long, and a streamed answer takes hundreds of bytes for each token.
_ANSWER_SECONDS: Final = 3_600
_MAX_ANSWER_BYTES: Final = 128 * 1024**2


class ModelRelay:
    def __init__(
        self, settings: AgentModelSettings, key: str, record_tokens: RecordTokens, transcript: Transcript
    ) -> None:
        self.turn_key = secrets.token_urlsafe(24)
        """The key that the agent gets. It works only on this relay, and only in this turn."""
        self._url = httpx.URL(settings.base_url)
        self.path = self._url.raw_path.decode().rstrip("/")
        self._paths = {f"{self.path}/{path.lstrip('/')}" for path in settings.paths}
        self._key = key.encode()
        self._record_tokens = record_tokens
        port = self._url.port or (443 if self._url.scheme == "https" else 80)
        self._record_host = partial(transcript.host, f"{self._url.host}:{port}")
        self.client = http.client(seconds=_ANSWER_SECONDS, max_bytes=_MAX_ANSWER_BYTES)

    async def __call__(self, request: h11.Request, exchange: HttpExchange) -> None:
        path = request.target.decode("ascii").partition("?")[0]
        if request.method != b"POST" or path not in self._paths or b"#" in request.target:
            raise Forbidden(
                f"{request.method.decode()[:10]} {path[:100]}, which is not in paths under [executor.model]"
            )
        headers = [(name, value) for name, value in request.headers if name not in _NOT_SENT]
        headers += self._credentials(request)
        counter = TokenCounter()
        try:
            url = self._url.copy_with(raw_path=request.target)
            body = counter.count_request(exchange.body())
            async with self.client.stream("POST", url, headers=headers, content=body) as response:
                self._record_host("reached")
                await self._send_response(response, exchange, counter)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            self._record_host("unreachable")
            raise Unreachable(f"no answer from the model at {self._url.host} ({http.describe(error)})") from None
        finally:
            await self._record_tokens(counter.total(), counter.output, counter.model)

    def _credentials(self, request: h11.Request) -> list[tuple[bytes, bytes]]:
        """The real key, in each header in which the agent sent the turn's key."""
        names = {
            name
            for name, value in request.headers
            if name in _KEY_HEADERS and secrets.compare_digest(value, _KEY_HEADERS[name] + self.turn_key.encode())
        }
        if not names:
            raise Forbidden("a request to the model without {model_key} as its key")
        return [(name, _KEY_HEADERS[name] + self._key) for name in names if self._key]

    async def _send_response(self, response: httpx.Response, exchange: HttpExchange, counter: TokenCounter) -> None:
        headers = [(name, self._hide_key(value)) for name, value in response.headers.raw]
        headers = [each for each in headers if each[0].lower() not in _NOT_RETURNED]
        counter.billed = response.is_success
        # An answer is read to its end even if the agent hangs up, since its usage comes last.
        with suppress(*DISCONNECTED):
            await exchange.begin(response.status_code, headers)
        if response.is_success:
            async for chunk in response.aiter_bytes():
                counter.feed(chunk)
                with suppress(*DISCONNECTED):
                    await exchange.send(h11.Data(chunk))
            await exchange.send(h11.EndOfMessage())
            return
        # Some endpoints quote the key in their errors.
        body = self._hide_key(await response.aread())
        await exchange.send(h11.Data(body), h11.EndOfMessage())
        # Raised so that the transcript shows it: an agent may retry silently until its deadline. The text of a 401 or
        # 403 is left out, because it can quote a part of the key, which masking would miss.
        detail = "" if response.status_code in (401, 403) else " ".join(body[:300].decode(errors="replace").split())
        raise Unreachable(f"the model answered {response.status_code} {detail}".strip())

    def _hide_key(self, data: bytes) -> bytes:
        return data.replace(self._key, b"[secret]") if self._key else data
