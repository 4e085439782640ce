"""The one writer. Commands that wait together share a transaction and a sync."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

import anyio
import anyio.to_thread
import sqlalchemy as sa

from eventlog.database import backend
from eventlog.events import Event
from eventlog.instants import Instant, instant
from eventlog.untrusted import BadInput
from mandated.engine.state import Installation, Refused, State
from mandated.runtime.home import LockLost, require_projections
from mandated.runtime.transaction import Transaction

T = TypeVar("T")
P = ParamSpec("P")


def wall_clock() -> Instant:
    return instant(datetime.now(UTC))


@dataclass
class _Waiting:
    command: Callable[[Transaction], Any]
    read_ahead: Callable[[Transaction], None] | None
    done: bool = False
    result: Any = None
    error: Exception | None = None


class Writer:
    """Commands run on the event loop and only the sync leaves it, so the next group gathers while the disk works."""

    def __init__(
        self, connection: sa.Connection, installation: Installation, clock: Callable[[], Instant] = wall_clock
    ) -> None:
        self.clock = clock
        self.on_append: Callable[[], None] = lambda: None
        self.rebuilding = False
        self.lost = False
        """The connection that held the lock is gone. Nothing is written through a new one."""
        self._connection = connection
        self._installation = installation
        self._transaction: Transaction | None = None
        self._waiting: list[_Waiting] = []
        self._turn = anyio.Lock()

    async def submit(
        self, command: Callable[[Transaction], T], read_ahead: Callable[[Transaction], None] | None = None
    ) -> T:
        """Returns once all that the command did or saw is durable.

        If another command of its group fails it is run again, so it must change nothing outside the transaction.
        `read_ahead` names the records that it will need, so that the whole group's are loaded in one query.
        """
        mine = _Waiting(command, read_ahead)
        self._waiting.append(mine)
        with anyio.CancelScope(shield=True):
            async with self._turn:
                if not mine.done:
                    group, self._waiting = self._waiting, []
                    await self._commit(group)
        if mine.error:
            raise mine.error
        result: T = mine.result
        return result

    async def decide(
        self, decision: Callable[Concatenate[State, P], Generator[Event, None, T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run one of the Engine's decisions."""
        return await self.submit(lambda state: state.run(decision(state, *args, **kwargs)))

    async def alone(self, work: Callable[[sa.Connection], T]) -> T:
        """Run maintenance in a transaction of its own, off the event loop. It may change any table."""

        def transact() -> T:
            with self._connection.begin():
                return work(self._connection)

        async with self._turn:
            self._require_lock()
            self._transaction = None
            return await anyio.to_thread.run_sync(transact)

    async def scrub(self, table: sa.Table) -> bool:
        """Remove the old copies of erased rows. False if a reader still holds them."""
        async with self._turn:
            self._require_lock()
            return await anyio.to_thread.run_sync(backend(self._connection).scrub, self._connection, table)

    def _require_lock(self) -> None:
        self.lost = self.lost or self._connection.invalidated
        if self.lost:
            raise LockLost

    async def _commit(self, group: list[_Waiting]) -> None:
        try:
            self._require_lock()
            self._connection.begin()
            state = self._state()
            before = state.position
            for each in group:
                if each.read_ahead:
                    each.read_ahead(state)
            for each in group:
                self._attempt(state, each)
            state.flush()
            if state.position == before:
                self._connection.commit()
            else:
                await anyio.to_thread.run_sync(self._connection.commit)
                self.on_append()
        except Exception as error:
            self._transaction = None
            self.lost = self.lost or self._connection.invalidated
            self._connection.rollback()
            if len(group) == 1:
                group[0].error = error
            else:
                for each in group:
                    await self._commit([each])
        for each in group:
            each.done = True

    def _state(self) -> Transaction:
        if self._transaction is None or not self._transaction.is_current():
            require_projections(self._connection)
            self._transaction = Transaction(self._connection, self._installation)
        self._transaction.now = self.clock()
        return self._transaction

    @staticmethod
    def _attempt(state: Transaction, waiting: _Waiting) -> None:
        extent, waiting.error = state.extent, None
        try:
            waiting.result = waiting.command(state)
        except (Refused, BadInput) as refusal:
            if state.extent != extent:
                raise
            waiting.error = refusal
