"""`[server.oidc]`: signing in through an OpenID Connect provider."""

from collections.abc import Collection
from typing import Annotated, Final, Literal
from urllib.parse import urlsplit

import msgspec

from eventlog.net.proxies import is_loopback
from eventlog.policy import Word

CALLBACK_PATH: Final = "/sign-in/callback"


class RoleGroups(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    operator: tuple[Word, ...] = ()
    analyst: tuple[Word, ...] = ()
    auditor: tuple[Word, ...] = ()

    def role_of(self, groups: Collection[str]) -> Literal["operator", "analyst", "auditor"] | None:
        """The highest role that one of these groups has."""
        for role in ("operator", "analyst", "auditor"):
            if any(group in groups for group in getattr(self, role)):
                return role
        return None

    @property
    def groups(self) -> set[str]:
        return {*self.operator, *self.analyst, *self.auditor}


class OidcSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    issuer: str
    client_id: Word
    client_secret_env: str
    roles: RoleGroups
    scopes: tuple[Word, ...] | None = None
    groups_claim: Word = "groups"
    name_claim: Word = "email"
    session_hours: Annotated[float, msgspec.Meta(gt=0, le=14 * 24)] = 8

    def __post_init__(self) -> None:
        if not is_safe_url(self.issuer) or "?" in self.issuer or "#" in self.issuer:
            raise ValueError("`issuer` must be an https URL, such as https://id.example.org; http is for loopback only")
        # The message does not repeat the value, which may be the secret itself.
        if not (self.client_secret_env.isascii() and self.client_secret_env.isidentifier()):
            raise ValueError("`client_secret_env` takes the name of an environment variable, not the secret")
        if not self.roles.groups:
            raise ValueError('`roles` names no group, so nobody could sign in; add roles.operator = ["GROUP"]')


def is_safe_url(url: str) -> bool:
    """Whether a secret may be sent there."""
    try:
        parts = urlsplit(url)
        whole = bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False
    return whole and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or "")))
