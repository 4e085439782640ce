"""Reads what Gitea has only on its website, which takes a password and no token."""

import logging
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Final, TypeVar

import httpx

from eventlog.net import http
from sources.forge.transport import Transport
from sources.gitea.config import GiteaConfig
from sources.gitea.transport import site_url
from sources.port import SourceError

T = TypeVar("T")

_log: Final = logging.getLogger(__name__)

_SIGN_IN_SECONDS: Final = 20
_PAUSE_AFTER_REFUSAL_SECONDS: Final = 300
"""Many wrong passwords could get the account or the address banned."""


class _SignInRefused(SourceError):
    pass


class Website:
    def __init__(self, settings: GiteaConfig, transport: Transport, password: str) -> None:
        self._settings, self._transport, self._password = settings, transport, password
        self._session: dict[str, str] = {}
        self._refused_until = 0.0

    @property
    def signs_in(self) -> bool:
        return self._settings.password_env is not None

    async def read(self, path: str, response_type: type[T], *, public: bool, **params: str) -> T | None:
        """None if the bot cannot see that page."""
        url = site_url(self._transport, path).copy_merge_params(params)
        return await self._read(url, lambda answer: self._transport.content(answer, response_type), public=public)

    async def find(self, path: str, pattern: re.Pattern[str], *, public: bool) -> list[re.Match[str]]:
        """The matches in a page's HTML. There are none if the bot cannot see that page."""

        def matches(answer: httpx.Response) -> list[re.Match[str]]:
            # It may be the sign-in form.
            if not (found := list(pattern.finditer(answer.text))):
                raise SourceError(f"{path} does not show it")
            return found

        return await self._read(site_url(self._transport, path), matches, public=public) or []

    async def with_session(
        self, what: str, read: Callable[[Mapping[str, str]], Awaitable[T]], *, public: bool
    ) -> T | None:
        """Give `read` the headers of a session, and sign in if it fails. None if that does not help."""
        if public or self._session:
            with suppress(SourceError):
                return await read(self._session)
        # A session ends without notice, and then a private page is just not found.
        if self.signs_in and time.monotonic() >= self._refused_until:
            try:
                await self.sign_in()
                return await read(self._session)
            except SourceError as error:
                _log.warning("%s cannot be read: %s", what, error)
                if isinstance(error, _SignInRefused):
                    self._refused_until = time.monotonic() + _PAUSE_AFTER_REFUSAL_SECONDS
        return None

    async def _read(self, url: httpx.URL, parse: Callable[[httpx.Response], T], *, public: bool) -> T | None:
        async def read(session: Mapping[str, str]) -> T:
            return parse(await self._transport.repeatable("GET", url, "", headers=session))

        return await self.with_session("Gitea's history of edits", read, public=public)

    async def is_open_to_anyone(self, path: str) -> bool:
        """A site can ask for a sign-in on every page, or only on the costly ones."""
        return (await self._visit("GET", path)).is_success

    async def sign_in(self) -> None:
        bot, variable = self._settings.login, self._settings.password_env
        if not (self._password and self._password.isprintable()):
            raise _SignInRefused(f"${variable} holds no password")
        form = {"user_name": bot, "password": self._password}
        answer = await self._visit("POST", "/user/login", data=form)
        if answer.is_success:
            raise _SignInRefused(f"{bot} cannot sign in; the password in ${variable} is wrong, or a CAPTCHA is needed")
        if answer.is_error:
            raise _SignInRefused(
                f"{bot} cannot sign in with a password; the sign-in page answered {answer.status_code}"
            )
        # A redirect proves nothing: it may lead to a second step, or come from a proxy that has its own sign-in.
        session = {"Cookie": "; ".join(f"{each.name}={each.value}" for each in answer.cookies.jar)}
        if not (await self._visit("GET", "/user/settings", headers=session)).is_success:
            needed = "a second factor, a new password or another site's sign-in"
            raise _SignInRefused(f"{bot} cannot sign in; the website asks for more, such as {needed}")
        self._session = session

    async def _visit(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Follows no redirect, which could take the password or the session elsewhere."""
        try:
            async with http.client(seconds=_SIGN_IN_SECONDS) as browser:
                answer = await browser.request(method, site_url(self._transport, path), **options)
        except httpx.HTTPError as error:
            raise SourceError(f"no answer from {path}: {http.describe(error)}") from None
        if answer.is_server_error:
            raise SourceError(f"{path} answered {answer.status_code}")
        return answer
