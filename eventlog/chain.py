"""The hash that ties each event to all before it. `docs/reference/log.md` gives the recipe to auditors."""

from hashlib import sha256
from typing import Final

GENESIS: Final = "0" * 64


def link(previous: str, position: int, type: str, version: int, at: str, data: bytes) -> str:
    return sha256(f"{previous}\n{position}\n{type}\n{version}\n{at}\n".encode() + data).hexdigest()
