"""Free text lives beside the log, so that it can be erased without breaking the chain."""

from hashlib import sha256
from typing import Final

import msgspec

SALT_BYTES: Final = 16
REDACTED: Final = "[redacted]"
"""Shown in place of an erased text."""


class Text(msgspec.Struct, frozen=True, gc=False):
    """What an event holds in place of a text."""

    id: int
    digest: str


def digest_of(salt: bytes, body: bytes) -> str:
    """Without the salt, nobody can confirm a guess at an erased text."""
    return sha256(salt + body).hexdigest()
