"""Reading old versions of events. Stored rows are never rewritten, so each is brought up to date as it is read."""

import re
from collections.abc import Callable
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from eventlog.events import Event, MandateRevalidated, ThreadMoved, TriggerReceived

_read_trigger: Final = msgspec.json.Decoder(TriggerReceived).decode
_REPOSITORY_SCOPES: Final = frozenset({"issues", "pull_requests", "comments", "ci"})
_ISSUE_THREAD: Final = re.compile(r"([^:]+:[\w-]+/[\w.-]+)(?:#[0-9]+|@[0-9a-f]{40,64})")
_FORGE_KEY: Final = re.compile(r"[^:]+:[a-z_]+-.+")
_CHAT_THREAD: Final = re.compile(r"([^:]+:oc_[^/]+)/(?:direct|om_[^/]+)")


def _trigger_received_1(data: bytes) -> TriggerReceived:
    """Version 1 has no `public`. Release 0.1 never knew a repository to be private, so all count as public.

    It has no `place` either, but the keys of a forge's and a chat's Threads start with it.
    """
    event = _read_trigger(data)
    in_repository = event.scope in _REPOSITORY_SCOPES and "/" in event.thread
    from_forge = in_repository and _FORGE_KEY.fullmatch(event.trigger)
    place = (_ISSUE_THREAD if from_forge else _CHAT_THREAD).fullmatch(event.thread)
    return replace(event, public=in_repository, place=place[1] if place else None)


def _thread_moved_1(data: bytes) -> ThreadMoved:
    """Version 1 has no `place`. Only a forge's Threads could move."""
    event = msgspec.json.decode(data, type=ThreadMoved)
    place = _ISSUE_THREAD.fullmatch(event.to)
    return replace(event, place=place[1] if place else None)


def _mandate_revalidated_1(data: bytes) -> MandateRevalidated:
    """Version 1 does not name its rules of authority, since there was only one set."""
    fields = msgspec.json.decode(data, type=dict[str, Any])
    return msgspec.convert(fields | {"rules_version": 1}, MandateRevalidated)


UPCASTS: Final[dict[tuple[str, int], Callable[[bytes], Event]]] = {
    (TriggerReceived.type, 1): _trigger_received_1,
    (ThreadMoved.type, 1): _thread_moved_1,
    (MandateRevalidated.type, 1): _mandate_revalidated_1,
}
