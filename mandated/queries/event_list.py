"""The log's events, filtered, in memory that does not grow with the log."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Final

import msgspec
import sqlalchemy as sa

from eventlog.codec import EVENT_TYPES
from eventlog.database import as_bytes
from eventlog.instants import Instant
from eventlog.schema import events
from eventlog.store import PAGE, Log, StoredEvent
from eventlog.untrusted import BadInput

_LAST: Final = 2**63 - 1
_c = events.c


class EventFilter(msgspec.Struct, frozen=True, kw_only=True):
    types: tuple[str, ...] = ()
    """Whole names, or families such as `ticket`."""
    subject: str | None = None
    first: int | None = None
    last: int | None = None
    since: Instant | None = None
    until: Instant | None = None
    limit: int | None = None
    """Only the latest that many."""


def list_events(log: Log, wanted: EventFilter) -> Iterator[StoredEvent]:
    """Oldest first."""
    where = [_c.position <= min(wanted.last or _LAST, _LAST)]
    if wanted.types:
        where.append(_c.type.in_([name for given in wanted.types for name in _types_named(given)]))
    if wanted.subject is not None:
        subject = wanted.subject.encode(errors="replace").decode().strip()
        where.append(_c.subject == (subject if ":" in subject or "-" not in subject else subject.upper()))
    if wanted.since:
        where.append(_c.at >= wanted.since)
    if wanted.until:
        where.append(_c.at < wanted.until)
    after = min(wanted.first or 1, _LAST) - 1
    if wanted.limit:
        latest = sa.select(_c.position).where(*where, _c.position > after).order_by(_c.position.desc())
        after = log.connection.scalar(latest.offset(min(wanted.limit, _LAST)).limit(1)) or after
    # A tampered cell can be of any type, and an auditor has to be able to look at it.
    type, at, hash, subject_of = (sa.cast(column, sa.Text) for column in (_c.type, _c.at, _c.hash, _c.subject))
    rows = sa.select(_c.position, type, _c.version, at, as_bytes(_c.data), hash, subject_of).where(*where)
    while page := log.connection.execute(rows.where(_c.position > after).order_by(_c.position).limit(PAGE)).all():
        yield from page
        after = page[-1][0]


def _types_named(given: str) -> list[str]:
    family = given.strip().lower().removesuffix("*").removesuffix(".")
    if found := [name for name in EVENT_TYPES if family in (name, name.partition(".")[0])]:
        return found
    nearest = get_close_matches(family, EVENT_TYPES, 1, cutoff=0)[0]
    raise BadInput(f"there is no event type `{given}`; the nearest is `{nearest}`")
