"""The copies of a Thread's opening post that the log keeps with comments."""

from collections.abc import Iterator
from typing import NamedTuple

from eventlog import events
from eventlog.store import Log, recorded
from mandated.queries.event_list import EventFilter, list_events


class Copy(NamedTuple):
    post: events.OpeningPost
    position: int
    carrier: str
    """The Trigger that it came with."""
    thread: str


def opening_copies(log: Log) -> Iterator[Copy]:
    for row in list_events(log, EventFilter(types=(events.TriggerReceived.type,))):
        # Few messages have one, and looking is much cheaper than decoding.
        if b'"opening_post":{' in row[4]:
            position, _, event = recorded(row)
            if isinstance(event, events.TriggerReceived) and event.opening_post:
                yield Copy(event.opening_post, position, event.trigger, event.thread)
