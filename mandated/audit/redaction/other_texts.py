"""Searching the whole log for some words, beyond the places that they are known to have spread to."""

from collections.abc import Container, Iterator
from typing import Final

import sqlalchemy as sa

from eventlog import schema
from eventlog.codec import texts_in
from eventlog.store import Log, LoggedEvent, recorded
from mandated.audit.redaction.quoting import Quotations

_TEXTS_AT_ONCE: Final = 200


def quoting_texts(log: Log, quotations: Quotations, skipped: Container[int]) -> Iterator[tuple[int, LoggedEvent]]:
    """Each text that holds a quotation, with the first event that refers to it."""
    last = log.connection.scalar(sa.select(sa.func.max(schema.texts.c.id))) or 0
    found: set[int] = set()
    for first in range(1, last + 1, _TEXTS_AT_ONCE):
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
