"""The two searches of a redaction that read the whole log."""

from collections.abc import Container, Iterator
from typing import Final, NamedTuple

from eventlog import events
from eventlog.codec import texts_in
from eventlog.store import Log, LoggedEvent, recorded
from mandated.audit.redaction.quoting import Quotations
from mandated.queries.events import EventFilter, list_events

_TEXTS_AT_ONCE: Final = 200


class OpeningCopy(NamedTuple):
    """A copy of a Thread's opening post, which the log stored together with a comment."""

    post: events.OpeningPost
    position: int
    comment: str
    """The key of that comment's Trigger."""
    thread: str


def opening_copies(log: Log) -> Iterator[OpeningCopy]:
    for row in list_events(log, EventFilter(types=(events.TriggerReceived.type,))):
        # Few messages have one, and searching the bytes is much cheaper than decoding.
        if b'"opening_post":{' in row[4]:
            position, _, event = recorded(row)
            if isinstance(event, events.TriggerReceived) and event.opening_post:
                yield OpeningCopy(event.opening_post, position, event.trigger, event.thread)


def quoting_texts(log: Log, quotations: Quotations, skipped: Container[int]) -> Iterator[tuple[int, LoggedEvent]]:
    """Each text that holds a quotation, with the first event that refers to it."""
    found: set[int] = set()
    for first in range(1, log.last_text_id() + 1, _TEXTS_AT_ONCE):
        texts = log.texts(id for id in range(first, first + _TEXTS_AT_ONCE) if id not in skipped)
        found.update(id for id, text in texts.items() if quotations.found_in(text))
    for page in log.pages():
        if not found:
            return
        for each in map(recorded, page):
            for text in texts_in(each.event):
                if text.id in found:
                    found.remove(text.id)
                    yield text.id, each
