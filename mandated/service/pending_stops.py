"""Stops that are not in the log yet. They cancel running work at once, and join each transaction until one commits."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final

import anyio

from eventlog.arrivals import Arrival
from eventlog.events import TicketEnded
from mandated.engine import commands
from mandated.engine.state import Person, Refused, Unknown
from mandated.queries.answers import Json, as_dict
from mandated.queries.earlier_commands import already, latest
from mandated.queries.tickets import ticket_view
from mandated.service.saved_stops import TICKET_ID
from mandated.service.transaction import Transaction

_DELAYED_SECONDS: Final = 1


def ticket_id(given: str) -> str:
    if not re.fullmatch(TICKET_ID, id := given.strip().upper()):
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

    def add_saved(self, saved: Mapping[str, Person]) -> None:
        for ticket, person in saved.items():
            if ticket not in self:
                self.add(PendingStop(ticket, person))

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
