"""What the product is measured against: the `eventsourcing` library as the peer, and raw `sqlite3` as the limit.

One command is two events, or six for one in five, with about 300 bytes of text in each. Both sync every commit.
The peer writes no hashes and no projections; the limit writes a hash chain and three rows for each command.
"""

import sqlite3
from hashlib import sha256
from itertools import count
from time import perf_counter
from typing import NamedTuple
from uuid import UUID

import msgspec
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

TEXT = "the quick brown fox " * 16


class Rates(NamedTuple):
    """Per second."""

    single: float
    grouped: float
    replay: float


def events_of(command):
    return 6 if command % 5 == 0 else 2


class Conversation(Aggregate):
    @event("Began")
    def __init__(self, author: str, text: str) -> None:
        self.author, self.text = author, text

    @event("Continued")
    def go_on(self, author: str, text: str) -> None:
        self.author, self.text = author, text


class Peer:
    def __init__(self, path):
        self._app = Application[UUID]({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)})
        with self._app.factory.datastore.transaction(commit=False) as cursor:
            cursor.execute("PRAGMA synchronous")
            assert cursor.fetchone()[0] == 2, "the peer has to sync as fully as the product"
        self.close = self._app.close

    def commit(self, commands):
        conversations = [Conversation(f"person-{command % 50}", TEXT) for command in commands]
        for conversation, command in zip(conversations, commands, strict=True):
            for _ in range(events_of(command) - 1):
                conversation.go_on(conversation.author, TEXT)
        self._app.save(*conversations)

    def replay(self):
        written, seen, decode = {}, 0, self._app.mapper.to_domain_event
        while page := self._app.recorder.select_notifications(start=seen + 1, limit=1_000):
            for each in map(decode, page):
                written[each.author] = written.get(each.author, 0) + len(each.text)
            seen = page[-1].id
        return seen


class _Said(msgspec.Struct):
    author: str
    text: str


class Limit:
    def __init__(self, path):
        self._db, self._hash = sqlite3.connect(path), b""
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE log (position INTEGER PRIMARY KEY, hash BLOB, data BLOB);"
            "CREATE TABLE rows (name TEXT PRIMARY KEY, command INTEGER);"
        )
        self.close = self._db.close

    def commit(self, commands):
        log = []
        for command in commands:
            for _ in range(events_of(command)):
                data = msgspec.json.encode(_Said(f"person-{command % 50}", TEXT))
                self._hash = sha256(self._hash + data).digest()
                log.append((self._hash, data))
        rows = [(name, n) for n in commands for name in (f"thread {n}", f"decision {n}", f"person {n % 50}")]
        with self._db:
            self._db.executemany("INSERT INTO log (hash, data) VALUES (?, ?)", log)
            self._db.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", rows)

    def replay(self):
        written, seen, decode = {}, 0, msgspec.json.Decoder(_Said).decode
        for position, data in self._db.execute("SELECT position, data FROM log ORDER BY position"):
            each, seen = decode(data), position
            written[each.author] = written.get(each.author, 0) + len(each.text)
        return seen


def measure(kind, path):
    store, numbers = kind(path), count(1)

    def rate(commands, group):
        start = perf_counter()
        for _ in range(commands // group):
            store.commit([next(numbers) for _ in range(group)])
        return commands / (perf_counter() - start)

    single, grouped, start = rate(1_000, 1), rate(10_000, 100), perf_counter()
    replay = (store.replay() + store.replay()) / (perf_counter() - start)
    store.close()
    return Rates(single, grouped, replay)
