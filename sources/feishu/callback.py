"""Checks that an HTTP callback came from Feishu."""

from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from hmac import compare_digest
from typing import Final

import msgspec
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from eventlog.untrusted import parse
from sources.feishu.payloads import Envelope
from sources.port import Unauthorized

_MAX_BYTES: Final = 2 * 1024 * 1024
"""Several times the longest message. It is needed because the body is parsed before the sender is known."""


class _Encrypted(msgspec.Struct):
    encrypt: str


def decrypt(ciphertext: str, encrypt_key: str) -> bytes:
    """Raises ValueError."""
    data = b64decode(ciphertext)
    cipher = Cipher(algorithms.AES(sha256(encrypt_key.encode()).digest()), modes.CBC(data[:16])).decryptor()
    padding = PKCS7(128).unpadder()
    return padding.update(cipher.update(data[16:]) + cipher.finalize()) + padding.finalize()


def authenticate(headers: Mapping[str, str], body: bytes, token: str, encrypt_key: str | None) -> Envelope:
    """Every failure raises the same Unauthorized.

    The URL check is not signed, so anyone can make us decrypt a ciphertext. If bad padding and bad JSON gave different
    errors, they could read it byte by byte (a padding oracle).
    """
    envelope = Envelope()
    if len(body) <= _MAX_BYTES:
        with suppress(ValueError):
            envelope = parse(decrypt(parse(body, _Encrypted).encrypt, encrypt_key) if encrypt_key else body, Envelope)
    offered = envelope.header.token if envelope.header else envelope.token
    signed = not encrypt_key or is_url_check(envelope) or _has_valid_signature(headers, body, encrypt_key)
    if not (compare_digest((offered or "").encode(), token.encode()) and signed):
        raise Unauthorized("the callback did not prove that it came from Feishu")
    return envelope


def is_url_check(envelope: Envelope) -> bool:
    return envelope.type == "url_verification"


def _has_valid_signature(headers: Mapping[str, str], body: bytes, encrypt_key: str) -> bool:
    # The timestamp may have any age: a resend can carry the old one, and a replay is only a duplicate.
    prefix = headers.get("x-lark-request-timestamp", "") + headers.get("x-lark-request-nonce", "") + encrypt_key
    expected = sha256(prefix.encode() + body).hexdigest()
    return compare_digest(headers.get("x-lark-signature", "").encode(), expected.encode())
