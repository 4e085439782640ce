"""The Engine's state, over the open transaction."""

from collections.abc import Generator
from typing import TypeVar

import sqlalchemy as sa

from eventlog.events import Event
from eventlog.instants import Instant
from eventlog.store import Appender
from eventlog.texts import Text
from mandated.engine.state import Configuration
from projections.folds import fold
from projections.queries.engine_reads import EngineReads

T = TypeVar("T")


class Transaction(EngineReads):
    """Folds each event as it appends it. The writer reuses it, with its cache, until someone else writes."""

    max_cached = 20_000

    def __init__(self, connection: sa.Connection, installation: Configuration) -> None:
        super().__init__(connection)
        self.installation = installation
        self.now: Instant = ""
        self.ahead = 0.0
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
        """Append the decision's events, and return its result."""
        while True:
            try:
                event = next(decision)
            except StopIteration as end:
                result: T = end.value
                return result
            self.append(event)

    def append(self, event: Event) -> None:
        fold(self, event, self._appender.append(event, self.now), self.now)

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
