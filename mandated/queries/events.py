"""`log`: the events themselves."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated

from msgspec import Meta, Raw, Struct

from eventlog.codec import EVENT_TYPES
from eventlog.inspection import find_events
from eventlog.instants import Instant
from eventlog.store import Log, StoredEvent
from eventlog.untrusted import BadInput
from mandated.queries.filters import Filter

_Position = Annotated[int, Meta(gt=0)]


class EventFilter(Filter, frozen=True, kw_only=True, rename={"types": "type", "first": "from", "last": "to"}):
    types: Annotated[
        tuple[str, ...], Meta(description="Such as decision.made, or a family such as ticket. May be repeated.")
    ] = ()
    subject: Annotated[str | None, Meta(description="A Ticket, a Trigger's key, or a family such as policy.")] = None
    first: Annotated[_Position | None, Meta(description="From this position on.")] = None
    last: Annotated[_Position | None, Meta(description="Up to and including this position.")] = None


class EventView(Struct):
    position: int
    type: str
    version: int
    at: Instant
    data: Raw
    hash: str


def event_view(row: StoredEvent) -> EventView:
    position, type, version, at, data, hash, _ = row
    return EventView(position, type, version, at, Raw(data), hash)


def list_events(log: Log, wanted: EventFilter, limit: int | None = None) -> Iterator[StoredEvent]:
    """The latest `limit` matches, oldest first."""
    subject = wanted.subject and wanted.subject.encode(errors="replace").decode().strip()
    if subject and "-" in subject and ":" not in subject:
        subject = subject.upper()
    types = [name for given in wanted.types for name in _types_named(given)]
    positions = wanted.first, wanted.last
    return find_events(log, types=types, subject=subject, positions=positions, times=wanted.span, limit=limit)


def _types_named(given: str) -> list[str]:
    family = given.strip().lower().removesuffix("*").removesuffix(".")
    if found := [name for name in EVENT_TYPES if family in (name, name.partition(".")[0])]:
        return found
    nearest = get_close_matches(family, EVENT_TYPES, 1, cutoff=0)[0]
    raise BadInput(f"there is no event type `{given}`; the nearest is `{nearest}`")
