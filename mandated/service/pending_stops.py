"""Stops that are not in the log yet. They cancel running work at once, and join each transaction until one commits.

One that cannot be written soon is also saved as a file in the home, so that it survives a restart.
"""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final
from urllib.parse import quote, unquote

import anyio
import msgspec

from eventlog.arrivals import Arrival
from eventlog.events import TicketEnded
from mandated.engine import commands
from mandated.engine.state import Person, Refused, Unknown
from mandated.home.restore_journal import sync
from mandated.queries.answers import Json, as_dict
from mandated.queries.earlier_commands import already, latest
from mandated.queries.tickets import ticket_view
from mandated.service.transaction import Transaction

_TICKET: Final = "T-[0-9]{1,18}"
_FILE: Final = re.compile(rf"pending-stop\.({_TICKET})\.(.*)")
_ACTOR_CHARACTERS: Final = 200
_DELAYED_SECONDS: Final = 1


def ticket_id(given: str) -> str:
    if not re.fullmatch(_TICKET, id := given.strip().upper()):
        raise Unknown(f"there is no Ticket {given}")
    return id


@dataclass(eq=False)
class PendingStop:
    ticket: str | None
    """None for a stop message itself, which can withdraw a waiting request even if it ends no Ticket."""
    person: Person
    message: Callable[[Transaction], None] | None = None
    """Stores and decides the stop message, if that is what gave the stop."""
    outcome: Json | Refused | None = None

    def record(self, state: Transaction) -> None:
        if self.message:
            self.message(state)
        if self.ticket:
            before = state.position
            try:
                state.run(commands.stop(state, self.ticket, self.person))
                ticket = ticket_view(state, state.tickets[self.ticket])
                self.outcome = as_dict(ticket) | {"changed": state.position > before}
                if state.position == before:
                    state.flush_log()
                    first = latest(state, self.ticket, TicketEnded)
                    self.outcome["message"] = already(f"{self.ticket} was stopped already", first, self.person.reason)
            except Refused as refusal:
                self.outcome = refusal


class PendingStops:
    def __init__(self) -> None:
        self.waiting: list[PendingStop] = []
        self.publishing: set[str] = set()
        """The Tickets whose push or pull request has begun to go out. It is too late to cancel those."""
        self._scopes: dict[str, anyio.CancelScope] = {}
        self._being_stored: dict[object, tuple[float, Sequence[Arrival], Person | None]] = {}

    def __contains__(self, ticket: str) -> bool:
        return any(stop.ticket == ticket for stop in self.waiting)

    def add(self, stop: PendingStop) -> bool:
        """Returns whether it ended work that was under way."""
        self.waiting.append(stop)
        return stop.ticket is not None and self.cancel(stop.ticket)

    def cancel(self, ticket: str, after_seconds: float = 0) -> bool:
        scope = self._scopes.get(ticket)
        if scope is None or ticket in self.publishing:
            return False
        if after_seconds:
            scope.deadline = min(scope.deadline, anyio.current_time() + after_seconds)
        else:
            scope.cancel()
        return True

    def add_saved(self, saved: Sequence[PendingStop]) -> None:
        for stop in saved:
            if stop.ticket and stop.ticket not in self:
                self.add(stop)

    @contextmanager
    def cancelling(self, ticket: str) -> Iterator[anyio.CancelScope]:
        """A scope for the Ticket's work, which a stop cancels."""
        with anyio.CancelScope() as scope:
            self._scopes[ticket] = scope
            if ticket in self:
                scope.cancel()
            try:
                yield scope
            finally:
                del self._scopes[ticket]
                self.publishing.discard(ticket)

    @contextmanager
    def storing(self, arrivals: Sequence[Arrival], by: Person | None) -> Iterator[None]:
        """Wraps the storing of messages. If that takes long, the watchdog looks for a stop among them."""
        self._being_stored[key := object()] = time.monotonic(), arrivals, by
        try:
            yield
        finally:
            self._being_stored.pop(key, None)

    def delayed_messages(self) -> list[tuple[Sequence[Arrival], Person | None]]:
        """The batches that are taking long to store. Each is returned only once."""
        late = [key for key, (since, *_) in self._being_stored.items() if time.monotonic() - since > _DELAYED_SECONDS]
        return [self._being_stored.pop(key)[1:] for key in late]


def save(home: Path, ticket: str, person: Person) -> bool:
    """The name says who stopped what, because a full disk usually still takes an empty file. The rest is inside."""
    path = home / f"pending-stop.{ticket}.{quote(person.actor, safe=':@')[:_ACTOR_CHARACTERS]}"
    with suppress(OSError):
        with suppress(OSError), path.open("xb", buffering=0) as file:
            file.write(msgspec.json.encode(person))
            os.fsync(file.fileno())
        sync(home)
    return path.exists()


def saved(home: Path) -> list[PendingStop]:
    found = []
    for path, ticket, actor in _files(home):
        person = Person(actor)
        with suppress(OSError, ValueError):
            person = msgspec.json.decode(path.read_bytes(), type=Person)
        found.append(PendingStop(ticket, person))
    return found


def remove_saved(home: Path, recorded: Sequence[PendingStop]) -> None:
    tickets = {stop.ticket for stop in recorded}
    for path, ticket, _ in _files(home):
        if ticket in tickets:
            with suppress(OSError):
                path.unlink()


def _files(home: Path) -> list[tuple[Path, str, str]]:
    names = (_FILE.fullmatch(path.name) for path in sorted(home.glob("pending-stop.*")))
    return [(home / name[0], name[1], unquote(name[2])) for name in names if name]
