"""The panel's sessions. The server keeps one row for each, which only the browser's secret can decrypt."""

import hmac
from base64 import urlsafe_b64encode
from contextlib import suppress
from typing import TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken

from eventlog.instants import Instant
from mandated.home.clock import wall_clock


class Expiring(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    expires_at: Instant


class TokenSession(Expiring, frozen=True, kw_only=True):
    """It holds the token itself, so nobody can make up a row without knowing one."""

    token: str


class AccountSession(Expiring, frozen=True, kw_only=True):
    """It is sealed with the provider's client secret too, so nobody can make up a row without knowing that."""

    name: str
    account: str
    groups: list[str]


E = TypeVar("E", bound=Expiring)


def seal(value: Expiring, *secrets: str) -> str:
    return _cipher(type(value), secrets).encrypt(msgspec.json.encode(value)).decode()


def unseal(sealed: str, kind: type[E], *secrets: str) -> E | None:
    """None if it has expired, or was not sealed as this kind of value with these secrets."""
    with suppress(InvalidToken, ValueError):
        value = msgspec.json.decode(_cipher(kind, secrets).decrypt(sealed), type=kind)
        return value if wall_clock() < value.expires_at else None
    return None


def _cipher(kind: type[Expiring], secrets: tuple[str, ...]) -> Fernet:
    return Fernet(urlsafe_b64encode(hmac.digest(repr(secrets).encode(), kind.__name__.encode(), "sha256")))
