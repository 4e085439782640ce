"""One request to an OpenAI-compatible chat completions endpoint."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Annotated, Any, Final
from urllib.parse import urlsplit

import httpx
import msgspec

from eventlog.masking import masked
from eventlog.net import http
from eventlog.net.proxies import is_loopback
from eventlog.untrusted import BadInput, parse
from mandated.assessment.settings import ModelSettings

MAX_RESPONSE_BYTES: Final = 2 * 1024**2
MAX_RETRY_AFTER_SECONDS: Final = 3_600

# Local servers are given dummy keys such as "none", and masking those would garble ordinary answers.
_SHORTEST_REAL_KEY: Final = 12
_MOST_BYTES_PER_TOKEN: Final = 5
_HEADER_SAFE: Final = re.compile(r"[!-~]+")


class EndpointError(Exception):
    """The request failed. The message quotes no outside text; `said` is the start of what the endpoint sent."""

    def __init__(self, problem: str, *, status: int = 0, said: str = "", retry_after: float | None = None) -> None:
        super().__init__(problem)
        self.status = status
        self.said = said
        self.retry_after = retry_after


class PromptCut(EndpointError):
    """The endpoint answered without reading the whole request. The message says what to change."""


class _ChatMessage(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _ChatMessage
    finish_reason: str | None = None


class _TokenUsage(msgspec.Struct):
    prompt_tokens: int | None = None
    total_tokens: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None


class _ChatResponse(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _TokenUsage | None = None


_DECODER: Final = msgspec.json.Decoder(_ChatResponse)


class Completion(msgspec.Struct, frozen=True, kw_only=True):
    content: str
    refused: bool
    cut_off: bool
    tokens: int


class ChatEndpoint:
    def __init__(self, settings: ModelSettings, environ: Mapping[str, str]) -> None:
        self._settings = settings
        self._key = environ.get(settings.api_key_env, "").strip() if settings.api_key_env else ""
        base = urlsplit(settings.base_url)
        self._url = base._replace(path=base.path.rstrip("/") + "/chat/completions").geturl()
        self._local = is_loopback(base.hostname or "")
        self._client: httpx.AsyncClient | None = None

    @property
    def unencrypted(self) -> bool:
        return self._url.startswith("http:") and not self._local

    def secrets(self) -> Sequence[str]:
        return [self._key] if len(self._key) >= _SHORTEST_REAL_KEY else []

    async def complete(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> Completion:
        """Raises EndpointError. The deadline is the caller's."""
        body = {
            "model": self._settings.name,
            "messages": messages,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "routes", "strict": True, "schema": schema},
            },
            **self._settings.options,
        }
        try:
            response = parse(await self._post(msgspec.json.encode(body)), _DECODER)
        except BadInput as error:
            raise EndpointError("the endpoint's response is not a chat completion", said=str(error)) from None
        if response.usage and _was_cut(messages, tokens := response.usage.prompt_tokens or 0):
            raise PromptCut(
                f"the endpoint read only {tokens:,} tokens of the request; give the model a larger context"
                " (for Ollama, set OLLAMA_CONTEXT_LENGTH=32768) or lower bytes_per_call under [model]"
            )
        choice = response.choices[0]
        return Completion(
            content=masked(choice.message.content or "", self.secrets()),
            refused=bool(choice.message.refusal) or choice.finish_reason == "content_filter",
            cut_off=choice.finish_reason == "length",
            tokens=(response.usage and response.usage.total_tokens) or 0,
        )

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _post(self, body: bytes) -> bytes:
        try:
            response = await self._connected().post(self._url, content=body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise EndpointError(f"the request to the endpoint failed ({http.describe(error)})") from None
        if response.is_success:
            return response.content
        status = response.status_code
        # An endpoint that refuses a key may quote a part of it, which masking would miss.
        said = "" if status in (401, 403) else masked(response.content.decode(errors="replace"), self.secrets())[:300]
        raise EndpointError(
            f"the endpoint answered {status} {httpx.codes.get_reason_phrase(status)}".strip(),
            status=status,
            said=said,
            retry_after=_seconds(response.headers.get("Retry-After", "")),
        )

    def _connected(self) -> httpx.AsyncClient:
        if self._client is None:
            headers = {"Content-Type": "application/json"}
            if variable := self._settings.api_key_env:
                if not self._key:
                    raise EndpointError(f"the environment variable {variable} is not set")
                if not _HEADER_SAFE.fullmatch(self._key):
                    raise EndpointError(f"the key in {variable} has a space or a character outside ASCII")
                headers["Authorization"] = f"Bearer {self._key}"
            self._client = http.client(seconds=math.inf, max_bytes=MAX_RESPONSE_BYTES, headers=headers)
        return self._client


def _was_cut(messages: list[dict[str, str]], tokens: int) -> bool:
    """Ollama drops what does not fit into the context, and only its count of tokens shows it.

    Some endpoints leave cached tokens out of that count, so a low one must also look like the size of a context.
    """
    size = sum(len(message["content"].encode()) for message in messages)
    context = round(tokens / 1024) * 1024
    return context >= 2048 and abs(tokens - context) <= 8 and size > tokens * _MOST_BYTES_PER_TOKEN


def _seconds(retry_after: str) -> float | None:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        wait = float(retry_after)
    else:
        try:
            when = parsedate_to_datetime(retry_after)
        except (ValueError, OverflowError):
            return None
        wait = (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return min(max(wait, 0), MAX_RETRY_AFTER_SECONDS)
