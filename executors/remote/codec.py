"""Encryption between the service and its workers. Temporal stores what it carries, and `redact` cannot reach it."""

import hmac
import os
from collections.abc import Mapping
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from executors.port import ExecutorError
from executors.settings import TemporalSettings

_MIN_KEY_CHARACTERS: Final = 32
_NONCE_BYTES: Final = 12
# A change to the messages changes this, so that releases which would misread each other cannot talk at all.
_PROTOCOL: Final = b"mandated line 1 "


class BrokenSeal(Exception):
    """It was sealed with another key, for another turn or by another release, or it was changed on the way."""


def shared_key(settings: TemporalSettings, environ: Mapping[str, str]) -> bytes:
    """Raises ExecutorError."""
    key = environ.get(settings.key_env, "").strip()
    if len(key) < _MIN_KEY_CHARACTERS:
        raise ExecutorError(
            f"{settings.key_env}, named under [executor.temporal], must hold at least {_MIN_KEY_CHARACTERS} random "
            "characters, the same for the service and every worker; `openssl rand -hex 32` makes them"
        )
    return os.fsencode(key)


class Seal:
    """Each line has a key of its own, and an answer opens only as the answer to its own request."""

    def __init__(self, key: bytes, line: str) -> None:
        self._cipher = AESGCM(hmac.digest(key, _PROTOCOL + line.encode(), "sha256"))

    def close(self, plain: bytes, answering: bytes = b"") -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, answering[:_NONCE_BYTES])

    def open(self, sealed: bytes, answering: bytes = b"") -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], answering[:_NONCE_BYTES])
        except (InvalidTag, ValueError):
            raise BrokenSeal from None
