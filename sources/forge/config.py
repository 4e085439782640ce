"""The keys that every forge has in its table of `mandated.toml`."""

import re
from typing import ClassVar, Final, Literal
from urllib.parse import urlsplit

from sources.configuration import LOOPBACK, require_api_url, require_variable_names
from sources.forge.threads import REPOSITORY
from sources.port import SourceSettings

SCOPES: Final = ("issues", "pull_requests", "comments", "ci")

_LOGIN: Final = re.compile(r"@?[A-Za-z0-9][\w.-]*(\[bot\])?", re.ASCII)
_REPOSITORY: Final = re.compile(r"[\w-][\w.-]*/(\*|[\w.-]+)", re.ASCII)


class ForgeConfig(SourceSettings, frozen=True, kw_only=True):
    scopes: ClassVar[tuple[str, ...] | None] = SCOPES
    hosts_repositories: ClassVar[bool] = True
    forge_name: ClassVar[str]
    """What messages call the forge."""
    api_url_example: ClassVar[str]
    marks_bots: ClassVar[bool] = True
    """The forge says which accounts are programs."""

    bot: str
    repositories: tuple[str, ...]
    listen: tuple[str, ...] = ()
    label: str | None = None
    """Adding this label to an issue or pull request is a request."""
    webhook_secret_env: str | None = None
    token_env: str | None = None
    api_url: str
    draft: bool = True
    on_pull_request: Literal["separate", "commit"] = "separate"
    """Where the commits go when a listed person asks on their own pull request."""
    status_check: bool = False
    """Keep the commit status `mandated` on every open pull request."""
    poll_seconds: float = 30
    """0 turns polling off."""
    settle_seconds: int = 5
    """How long a turn waits for the rest of a review, or for more failing checks."""
    write_seconds: float = 0
    """The pause between two writes."""

    def __post_init__(self) -> None:
        if not _LOGIN.fullmatch(self.bot):
            raise ValueError(f"`bot` must be a {self.forge_name} login, not {self.bot!r}")
        if not self.repositories:
            raise ValueError('`repositories` is empty; name at least one, as "owner/name" or "owner/*"')
        for repository in self.repositories:
            if not _REPOSITORY.fullmatch(repository):
                raise ValueError(f'`repositories` takes "owner/name" or "owner/*", not {repository!r}')
        for scope in self.listen:
            if scope not in SCOPES:
                raise ValueError(f"`listen` takes {', '.join(SCOPES)}, not {scope!r}")
        if self.label is not None and not self.label.strip():
            raise ValueError("`label` is empty; leave it out if no label should be a request")
        for key in ("poll_seconds", "settle_seconds", "write_seconds"):
            if not 0 <= getattr(self, key) <= 86_400:
                raise ValueError(f"`{key}` must be between 0 and 86400")
        self._check_credentials()
        advice = f"`api_url` must look like {self.api_url_example}"
        if urlsplit(self.api_url).username:
            raise ValueError(advice)
        require_api_url(self.api_url, advice)

    def _check_credentials(self) -> None:
        require_variable_names(self, "webhook_secret_env", "token_env")

    @property
    def login(self) -> str:
        """The bot's login, normalized for comparing."""
        return self.bot.removeprefix("@").removesuffix("[bot]").lower()

    @property
    def credentials_env(self) -> str | None:
        return self.token_env

    @property
    def keeps_status(self) -> bool:
        return self.status_check

    def is_bot(self, login: str) -> bool:
        return login.removesuffix("[bot]").lower() == self.login

    def covers(self, repository: str) -> bool:
        name = repository.lower()
        return any(entry.lower() in (name, f"{name.partition('/')[0]}/*") for entry in self.repositories)

    def overlap(self, other: SourceSettings) -> str | None:
        if not isinstance(other, ForgeConfig) or _server(self.api_url) != _server(other.api_url):
            return None
        pairs = ((self, other), (other, self))
        return next((entry for one, two in pairs for entry in one.repositories if two.covers(entry)), None)

    def repository_at(self, url: str) -> str | None:
        # `git@host:owner/name` is short for an ssh URL.
        url = url if "://" in url else "ssh://" + url.replace(":", "/", 1) if ":" in url else ""
        try:
            (host, port), (our_host, our_port) = _server(url), _server(self.api_url)
        except ValueError:
            return None
        name = urlsplit(url).path.strip("/").removesuffix(".git")
        ours = host == our_host and (port == our_port or not url.startswith("http"))
        return name if ours and re.fullmatch(REPOSITORY, name) else None

    def hears_unaddressed(self, scope: str) -> bool:
        return scope in self.listen


def _server(url: str) -> tuple[str, int | None]:
    """The host and port, normalized so that a server's API, website and git URLs give the same result."""
    parts = urlsplit(url)
    host = re.sub(r"^(api|www|ssh)\.", "", (parts.hostname or "").rstrip("."))
    return "localhost" if host in LOOPBACK else host, None if parts.port in (80, 443) else parts.port
