"""How a Source signs in to its forge."""

from base64 import b64encode
from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

from sources.configuration import secret_in
from sources.forge.config import ForgeConfig
from sources.forge.payloads import User
from sources.port import SourceError

if TYPE_CHECKING:
    from sources.forge.transport import Transport


class Credentials(Protocol):
    async def login(self, transport: "Transport") -> str: ...

    async def token(self, transport: "Transport", repository: str) -> str: ...

    def renew(self, repository: str) -> bool:
        """The forge no longer accepts the token. Returns whether the next one will be another."""

    def secrets(self) -> list[str]: ...


class AccountToken:
    def __init__(self, token: str) -> None:
        self._token = token

    async def login(self, transport: "Transport") -> str:
        if not (self._token.isascii() and self._token.isprintable()):
            raise SourceError("the variable that `token_env` names holds something other than a token")
        return (await transport.fetch("GET", "/user", self._token, User)).name

    async def token(self, transport: "Transport", repository: str) -> str:
        return self._token

    def renew(self, repository: str) -> bool:
        return False

    def secrets(self) -> list[str]:
        return [self._token, basic_auth(self._token)]


def account_token(settings: ForgeConfig, environ: Mapping[str, str]) -> AccountToken | None:
    token = secret_in(environ, settings.token_env)
    return AccountToken(token) if token else None


def basic_auth(token: str) -> str:
    """The token in the form that git sends, for HTTP Basic authentication."""
    return b64encode(f"x-access-token:{token}".encode(errors="surrogateescape")).decode()


def owner_of(repository: str) -> str:
    return repository.partition("/")[0].lower()
