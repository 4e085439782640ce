"""The queries for a log that may be damaged or tampered with, where any cell can hold anything."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Final

import sqlalchemy as sa

from eventlog import codec
from eventlog.batches import batches
from eventlog.database import as_bytes
from eventlog.events import TextsRedacted
from eventlog.instants import Instant
from eventlog.schema import events, texts
from eventlog.store import PAGE, Log, StoredEvent

_TEXTS_AT_ONCE: Final = 25
_TEXTS: Final = sa.select(texts.c.id, as_bytes(texts.c.salt), as_bytes(texts.c.body)).where(texts.c.body.is_not(None))
_TEXT_RANGE: Final = _TEXTS.where(texts.c.id.between(sa.bindparam("first"), sa.bindparam("last")))
_TEXT_LIST: Final = _TEXTS.where(texts.c.id.in_(sa.bindparam("ids", expanding=True)))
_REDACTIONS: Final = sa.select(events.c.position, events.c.version, as_bytes(events.c.data)).where(
    events.c.subject == "texts", events.c.type == TextsRedacted.type
)
# In SQLite, a cell may hold bytes that are not UTF-8.
_ANY_TEXT: Final = sa.Text().with_variant(sa.LargeBinary(), "sqlite")
_LAST: Final = 2**63 - 1


def driver_errors(log: Log) -> tuple[type[Exception], ...]:
    return sa.exc.DBAPIError, log.connection.dialect.loaded_dbapi.Error


def first_and_last_position(log: Log) -> tuple[int | None, int | None]:
    first, last = (log.connection.scalar(sa.select(end(events.c.position))) for end in (sa.func.min, sa.func.max))
    return first, last


def redacted_text_ids(log: Log, after: int = 0) -> set[int]:
    """Skips a redaction that cannot be read. The check of the chain reports that one."""
    erased: set[int] = set()
    with suppress(*driver_errors(log)):
        for position, version, data in log.connection.execute(_REDACTIONS.where(events.c.position > after)):
            with suppress(codec.UnreadableEvent, TypeError):
                if isinstance(event := codec.decode(position, TextsRedacted.type, version, data), TextsRedacted):
                    erased.update(event.texts)
    return erased


def stream_texts(log: Log, ids: set[int]) -> Iterator[tuple[int, bytes | None, bytes]]:
    """Id, salt and body of these texts and perhaps some others, a few at a time, since a text may have megabytes.

    Ids count up, so one range query finds most of a page's texts.
    """
    possible = [id for id in ids if 0 < id < 2**63]
    if not possible:
        return
    last = max(possible)
    first = min(id for id in possible if id > last - 2 * len(possible))
    older = batches((id for id in possible if id < first), PAGE)
    queries: list[tuple[sa.Executable, dict[str, object]]] = [(_TEXT_LIST, {"ids": some}) for some in older]
    queries.append((_TEXT_RANGE, {"first": first, "last": last}))
    for query, parameters in queries:
        with log.connection.execute(query, parameters) as result:
            while some := result.cursor.fetchmany(_TEXTS_AT_ONCE):
                yield from some


def find_events(
    log: Log,
    *,
    types: Sequence[str],
    subject: str | None,
    positions: tuple[int | None, int | None],
    times: tuple[Instant | None, Instant | None],
    limit: int | None,
) -> Iterator[StoredEvent]:
    """The latest `limit` matches, oldest first, read page by page. Both positions are included; the end time is not."""
    c, (first, last), (since, until) = events.c, positions, times
    where = [c.position <= min(last or _LAST, _LAST)]
    if types:
        where.append(c.type.in_(types))
    if subject is not None:
        where.append(c.subject == subject)
    if since:
        where.append(c.at >= since)
    if until:
        where.append(c.at < until)
    after = min(first or 1, _LAST) - 1
    if limit:
        latest = sa.select(c.position).where(*where, c.position > after).order_by(c.position.desc())
        after = log.connection.scalar(latest.offset(min(limit, _LAST)).limit(1)) or after
    # A tampered cell can be of any type, and an auditor has to be able to look at it.
    type, at, hash, subject_of = (sa.cast(column, _ANY_TEXT) for column in (c.type, c.at, c.hash, c.subject))
    rows = sa.select(c.position, type, c.version, at, as_bytes(c.data), hash, subject_of).where(*where)
    while page := log.connection.execute(rows.where(c.position > after).order_by(c.position).limit(PAGE)).all():
        for position, its_type, version, its_time, data, its_hash, about in page:
            yield position, _text(its_type), version, _text(its_time), data, _text(its_hash), _text(about)
        after = page[-1][0]


def _text(cell: bytes | str) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else cell
