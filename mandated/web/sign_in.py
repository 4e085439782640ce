"""Signing in to the panel, with a token or through the provider, and signing out."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from secrets import token_urlsafe
from typing import TYPE_CHECKING, Final

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from eventlog.instants import after
from mandated.home.clock import wall_clock
from mandated.home.failures import logger
from mandated.home.oidc_settings import CALLBACK_PATH
from mandated.queries.printable import one_line
from mandated.web import access
from mandated.web.arguments import Arguments, arguments_of
from mandated.web.panel import rendering
from mandated.web.responses import json_response
from mandated.web.route import READERS, AppState
from mandated.web.sessions import AccountSession, Expiring, TokenSession, seal, unseal

if TYPE_CHECKING:
    from mandated.home.oidc import Provider

_TOKEN_BYTES: Final = 1024
_ANSWER_BYTES: Final = 16 * 1024
_ATTEMPT_SECONDS: Final = 900
_MOST_WAITING: Final = 100


class _WithToken(Arguments, frozen=True):
    token: str


class _ProviderAnswer(Arguments, frozen=True):
    attempt: str = ""
    state: str = ""
    code: str = ""
    error: str = ""


class _StartedSignIn(Expiring, frozen=True, kw_only=True):
    """The browser's tab keeps it, sealed. So strangers can fill no table, and any service can finish the sign-in."""

    challenge: tuple[str, str, str, str]


class SignIn:
    def __init__(self, app_state: AppState) -> None:
        self._state = app_state
        self._provider_calls = anyio.CapacityLimiter(8)

    async def with_token(self, request: Request) -> Response:
        token = (await arguments_of(request, _WithToken, max_bytes=_TOKEN_BYTES))[0].token.strip()
        access.require_role(await self._state.holders.of_token(token), READERS)
        expires_at = after(wall_clock(), access.SESSION_SECONDS)
        return await self._begin(request, TokenSession(token=token, expires_at=expires_at))

    async def go_to_provider(self, request: Request) -> Response:
        from mandated.home.oidc import Challenge

        async with self._provider() as provider:
            redirect_url = access.panel_origin(request, provider.panel_url) + CALLBACK_PATH
            challenge = Challenge(token_urlsafe(32), token_urlsafe(32), token_urlsafe(48), redirect_url)
            url = await provider.authorization_url(challenge)
        attempt = _StartedSignIn(challenge=challenge, expires_at=after(wall_clock(), _ATTEMPT_SECONDS))
        return json_response({"url": url, "attempt": seal(attempt, provider.secret)})

    async def callback_page(self, _: Request) -> Response:
        """Its script sends the provider's answer to `finish`, together with the tab's attempt."""
        return rendering.callback_page()

    async def finish(self, request: Request) -> Response:
        from mandated.home.oidc import Challenge

        (answer,) = await arguments_of(request, _ProviderAnswer, max_bytes=_ANSWER_BYTES)
        async with self._provider() as provider:
            attempt = unseal(answer.attempt, _StartedSignIn, provider.secret)
            challenge = Challenge(*attempt.challenge) if attempt else None
            if challenge is None or not hmac.compare_digest(challenge.state.encode(), answer.state.encode()):
                raise HTTPException(400, "this sign-in was not started in this tab, or took too long; start again")
            if not answer.code:
                raise HTTPException(403, f"the provider did not sign you in: {one_line(answer.error or 'no code')}")
            account = await provider.account(answer.code, challenge)
        settings, name = provider.settings, one_line(account.name)
        if (role := settings.roles.role_of(account.groups)) is None:
            logger.warning("%s has no role; their groups are: %s", name, one_line(", ".join(account.groups)) or "none")
            raise HTTPException(403, f"{name} is in no group that has a role here; ask whoever runs this service")
        logger.info("%s signed in as %s", name, role)
        session = AccountSession(
            name=account.name,
            account=account.id,
            groups=sorted(settings.roles.groups.intersection(account.groups)),
            expires_at=after(wall_clock(), settings.session_hours * 3600),
        )
        return await self._begin(request, session)

    async def sign_out(self, request: Request) -> Response:
        secret = access.session_secret(request)
        access.require_role(await self._state.holders.of_session(secret), READERS)
        await self._state.holders.end_session(secret)
        return access.set_cookie(request, json_response({}), None)

    async def _begin(self, request: Request, session: TokenSession | AccountSession) -> Response:
        cookie, key = token_urlsafe(32), token_urlsafe(32)
        await self._state.holders.begin_session(access.join_secret(cookie, key), session)
        return access.set_cookie(request, json_response({"key": key}), cookie)

    @asynccontextmanager
    async def _provider(self) -> AsyncIterator["Provider"]:
        from mandated.home.oidc import ProviderError

        if (provider := self._state.installation.sign_in_provider) is None:
            raise HTTPException(404, "no sign-in provider is configured; sign in with a token")
        if self._provider_calls.statistics().tasks_waiting >= _MOST_WAITING:
            raise HTTPException(503, "too many people are signing in; try again")
        try:
            async with self._provider_calls:
                yield provider
        except ProviderError as error:
            logger.warning("signing in through %s failed: %s", provider.issuer, error)
            raise HTTPException(502, f"signing in through the provider failed: {error}. Tokens still work") from None
