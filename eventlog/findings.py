"""The result of one of `doctor`'s checks."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    level: Literal["ok", "warning", "problem"]
    subject: str
    message: str
    """What was found and, for a warning or a problem, how to fix it. Never holds a secret."""
