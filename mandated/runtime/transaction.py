"""The Engine's state, over the open transaction."""

from collections.abc import Generator, Iterable, Sequence
from typing import Final, TypeVar

import sqlalchemy as sa

from eventlog.events import Event
from eventlog.instants import Instant
from eventlog.store import Appender
from eventlog.texts import Text
from mandated.audit.snapshot import Snapshot
from mandated.engine.state import Installation
from projections.folds import fold
from projections.records import Input, Thread, Ticket, Trigger
from projections.tables import LIVE

T = TypeVar("T")

_NO_LIMIT: Final = 2**62
_trigger, _input, _ticket = LIVE.triggers.c, LIVE.inputs.c, LIVE.tickets.c
_on_thread = sa.and_(
    _trigger.thread.in_(sa.bindparam("names", expanding=True)),
    _trigger.position < sa.bindparam("before"),
    _trigger.backfilled == sa.false(),
)

_STOPS: Final = LIVE.triggers.select.where(_trigger.queue == sa.literal_column("'stop'")).order_by(_trigger.position)
_QUEUED: Final = (
    LIVE.triggers.select.where(_on_thread, _trigger.queue.is_not(None), _trigger.position > sa.bindparam("after"))
    .order_by(_trigger.position)
    .limit(sa.bindparam("limit"))
)
_LATEST: Final = LIVE.triggers.select.where(_on_thread).order_by(_trigger.position.desc()).limit(sa.bindparam("limit"))
_COUNT: Final = sa.select(sa.func.count()).where(_on_thread)
_INPUTS: Final = LIVE.inputs.select.where(_input.ticket == sa.bindparam("ticket")).order_by(_input.id)
_DUE: Final = _INPUTS.where(_input.due == sa.true())
_OWNED: Final = _INPUTS.where(_input.owned == sa.true())
_RUNNING: Final = LIVE.tickets.select.where(_ticket.running == sa.true()).order_by(_ticket.number)


class Transaction(Snapshot):
    """Appends and folds in step. It is kept from one transaction to the next while nobody else has written."""

    def __init__(self, connection: sa.Connection, installation: Installation) -> None:
        super().__init__(connection)
        self.installation = installation
        self.now: Instant = ""
        self._appender = Appender(connection)

    @property
    def position(self) -> int:
        return self._appender.position

    @property
    def extent(self) -> tuple[int, int]:
        """Grows with every event and every text."""
        return self._appender.extent

    def is_current(self) -> bool:
        return self.log.head() == (self._appender.position, self._appender.hash)

    def run(self, decision: Generator[Event, None, T]) -> T:
        append, now = self._appender.append, self.now
        while True:
            try:
                event = next(decision)
            except StopIteration as end:
                result: T = end.value
                return result
            fold(self, event, append(event, now), now)

    def keep(self, text: str) -> Text:
        kept = self._appender.keep(text)
        self._texts[kept.id] = text
        return kept

    def event(self, position: int) -> Event:
        self.flush_log()
        return super().event(position)

    def flush_log(self) -> None:
        """Make the events appended so far readable through `log`."""
        self._appender.flush()

    def flush(self) -> None:
        self.flush_log()
        super().flush()

    def queued(
        self, thread: Thread, *, after: int = 0, before: int | None = None, limit: int | None = None
    ) -> Sequence[Trigger]:
        bounds = {"after": after, "before": before or _NO_LIMIT, "limit": limit or _NO_LIMIT}
        return self.triggers.find(_QUEUED, {"names": thread.names, **bounds})

    def waiting_stops(self) -> Sequence[Trigger]:
        return self.triggers.find(_STOPS) if self.ledger.waiting_stops else ()

    def latest_triggers(
        self, thread: Thread, limit: int, *, before: int | None = None
    ) -> tuple[Sequence[Trigger], int]:
        latest = self.triggers.find(_LATEST, {"names": thread.names, "before": before or _NO_LIMIT, "limit": limit})
        if len(latest) < limit:
            return latest[::-1], 0
        return latest[::-1], self.connection.scalar(_COUNT, {"names": thread.names, "before": latest[-1].position}) or 0

    def due_inputs(self, ticket: Ticket) -> Sequence[Input]:
        return self.inputs.find(_DUE, {"ticket": ticket.id})

    def owned_inputs(self, ticket: Ticket) -> Sequence[Input]:
        owned = self.inputs.find(_OWNED, {"ticket": ticket.id})
        self.triggers.prefetch(input.trigger for input in owned if input.trigger)
        return owned

    def running_tickets(self) -> Iterable[Ticket]:
        return self.tickets.find(_RUNNING)
