"""Reading and appending the log, inside a transaction that the caller owns."""

import os
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Final, NamedTuple

import sqlalchemy as sa

from eventlog import codec
from eventlog.batches import batches
from eventlog.chain import GENESIS, link
from eventlog.database import as_bytes, backend
from eventlog.database.bulk import driver_rows, insert_rows, rows_by_key
from eventlog.events import Event
from eventlog.instants import Instant
from eventlog.schema import events, texts
from eventlog.texts import SALT_BYTES, Text, digest_of

PAGE: Final = 5_000
"""How many rows to read at once, or values to put in one statement. Databases limit the latter."""

StoredEvent = tuple[int, str, int, Instant, bytes, str, str]
"""Position, type, version, time, data, hash and subject, exactly as in the table."""
EventBody = tuple[int, str, int, Instant, bytes]
"""The first five of those, which are all that a fold needs."""


class Head(NamedTuple):
    position: int
    hash: str


class LoggedEvent(NamedTuple):
    position: int
    at: Instant
    event: Event


_c = events.c
_ROWS: Final = sa.select(_c.position, _c.type, _c.version, _c.at, as_bytes(_c.data), _c.hash, _c.subject)
_HEAD: Final = sa.select(_c.position, _c.hash).order_by(_c.position.desc()).limit(1)
_LAST_TIME: Final = sa.select(_c.at).order_by(_c.position.desc()).limit(1)
_ONE: Final = _ROWS.where(_c.position == sa.bindparam("position"))
_AFTER: Final = _ROWS.where(_c.position > sa.bindparam("after")).order_by(_c.position).limit(sa.bindparam("limit"))
_BODIES_AFTER: Final = _AFTER.with_only_columns(*_AFTER.selected_columns[:5])
_ABOUT: Final = _ROWS.where(_c.subject.in_(sa.bindparam("subjects", expanding=True))).order_by(_c.position)
_LAST_ABOUT: Final = sa.select(sa.func.max(_c.position)).where(
    _c.subject == sa.bindparam("subject"), _c.position < sa.bindparam("before")
)
_LAST_TEXT: Final = sa.select(sa.func.max(texts.c.id))
_TEXTS: Final = sa.select(texts.c.id, as_bytes(texts.c.salt), as_bytes(texts.c.body))


def recorded(row: StoredEvent) -> LoggedEvent:
    position, type, version, at, data, _, _ = row
    return LoggedEvent(position, at, codec.decode(position, type, version, data))


class Log:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    def exists(self) -> bool:
        return sa.inspect(self.connection).has_table(events.name)

    def head(self) -> Head:
        return Head(*next(iter(driver_rows(self.connection, _HEAD, {})), (0, GENESIS)))

    def has(self, event: Head) -> bool:
        """Whether the log has this event, and so all that came before it."""
        return not event.position or [row[5] for row in self.page(event.position - 1, 1)] == [event.hash]

    def last_time(self) -> Instant | None:
        at: Instant | None = self.connection.scalar(_LAST_TIME)
        return at

    def append_nothing(self) -> None:
        """Take the lock that appending takes."""
        self.connection.execute(events.insert().from_select(events.c.keys(), events.select().where(sa.false())))

    def page(self, after: int, limit: int = PAGE) -> Sequence[StoredEvent]:
        return driver_rows(self.connection, _AFTER, {"after": after, "limit": limit})

    def bodies(self, after: int, limit: int = PAGE) -> Sequence[EventBody]:
        """Like `page`, and a third faster."""
        return driver_rows(self.connection, _BODIES_AFTER, {"after": after, "limit": limit})

    def pages(self, after: int = 0, through: int | None = None) -> Iterator[Sequence[StoredEvent]]:
        while page := self.page(after, PAGE if through is None else max(0, min(PAGE, through - after))):
            yield page
            after = page[-1][0]

    def row(self, position: int) -> StoredEvent:
        return self.connection.execute(_ONE, {"position": position}).one()

    def read(self, position: int) -> LoggedEvent:
        return recorded(self.row(position))

    def rows_at(self, positions: Iterable[int]) -> list[StoredEvent]:
        found = (rows_by_key(self.connection, _ROWS, _c.position, chunk) for chunk in batches(positions, PAGE))
        return [row for rows in found for row in rows]

    def rows_about(self, subjects: Collection[str]) -> list[StoredEvent]:
        found = (self.connection.execute(_ABOUT, {"subjects": chunk}) for chunk in batches(subjects, PAGE))
        return sorted(row for rows in found for row in rows)

    def about(self, *subjects: str) -> list[LoggedEvent]:
        return [recorded(row) for row in self.rows_about(subjects)]

    def last_about(self, subject: str, before: int) -> LoggedEvent | None:
        found = self.connection.scalar(_LAST_ABOUT, {"subject": subject, "before": before})
        return self.read(found) if found else None

    def last_text_id(self) -> int:
        return self.connection.scalar(_LAST_TEXT) or 0

    def position_at(self, moment: Instant) -> int:
        """The last position that had been written by then."""
        return bisect_right(range(1, self.head().position + 1), moment, key=lambda position: self.row(position)[3])

    def salted_texts(self, ids: Iterable[int]) -> dict[int, tuple[bytes, bytes]]:
        """Salt and body by id. Erased texts are left out."""
        found = (rows_by_key(self.connection, _TEXTS, texts.c.id, chunk) for chunk in batches(ids, PAGE))
        return {id: (salt, body) for rows in found for id, salt, body in rows if body is not None}

    def texts(self, ids: Iterable[int]) -> dict[int, str]:
        return {id: body.decode(errors="replace") for id, (_, body) in self.salted_texts(ids).items()}

    def erase(self, ids: Iterable[int]) -> None:
        for chunk in batches(ids, PAGE):
            self.connection.execute(texts.update().where(texts.c.id.in_(chunk)).values(salt=None, body=None))

    def scrub_texts(self) -> bool:
        """Remove the database's old copies of erased texts. False if a reader still holds them."""
        return backend(self.connection).scrub(self.connection, texts)


class Appender:
    """Extends the chain in memory and writes it in bulk. Make one only under the write lock, so it cannot fork."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self.position, self.hash = Log(connection).head()
        self._last_text: int | None = None
        self._events: list[StoredEvent] = []
        self._texts: list[tuple[int, bytes, bytes]] = []

    @property
    def extent(self) -> tuple[int, int]:
        return self.position, self._last_text or 0

    def append(self, event: Event, at: Instant) -> int:
        self.position = position = self.position + 1
        data = codec.encode(event)
        self.hash = link(self.hash, position, event.type, event.version, at, data)
        self._events.append((position, event.type, event.version, at, data, self.hash, event.subject))
        return position

    def keep(self, text: str) -> Text:
        if self._last_text is None:
            self._last_text = Log(self._connection).last_text_id()
        self._last_text += 1
        salt, body = os.urandom(SALT_BYTES), text.encode(errors="replace")
        self._texts.append((self._last_text, salt, body))
        return Text(self._last_text, digest_of(salt, body))

    def flush(self) -> None:
        insert_rows(self._connection, texts, self._texts)
        insert_rows(self._connection, events, self._events)
        self._events, self._texts = [], []
