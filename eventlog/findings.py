"""What a part says about its own set-up when `doctor` asks."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    level: Literal["ok", "warning", "problem"]
    subject: str
    message: str
    """What is so and, unless all is well, what to do about it. Never holds a secret."""
