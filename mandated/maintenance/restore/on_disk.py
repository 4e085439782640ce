"""What a restore has to remember of the replaced log. After an old backup, that is more than fits into memory."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Final, Generic, TypeVar

from eventlog import codec, events
from eventlog.store import LoggedEvent
from mandated.home.folder import NotReady
from projections.snapshot import Snapshot

K = TypeVar("K", int, str)
V = TypeVar("V")

_BETWEEN_FLUSHES: Final = 500


def flushing(state: Snapshot, items: Iterable[V]) -> Iterator[V]:
    """Writes the changes now and then. That may empty the cache, so keep no record from one item to the next."""
    for number, item in enumerate(items, 1):
        yield item
        if number % _BETWEEN_FLUSHES == 0:
            state.flush()


def ticket_of(event: events.Event) -> str | None:
    return event.ticket if isinstance(event, events.TicketEvent | events.ReplyEvent) else None


@contextmanager
def explaining_failed_files() -> Iterator[None]:
    """Only these files fail with the driver's own errors. Those of a log come wrapped by SQLAlchemy."""
    try:
        yield
    except sqlite3.OperationalError as error:
        advice = "set SQLITE_TMPDIR to a folder with more room, and try again"
        raise NotReady(f"nothing was restored, because a temporary file failed ({error}); {advice}") from None


def _temporary_database(owner: object, schema: str) -> sqlite3.Connection:
    """Without a name, SQLite uses a file that no other process can find, and that is gone even after a kill."""
    database = sqlite3.connect("", check_same_thread=False)
    weakref.finalize(owner, database.close)
    database.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return database


class DictOnDisk(Generic[K, V]):
    def __init__(self) -> None:
        self._database = _temporary_database(self, "CREATE TABLE items (key PRIMARY KEY, value)")

    def __setitem__(self, key: K, value: V) -> None:
        self._database.execute("REPLACE INTO items VALUES (?, ?)", (key, pickle.dumps(value)))

    def __contains__(self, key: K) -> bool:
        return bool(self._database.execute("SELECT 1 FROM items WHERE key = ?", (key,)).fetchall())

    def get(self, key: K) -> V | None:
        found = self._database.execute("SELECT value FROM items WHERE key = ?", (key,)).fetchall()
        return pickle.loads(found[0][0]) if found else None


class EventsOnDisk:
    """Events are always read in the order of their positions."""

    def __init__(self) -> None:
        self._database = _temporary_database(
            self,
            "CREATE TABLE events (position INTEGER PRIMARY KEY, at, type, version, data, ticket);"
            "CREATE INDEX by_type ON events (type);"
            "CREATE INDEX by_ticket ON events (ticket) WHERE ticket IS NOT NULL",
        )

    def add(self, each: LoggedEvent) -> None:
        position, at, event = each
        row = position, at, event.type, event.version, codec.encode(event), ticket_of(event)
        self._database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", row)

    def clear(self) -> None:
        self._database.execute("DELETE FROM events")

    def __iter__(self) -> Iterator[LoggedEvent]:
        return self._where("TRUE")

    def at(self, position: int) -> LoggedEvent:
        [found] = self._where("position = ?", position)
        return found

    def of_kind(self, *kinds: type[events.Event]) -> Iterator[LoggedEvent]:
        types = [name for name, kind in codec.EVENT_TYPES.items() if issubclass(kind, kinds)]
        return self._where(f"type IN ({', '.join('?' * len(types))})", *types)

    def of_ticket(self, id: str) -> list[LoggedEvent]:
        return list(self._where("ticket = ?", id))

    def tickets(self) -> list[str]:
        return [id for (id,) in self._database.execute("SELECT DISTINCT ticket FROM events WHERE ticket IS NOT NULL")]

    def _where(self, condition: str, *values: object) -> Iterator[LoggedEvent]:
        query = f"SELECT position, at, type, version, data FROM events WHERE {condition} ORDER BY position"
        for position, at, type, version, data in self._database.execute(query, values):
            yield LoggedEvent(position, at, codec.decode(position, type, version, data))
