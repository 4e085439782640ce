"""Finds events by type, subject, position and time, in memory that does not grow with the log."""

from collections.abc import Iterator, Sequence
from typing import Final

import sqlalchemy as sa

from eventlog.database import as_bytes
from eventlog.instants import Instant
from eventlog.schema import events
from eventlog.store import PAGE, Log, StoredEvent

_LAST: Final = 2**63 - 1


def find_events(
    log: Log,
    *,
    types: Sequence[str],
    subject: str | None,
    positions: tuple[int | None, int | None],
    times: tuple[Instant | None, Instant | None],
    limit: int | None,
) -> Iterator[StoredEvent]:
    """The latest `limit` matches, oldest first. Both positions are included; the second time is not."""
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
    type, at, hash, subject_of = (sa.cast(column, sa.Text) for column in (c.type, c.at, c.hash, c.subject))
    rows = sa.select(c.position, type, c.version, at, as_bytes(c.data), hash, subject_of).where(*where)
    while page := log.connection.execute(rows.where(c.position > after).order_by(c.position).limit(PAGE)).all():
        yield from page
        after = page[-1][0]
