"""Checking one page of a log in its database. That needs only the page, its texts and the hash before it."""

from collections.abc import Sequence

import msgspec

from eventlog import codec
from eventlog.events import Event
from eventlog.inspection import stream_texts
from eventlog.store import Head, Log, StoredEvent
from mandated.audit.verify.chain_check import ChainCheck, VerifyFailure, altered_text, missing_text, text_digest


class PageTexts(msgspec.Struct):
    """The ids of the texts that a page's events refer to."""

    stored: list[int]
    erased: list[int]


class IntactPage(msgspec.Struct):
    after: Head
    through: Head
    texts: PageTexts


def check_page(
    log: Log, page: Sequence[StoredEvent], chain: ChainCheck, erased: set[int]
) -> tuple[PageTexts | None, VerifyFailure | None]:
    """The texts, unless one of them is wrong, and the earliest finding."""
    good: list[Event] = []
    finding = None
    try:
        chain.follow(page, good, subjects=True)
    except VerifyFailure as failure:
        finding = failure
    try:
        return _check_texts(log, page, good, erased), finding
    except VerifyFailure as earlier:
        return None, earlier


def _check_texts(log: Log, rows: Sequence[StoredEvent], decoded: list[Event], erased: set[int]) -> PageTexts:
    # Most events have no text. Searching their bytes is much faster than walking their fields.
    wanted = [
        (row[0], text)
        for row, event in zip(rows, decoded, strict=False)
        if row[4].find(b'"digest"') > 0
        for text in codec.texts_in(event)
    ]
    ids = {text.id for _, text in wanted}
    stored = {id: text_digest(salt, body) for id, salt, body in stream_texts(log, ids)}
    for position, text in wanted:
        if stored.get(text.id) != text.digest:
            if text.id in stored:
                raise altered_text(position, text.id)
            if text.id not in erased:
                raise missing_text(position, text.id)
    return PageTexts(stored=list(ids & stored.keys()), erased=list(ids - stored.keys()))
