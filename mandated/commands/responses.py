"""What the control socket answers, and the one question that needs none of the requests."""

from contextlib import suppress
from typing import Any, Final

import msgspec

from mandated.home.folder import Home
from mandated.home.lock import connect_to_service

ASK_FOR_REPORT: Final = b"report"
_REPORT_SECONDS: Final = 5


class Response(msgspec.Struct, omit_defaults=True):
    progress: tuple[int, int] | None = None
    error: str | None = None
    result: Any = None


def report_of_service(home: Home) -> list[Any] | None:
    """The conditions that only the running service knows, or None if none runs here. Raises TimeoutError."""
    if (service := connect_to_service(home)) is None:
        return None
    with service, service.makefile("rb") as answers, suppress(ConnectionError):
        service.settimeout(_REPORT_SECONDS)
        service.sendall(ASK_FOR_REPORT + b"\n")
        if (line := answers.readline()).endswith(b"\n"):
            return msgspec.json.decode(line, type=Response).result or []
    return None
