"""How the Source signs in: with an account's token, or as an App with a token for each installation."""

import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Final, TypeVar

from sources.configuration import secret_in
from sources.forge.credentials import Credentials, account_token, basic_auth, owner_of
from sources.forge.payloads import Payload, Time
from sources.forge.refusals import ForgeRefusal, ignore_refusal
from sources.github.config import GitHubConfig
from sources.port import SourceError

if TYPE_CHECKING:
    from sources.forge.transport import Transport

T = TypeVar("T")

# Renewed this early because git gets the token too, and needs time to finish with it.
_RENEW_BEFORE: Final = timedelta(minutes=15)


class AppInstallation(Payload, frozen=True):
    id: int
    permissions: dict[str, str]


class _AppInfo(Payload, frozen=True):
    slug: str


class _InstallationToken(Payload, frozen=True):
    token: str
    expires_at: Time


class App:
    def __init__(self, app_id: int | str, key: str | Path) -> None:
        self._app_id = app_id
        self._key = key
        self._tokens: dict[str, _InstallationToken] = {}
        self._issued: list[_InstallationToken] = []

    async def login(self, transport: "Transport") -> str:
        return (await self._fetch(transport, "GET", "/app", _AppInfo)).slug

    async def installation(self, transport: "Transport", repository: str) -> AppInstallation:
        """`repository` may be `owner/*`."""
        owner, _, name = repository.partition("/")
        for subject in (f"orgs/{owner}", f"users/{owner}") if name == "*" else (f"repos/{repository}",):
            with ignore_refusal(404):
                return await self._fetch(transport, "GET", f"/{subject}/installation", AppInstallation)
        raise ForgeRefusal(404, f"the App is not installed on {repository}")

    async def token(self, transport: "Transport", repository: str) -> str:
        issued = self._tokens.get(owner_of(repository))
        if issued is None or issued.expires_at - transport.now < _RENEW_BEFORE:
            path = f"/app/installations/{(await self.installation(transport, repository)).id}/access_tokens"
            issued = self._tokens[owner_of(repository)] = await self._fetch(transport, "POST", path, _InstallationToken)
            self._issued = [*(old for old in self._issued if old.expires_at > transport.now), issued]
        return issued.token

    def renew(self, repository: str) -> bool:
        self._tokens.pop(owner_of(repository), None)
        return True

    def secrets(self) -> list[str]:
        tokens = [form for issued in self._issued for form in (issued.token, basic_auth(issued.token))]
        return [self._key, *tokens] if isinstance(self._key, str) else tokens

    async def _fetch(self, transport: "Transport", method: str, path: str, response_type: type[T]) -> T:
        with ignore_refusal(401):
            return await transport.fetch(method, path, self._jwt(int(time.time())), response_type)
        # The host's clock may be wrong. The 401 response has given us GitHub's.
        return await transport.fetch(method, path, self._jwt(int(transport.now.timestamp())), response_type)

    def _jwt(self, now: int) -> str:
        import jwt

        # Both ends leave a minute for a clock that differs from GitHub's.
        claims = {"iss": str(self._app_id), "iat": now - 60, "exp": now + 540}
        try:
            if isinstance(self._key, Path):
                self._key = self._key.read_text("utf-8-sig").strip()
            # An environment file holds the key on one line.
            return jwt.encode(claims, self._key.replace("\\n", "\n"), "RS256")
        except OSError as error:
            raise SourceError(f"the App's private key cannot be read: {error}") from None
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise SourceError("the App's private key is not the .pem file that GitHub generated") from None


def find_credentials(settings: GitHubConfig, home: Path, environ: Mapping[str, str]) -> Credentials | None:
    if settings.app_id is None:
        return account_token(settings, environ)
    if files := settings.key_files(home):
        return App(settings.app_id, files[0])
    key = secret_in(environ, settings.private_key_env)
    return App(settings.app_id, key) if key else None
