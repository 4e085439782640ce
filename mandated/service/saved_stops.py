"""A stop that cannot be written to the log soon is saved as a file in the home, so that it survives a restart."""

import os
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Final
from urllib.parse import quote, unquote

import msgspec

from mandated.engine.state import Person
from mandated.home.restore_journal import sync

TICKET_ID: Final = "T-[0-9]{1,18}"
_FILE: Final = re.compile(rf"pending-stop\.({TICKET_ID})\.(.*)")
_ACTOR_CHARACTERS: Final = 200


def save(home: Path, ticket: str, person: Person) -> bool:
    """The name says who stopped what, because a full disk usually still takes an empty file. The rest is inside."""
    path = home / f"pending-stop.{ticket}.{quote(person.actor, safe=':@')[:_ACTOR_CHARACTERS]}"
    with suppress(OSError):
        with suppress(OSError), path.open("xb", buffering=0) as file:
            file.write(msgspec.json.encode(person))
            os.fsync(file.fileno())
        sync(home)
    return path.exists()


def saved(home: Path) -> dict[str, Person]:
    """Who stopped each Ticket."""
    found: dict[str, Person] = {}
    for path, ticket, actor in _files(home):
        person = Person(actor)
        with suppress(OSError, ValueError):
            person = msgspec.json.decode(path.read_bytes(), type=Person)
        found.setdefault(ticket, person)
    return found


def remove_saved(home: Path, tickets: Container[str | None]) -> None:
    for path, ticket, _ in _files(home):
        if ticket in tickets:
            with suppress(OSError):
                path.unlink()


def _files(home: Path) -> list[tuple[Path, str, str]]:
    names = (_FILE.fullmatch(path.name) for path in sorted(home.glob("pending-stop.*")))
    return [(home / name[0], name[1], unquote(name[2])) for name in names if name]
