"""Reading old versions of events. Stored rows are never rewritten, so each is brought up to date as it is read."""

from collections.abc import Callable
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from eventlog.events import Event, MandateRevalidated, TriggerReceived

_read_trigger: Final = msgspec.json.Decoder(TriggerReceived).decode
_REPOSITORY_SCOPES: Final = frozenset({"issues", "pull_requests", "comments", "ci"})


def _trigger_received_1(data: bytes) -> TriggerReceived:
    """Version 1 has no `public`. Release 0.1 never knew a repository to be private, so all count as public."""
    event = _read_trigger(data)
    in_repository = event.scope in _REPOSITORY_SCOPES and "/" in event.thread
    return replace(event, public=True) if in_repository else event


def _mandate_revalidated_1(data: bytes) -> MandateRevalidated:
    """Version 1 does not name its rules of authority, since there was only one set."""
    fields = msgspec.json.decode(data, type=dict[str, Any])
    return msgspec.convert(fields | {"rules_version": 1}, MandateRevalidated)


UPCASTS: Final[dict[tuple[str, int], Callable[[bytes], Event]]] = {
    (TriggerReceived.type, 1): _trigger_received_1,
    (MandateRevalidated.type, 1): _mandate_revalidated_1,
}
