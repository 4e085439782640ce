"""Checking a log in its database: the chain, the texts and, if asked, every Decision."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Final

import sqlalchemy as sa

from eventlog import codec
from eventlog.database import as_bytes
from eventlog.events import Event, TextsRedacted
from eventlog.schema import events, texts
from eventlog.store import PAGE, Log, StoredEvent, chunks
from mandated.audit.verify.chain_check import Broken, Chain, VerifyResult, altered_text, missing_text, text_digest
from mandated.audit.verify.rejudging import rejudging
from mandated.audit.verify.signatures import Checkpoint
from mandated.queries.progress import Progress, unseen

_TEXTS_AT_ONCE: Final = 25
_TEXTS: Final = sa.select(texts.c.id, as_bytes(texts.c.salt), as_bytes(texts.c.body)).where(texts.c.body.is_not(None))
_TEXT_RANGE: Final = _TEXTS.where(texts.c.id.between(sa.bindparam("first"), sa.bindparam("last")))
_TEXT_LIST: Final = _TEXTS.where(texts.c.id.in_(sa.bindparam("ids", expanding=True)))
_REDACTIONS: Final = sa.select(events.c.position, events.c.version, as_bytes(events.c.data)).where(
    events.c.subject == "texts", events.c.type == TextsRedacted.type
)


def verify_log(
    log: Log,
    *,
    decisions: bool = False,
    checkpoint: Checkpoint | Sequence[Checkpoint] | None = None,
    progress: Progress = unseen,
) -> VerifyResult:
    """It trusts no projection and no cell. The caller has checked the checkpoints' signatures."""
    verdict = VerifyResult(texts=0)
    chain, stored = Chain(verdict, checkpoint), _StoredTexts(log, verdict)
    with ExitStack() as stack:
        rejudge = stack.enter_context(rejudging(log.connection, verdict)) if decisions else None
        try:
            for page, total in _pages(log):
                good: list[Event] = []
                found: list[Broken] = []
                # Each check sees only what the one before let through, so the last finding is the earliest.
                try:
                    chain.follow(page, good, subjects=True)
                except Broken as broken:
                    found.append(broken)
                try:
                    stored.check(page, good)
                except Broken as broken:
                    found.append(broken)
                    del good[(broken.position or 0) - page[0][0] :]
                if rejudge:
                    rejudge.take(page[: len(good)])
                if found:
                    raise found[-1]
                progress(verdict.events, total)
            chain.end()
            if rejudge:
                rejudge.end()
        except Broken as broken:
            verdict.fail(broken)
    return verdict


def driver_errors(log: Log) -> tuple[type[Exception], ...]:
    return sa.exc.DBAPIError, log.connection.dialect.loaded_dbapi.Error


def _pages(log: Log) -> Iterator[tuple[Sequence[StoredEvent], int | None]]:
    first, total = (log.connection.scalar(sa.select(end(events.c.position))) for end in (sa.func.min, sa.func.max))
    if first is not None and first < 1:
        raise Broken(first, "an event was put in ahead of position 1")
    after, size = 0, PAGE
    while True:
        try:
            page = log.page(after, size)
        except driver_errors(log) as error:
            if size == 1:
                raise Broken(after + 1, f"the event cannot be read: {getattr(error, 'orig', error)}") from None
            # The driver refuses the whole page for one bad cell. Row by row, it shows which.
            size = 1
            continue
        if not page:
            return
        yield page, total
        after = page[-1][0]


class _StoredTexts:
    def __init__(self, log: Log, verdict: VerifyResult) -> None:
        self._log = log
        self._verdict = verdict
        self._newest = 0
        self._erased: set[int] = set()
        # A redaction comes after the text that it excuses. One that was tampered with fails in its turn.
        with suppress(*driver_errors(log)):
            for position, version, data in log.connection.execute(_REDACTIONS):
                with suppress(codec.UnreadableEvent, TypeError):
                    if isinstance(event := codec.decode(position, TextsRedacted.type, version, data), TextsRedacted):
                        self._erased.update(event.texts)

    def check(self, rows: Sequence[StoredEvent], decoded: list[Event]) -> None:
        # Most events have no text, and their bytes show that much faster than their fields.
        wanted = [
            (row[0], text)
            for row, event in zip(rows, decoded, strict=False)
            if row[4].find(b'"digest"') > 0
            for text in codec.texts_in(event)
        ]
        ids = {text.id for _, text in wanted}
        stored = {id: text_digest(salt, body) for some in self._rows(ids) for id, salt, body in some}
        for position, text in wanted:
            if stored.get(text.id) != text.digest:
                if text.id in stored:
                    raise altered_text(position, text.id)
                if text.id not in self._erased:
                    raise missing_text(position, text.id)
        new = {id for id in ids if id > self._newest}
        erased = len(new - stored.keys())
        self._verdict.texts = (self._verdict.texts or 0) + len(new) - erased
        self._verdict.redacted += erased
        self._newest = max(new, default=self._newest)

    def _rows(self, ids: set[int]) -> Iterator[Sequence[Any]]:
        """A few at a time, since a text may have megabytes. Ids count up, so most of a page's lie in one range."""
        last = min(max(ids, default=0), self._newest + 2 * len(ids))
        apart = [id for id in ids if not self._newest < id <= last and 0 < id < 2**63]
        queries: list[tuple[sa.Executable, dict[str, object]]] = [(_TEXT_LIST, {"ids": some}) for some in chunks(apart)]
        if last > self._newest:
            queries.append((_TEXT_RANGE, {"first": self._newest + 1, "last": last}))
        for query, parameters in queries:
            with self._log.connection.execute(query, parameters) as result:
                while some := result.cursor.fetchmany(_TEXTS_AT_ONCE):
                    yield some
