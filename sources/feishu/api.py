"""Feishu's HTTP API: the tenant token, and what its error codes mean."""

import time
from collections import deque
from collections.abc import Mapping
from typing import Any, Final, Generic, TypeVar, cast

import anyio
import httpx
import msgspec

from eventlog.net import http
from eventlog.untrusted import BadInput, parse
from sources.feishu.clock import Clock, ticks
from sources.feishu.config import FeishuConfig
from sources.feishu.payloads import Id
from sources.port import Later, SourceError

T = TypeVar("T")

OUT_OF_CHAT: Final = frozenset({230002, 230013, 232009})
TARGET_GONE: Final = frozenset({230011, 230019, 230050})
NO_TOPICS: Final = frozenset({230071, 230072})
TEXT_REFUSED: Final = frozenset({230022, 230025, 230028})
QUOTA_SPENT: Final = 99991403

_RATE_LIMITED: Final = frozenset({99991400, 230020, 11232, 230049})
_BAD_TOKEN: Final = frozenset({99991661, 99991663, 99991671})
_ABOUT_THE_APP: Final = _BAD_TOKEN | {QUOTA_SPENT, 99991672, 230027, 230006}
_GRANT: Final = "Grant the permission in the developer console and publish a new version of the app."
_ADVICE: Final = {
    QUOTA_SPENT: "The monthly quota of API calls is spent. Raise the quota, or poll less often.",
    99991672: _GRANT,
    230027: _GRANT,
    230006: "Turn on the app's bot feature and publish a new version.",
    230002: "Add the bot to the chat.",
    230013: "Add the person to the app's availability.",
    230018: "The group's settings do not allow the bot to write.",
    230035: "The bot is muted in the chat.",
    232009: "The chat was dissolved. Take it out of `chats`.",
}
_RENEW_EARLY_SECONDS: Final = 600
_REQUEST_SECONDS: Final = 15


class FeishuRefusal(SourceError):
    """Feishu answered with an error code."""

    def __init__(self, code: int, message: str, *, about_target: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.about_target = about_target
        """True if the cause is the chat, topic or message in the request, and not the app or Feishu itself."""


class Bot(msgspec.Struct, frozen=True):
    open_id: Id
    app_name: str = ""


class ApiResponse(msgspec.Struct, Generic[T]):
    data: T


class _ResultCode(msgspec.Struct):
    code: int
    msg: str | None = None


class _TenantToken(msgspec.Struct):
    tenant_access_token: str
    expire: float


class _Written(msgspec.Struct):
    message_id: str | None = None


class _Posted(msgspec.Struct):
    data: _Written | None = None


class _BotInfo(msgspec.Struct):
    bot: Bot


class Api:
    """Every call raises SourceError or Later."""

    def __init__(self, settings: FeishuConfig, secret: str) -> None:
        self.app_id = settings.app_id
        self.secret = secret
        self.tokens: deque[str] = deque(maxlen=2)
        """The newest is last. The previous token stays valid for a while, so it is still a secret."""
        self._host = settings.api_url.rstrip("/")
        self._client: httpx.AsyncClient | None = None
        self._renew_at = 0.0
        self._renewing = anyio.Lock()
        self._clock = Clock()

    async def clock(self) -> Clock:
        """Feishu's clock. Every response sets it, so only the first use can cost an API call."""
        if not self._clock.is_set:
            await self._token()
        return self._clock

    async def get(self, path: str, response_type: type[T], query: Mapping[str, str] | None = None) -> T:
        return await self._authorized("GET", path, response_type, params=query)

    async def post(self, path: str, body: object, query: Mapping[str, str] | None = None) -> str | None:
        """Returns the id of the message that was written. The answer to a repeat may not name one."""
        message = (await self._authorized("POST", path, _Posted, params=query, json=body)).data
        return message.message_id if message else None

    async def download(self, path: str, query: Mapping[str, str]) -> bytes:
        return await self._authorized("GET", path, bytes, params=query)

    async def bot(self) -> Bot:
        return (await self.get("/bot/v3/info", _BotInfo)).bot

    async def endpoint(self, response_type: type[T]) -> T:
        """Ask where to open a long connection."""
        credentials = {"AppID": self.app_id, "AppSecret": self.secret}
        path = "/callback/ws/endpoint"
        return await self._request("POST", path, response_type, headers={"locale": "zh"}, json=credentials)

    async def aclose(self) -> None:
        if self._client is not None:
            client, self._client = self._client, None
            await client.aclose()

    async def _authorized(self, method: str, path: str, response_type: type[T], **options: Any) -> T:
        async def attempt() -> T:
            headers = {"authorization": f"Bearer {await self._token()}"}
            return await self._request(method, f"/open-apis{path}", response_type, headers=headers, **options)

        try:
            return await attempt()
        except FeishuRefusal as refusal:
            if refusal.code not in _BAD_TOKEN:
                raise
        self._renew_at = 0
        return await attempt()

    async def _token(self) -> str:
        async with self._renewing:
            # The wall clock, because a token also ages while the machine sleeps.
            if (now := time.time()) >= self._renew_at:
                credentials = {"app_id": self.app_id, "app_secret": self.secret}
                path = "/open-apis/auth/v3/tenant_access_token/internal"
                try:
                    token = await self._request("POST", path, _TenantToken, json=credentials)
                except FeishuRefusal as refusal:
                    advice = "Check `app_id`, the App Secret, and that `api_url` is the app's host (Feishu or Lark)."
                    raise FeishuRefusal(refusal.code, f"{refusal} {advice}") from None
                if token.tenant_access_token not in self.tokens:
                    self.tokens.append(token.tenant_access_token)
                self._renew_at = now + max(token.expire - _RENEW_EARLY_SECONDS, token.expire / 2)
            return self.tokens[-1]

    async def _request(self, method: str, path: str, response_type: type[T], **options: Any) -> T:
        self._client = self._client or http.client(seconds=_REQUEST_SECONDS)
        sent_at = ticks()
        try:
            response = await self._client.request(method, self._host + path, **options)
        except httpx.HTTPError as error:
            raise SourceError(f"Feishu did not answer {method} {path}: {http.describe(error)}") from None
        # A file comes as it is, and only an error as JSON.
        if response_type is bytes and response.is_success and not response.content.startswith(b"{"):
            return cast(T, response.content)
        try:
            status = parse(response.content, _ResultCode)
            # Only after parsing, because the date on a proxy's error page is not Feishu's.
            self._clock.set(response.headers.get("date", ""), sent_at)
            _raise_for_code(status, response, f"{method} {path}")
            return parse(response.content, response_type)
        except BadInput as error:
            answer = f"something unexpected ({error})" if response.is_success else f"HTTP {response.status_code}"
            raise SourceError(f"Feishu answered {method} {path} with {answer}") from None


def _raise_for_code(status: _ResultCode, response: httpx.Response, call: str) -> None:
    # An error, even a rate limit, can come with any HTTP status, so the code in the body decides.
    if status.code in _RATE_LIMITED or (response.status_code == 429 and status.code != QUOTA_SPENT):
        reset = response.headers.get("x-ogw-ratelimit-reset", "")
        raise Later(min(max(int(reset), 1), 3600) if reset.isdecimal() else 1)
    if status.code != 0:
        details = f"code {status.code}, log id {response.headers.get('x-tt-logid', 'none')}"
        message = f"Feishu refused {call}: {(status.msg or '')[:300]} ({details}). {_ADVICE.get(status.code, '')}"
        about_target = response.is_client_error and status.code not in _ABOUT_THE_APP
        raise FeishuRefusal(status.code, message.strip(), about_target=about_target)
