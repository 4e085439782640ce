"""What someone with write access to a SQLite home's database could do."""

import json
import sqlite3
from contextlib import closing

from eventlog.chain import GENESIS, link


def tamper(home, script):
    with closing(sqlite3.connect(home.path / "mandated.db")) as database:
        for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            database.execute(f"DROP TRIGGER {name}")
        database.executescript(script)


def forge(home, edit):
    """Let `edit` change the list of events, and compute a flawless chain for the result."""
    with closing(sqlite3.connect(home.path / "mandated.db")) as database:
        rows = database.execute("SELECT type, version, at, data, subject FROM events ORDER BY position").fetchall()
    events = [
        {"type": type, "version": version, "at": at, "data": json.loads(data), "subject": about}
        for type, version, at, data, about in rows
    ]
    edit(events)
    tamper(home, "DELETE FROM events")
    with closing(sqlite3.connect(home.path / "mandated.db")) as database, database:
        head = GENESIS
        for position, event in enumerate(events, 1):
            data = json.dumps(event["data"], separators=(",", ":"), ensure_ascii=False).encode()
            head = link(head, position, event["type"], event["version"], event["at"], data)
            row = position, event["type"], event["version"], event["at"], data, head, event["subject"]
            database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", row)
