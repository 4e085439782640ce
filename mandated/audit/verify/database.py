"""Checking a log in its database: the chain, the texts and, if asked, every Decision."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from eventlog import codec
from eventlog.events import Event
from eventlog.inspection import driver_errors, first_and_last_position, redacted_text_ids, stream_texts
from eventlog.store import PAGE, Head, Log, StoredEvent
from mandated.audit.verify.chain_check import (
    ChainCheck,
    VerifyFailure,
    VerifyResult,
    altered_text,
    missing_text,
    text_digest,
)
from mandated.audit.verify.decisions import check_decisions
from mandated.audit.verify.signatures import Checkpoint
from mandated.queries.progress import Progress, unseen


def verify_log(
    log: Log,
    *,
    decisions: bool = False,
    checkpoints: Sequence[Checkpoint] = (),
    progress: Progress = unseen,
    after: Head | None = None,
) -> VerifyResult:
    """Reads no projection, and expects any cell to be damaged. The caller checks the checkpoints' signatures.

    With `after`, only the events that follow it are checked, and the chain must continue from its hash.
    """
    result = VerifyResult(texts=0)
    if after:
        result.events, result.head = after
    chain, stored = ChainCheck(result, checkpoints), _StoredTexts(log, result)
    with check_decisions(log, result) if decisions else nullcontext() as decision_check:
        try:
            for page, total in _pages(log, result.events):
                good: list[Event] = []
                found: list[VerifyFailure] = []
                # Each check sees only what the one before let through, so the last finding is the earliest.
                try:
                    chain.follow(page, good, subjects=True)
                except VerifyFailure as failure:
                    found.append(failure)
                try:
                    stored.check(page, good)
                except VerifyFailure as failure:
                    found.append(failure)
                    del good[(failure.position or 0) - page[0][0] :]
                if decision_check:
                    decision_check.check(page[: len(good)])
                if found:
                    raise found[-1]
                progress(result.events, total)
            chain.end()
            if decision_check:
                decision_check.end()
        except VerifyFailure as failure:
            result.fail(failure)
    return result


def _pages(log: Log, after: int) -> Iterator[tuple[Sequence[StoredEvent], int | None]]:
    first, total = first_and_last_position(log)
    if first is not None and first < 1:
        raise VerifyFailure(first, "an event was inserted before position 1")
    size = PAGE
    while True:
        try:
            page = log.page(after, size)
        except driver_errors(log) as error:
            if size == 1:
                raise VerifyFailure(after + 1, f"the event cannot be read: {getattr(error, 'orig', error)}") from None
            # One bad cell makes the driver refuse the whole page. Read row by row to find it.
            size = 1
            continue
        if not page:
            return
        yield page, total
        after = page[-1][0]


class _StoredTexts:
    def __init__(self, log: Log, result: VerifyResult) -> None:
        self._log = log
        self._result = result
        self._newest = 0
        # Read ahead, because a redaction comes later in the log than the text that it erased.
        self._erased = redacted_text_ids(log)

    def check(self, rows: Sequence[StoredEvent], decoded: list[Event]) -> None:
        # Most events have no text. Searching their bytes is much faster than walking their fields.
        wanted = [
            (row[0], text)
            for row, event in zip(rows, decoded, strict=False)
            if row[4].find(b'"digest"') > 0
            for text in codec.texts_in(event)
        ]
        ids = {text.id for _, text in wanted}
        stored = {id: text_digest(salt, body) for id, salt, body in stream_texts(self._log, ids, self._newest)}
        for position, text in wanted:
            if stored.get(text.id) != text.digest:
                if text.id in stored:
                    raise altered_text(position, text.id)
                if text.id not in self._erased:
                    raise missing_text(position, text.id)
        new = {id for id in ids if id > self._newest}
        erased = len(new - stored.keys())
        self._result.texts = (self._result.texts or 0) + len(new) - erased
        self._result.redacted += erased
        self._newest = max(new, default=self._newest)
