"""Encrypts every payload. Temporal stores what passes through it, and `redact` cannot erase it there."""

import hmac
import os
from collections.abc import Mapping, Sequence
from typing import Final, Self
from uuid import uuid4

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec, SerializationContext, WithSerializationContext

from executors.port import ExecutorError
from executors.settings import TemporalSettings

_MIN_KEY_CHARACTERS: Final = 32
_NONCE_BYTES: Final = 12
# Change this whenever the messages change, so that releases which would misread each other cannot talk at all.
_PROTOCOL: Final = b"mandated workers 3 "


def shared_key(settings: TemporalSettings, environ: Mapping[str, str]) -> bytes:
    """Raises ExecutorError."""
    key = environ.get(settings.key_env, "").strip()
    if len(key) < _MIN_KEY_CHARACTERS:
        raise ExecutorError(
            f"{settings.key_env}, named under [executor.temporal], must hold at least {_MIN_KEY_CHARACTERS} random "
            "characters, the same for the service and every worker; `openssl rand -hex 32` makes them"
        )
    return os.fsencode(key)


class EncryptionCodec(PayloadCodec, WithSerializationContext):
    """Each activity has its own key, so the result of one cannot be passed off as the result of another."""

    def __init__(self, key: bytes, activity_id: str | None = None) -> None:
        self._key = key
        # The server can make the SDK use a context with no activity. A random key keeps such payloads unusable.
        self._cipher = AESGCM(hmac.digest(key, _PROTOCOL + (activity_id or uuid4().hex).encode(), "sha256"))

    def with_context(self, context: SerializationContext) -> Self:
        return type(self)(self._key, getattr(context, "activity_id", None))

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._encrypt(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        """A payload that does not decrypt becomes None. If this raised, the SDK would log a traceback each time."""
        return [self._decrypt(payload.data) for payload in payloads]

    def _encrypt(self, payload: Payload) -> Payload:
        nonce = os.urandom(_NONCE_BYTES)
        data = nonce + self._cipher.encrypt(nonce, payload.SerializeToString(), None)
        return Payload(metadata={"encoding": b"binary/encrypted"}, data=data)

    def _decrypt(self, data: bytes) -> Payload:
        try:
            return Payload.FromString(self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None))
        except (InvalidTag, ValueError):
            return Payload(metadata={"encoding": b"binary/null"})
