"""The only writer of the log. Commands that wait at the same time share one transaction (group commit)."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread
import sqlalchemy as sa
from anyio.abc import TaskGroup

from eventlog.database import backend
from eventlog.instants import Instant
from eventlog.store import Log
from eventlog.untrusted import BadInput
from mandated.engine.state import Refused
from mandated.home.clock import LogClock, wall_clock
from mandated.home.failures import explain, log_failure
from mandated.home.folder import LockLost, NotReady, require_projections
from mandated.home.installation import Installation
from mandated.service import saved_stops
from mandated.service.pending_stops import PendingStop, PendingStops
from mandated.service.transaction import Transaction
from projections.snapshot import Snapshot

T = TypeVar("T")

_STALLED_SECONDS: Final = 4
_MAINTENANCE_SECONDS: Final = 20
"""How long `try_submit` waits behind a step of a rebuild or redaction."""
_LARGE_GROUP: Final = 64
"""One of this size waits for no more commands."""


class Unwritable(NotReady):
    """The disk is full, or the database is locked or gone. Any other command would have failed too."""


@dataclass(eq=False)
class _Submitted:
    command: Callable[[Transaction], Any]
    read_ahead: Callable[[Transaction], None] | None
    done: bool = False
    result: Any = None
    error: Exception | None = None


class _Group(NamedTuple):
    commands: list[_Submitted]
    ended: anyio.Event


class Writer:
    """Transactions run in a thread, one at a time, so neither a lock nor a slow disk blocks the event loop."""

    def __init__(
        self, connection: sa.Connection, installation: Installation, clock: Callable[[], Instant] = wall_clock
    ) -> None:
        self.home = installation.home
        self.clock = LogClock(clock)
        self.stops = PendingStops()
        self.stops.add_saved(saved_stops.saved(self.home.path))
        self.on_append: Callable[[int], None] = lambda position: None
        self.ask_for_pass: Callable[[], None] = lambda: None
        self.end_pause: Callable[[], None] = lambda: None
        """The main loop pauses under load and after a failure. A stop message does not wait for that."""
        self.background: TaskGroup | None = None
        """A running service's tasks. `try_submit` runs there, so that it can return while the database hangs."""
        self.applies = 0
        """Counts each `policy apply`, even of the version in force, since each has the teams read again."""
        self.rebuilding = False
        self.lost = False
        """The connection that held the lock is gone. Nothing is written through a new one."""
        self.failure: str | None = None
        """Why the latest write failed, until one succeeds."""
        self._connection = connection
        self.installation = installation
        self._transaction: Transaction | None = None
        self._next_group: _Group | None = None
        self._lock = anyio.Lock(fast_acquire=True)
        self._one_thread = anyio.CapacityLimiter(1)
        self._connection_in_use = threading.Lock()
        self._began_at: float | None = None

    @property
    def trouble(self) -> str | None:
        """Why the log cannot be written at the moment."""
        return self.failure or self._stall()

    async def submit(
        self, command: Callable[[Transaction], T], read_ahead: Callable[[Transaction], None] | None = None
    ) -> T:
        """Returns once everything that the command wrote or read is durable.

        The command runs in the writer's thread, and runs again if another command of its group fails. So it must change
        nothing outside the transaction, and must copy any collection that the event loop changes before iterating.
        `read_ahead` names the records that it will need, so that the whole group's are loaded in one query.
        """
        mine = _Submitted(command, read_ahead)
        with anyio.CancelScope(shield=True):
            if group := self._next_group:
                group.commands.append(mine)
                await group.ended.wait()
            else:
                await self._lead(_Group([mine], anyio.Event()))
        if mine.error or not mine.done:
            raise mine.error or NotReady("the service is ending; check whether the command took effect")
        result: T = mine.result
        return result

    async def read(self, query: Callable[[Snapshot], T]) -> T:
        """Read what is committed, through another connection. It works while the log cannot be written."""

        def read() -> T:
            with self.home.snapshot() as state:
                return query(state)

        return await anyio.to_thread.run_sync(read, abandon_on_cancel=True)

    async def try_submit(self, command: Callable[[Transaction], object]) -> str | None:
        """Like `submit`, but it does not wait for a stalled database. Returns None if it was written, or why not."""
        causes: list[str] = []
        tried = anyio.Event()

        async def attempt() -> None:
            try:
                await self.submit(command)
            except Exception as error:
                causes.append(explain(error) or log_failure("a write", error))
            tried.set()

        if stall := self._stall():
            return stall
        if self.background is None:
            await attempt()
        else:
            self.background.start_soon(attempt)
        deadline = anyio.current_time() + _MAINTENANCE_SECONDS
        while not (tried.is_set() or self._stall() or anyio.current_time() > deadline):
            with anyio.move_on_after(0.2):
                await tried.wait()
        return next(iter(causes), None) if tried.is_set() else self.trouble or "maintenance is holding the log"

    async def alone(self, work: Callable[[sa.Connection], T]) -> T:
        """Run maintenance in a transaction of its own. It may change any table."""

        def transact() -> T:
            with self._connection.begin():
                return work(self._connection)

        async with self._lock:
            self._transaction = None
            return await self._in_thread(transact)

    async def scrub_texts(self) -> bool:
        async with self._lock:
            return await self._in_thread(Log(self._connection).scrub_texts)

    def _stall(self) -> str | None:
        if self._began_at is None or (seconds := time.monotonic() - self._began_at) < _STALLED_SECONDS:
            return None
        return f"the database has kept a write waiting for {seconds:.0f} s; another program may hold a lock on it"

    async def _in_thread(self, work: Callable[[], T]) -> T:
        def use_connection() -> T:
            with self._connection_in_use:
                return work()

        if self.lost:
            raise LockLost
        try:
            return await anyio.to_thread.run_sync(use_connection, limiter=self._one_thread)
        finally:
            # Ctrl-C cancels even a shielded task, and the connection must not be closed in mid-transaction.
            with self._connection_in_use:
                self.lost = self.lost or self._connection.invalidated

    async def _lead(self, group: _Group) -> None:
        """The first command of a group waits for its turn, and commits for all that have joined by then."""
        self._next_group = group
        try:
            async with self._lock:
                await _let_others_join(group)
                self._next_group = None
                await self._commit(group.commands)
        finally:
            if self._next_group is group:
                self._next_group = None
            group.ended.set()

    async def _commit(self, group: list[_Submitted]) -> None:
        stops, self._began_at = list(self.stops.waiting), time.monotonic()
        try:
            grown_to = await self._in_thread(partial(self._transact, group, stops))
        except Exception as error:
            self._transaction = None
            if isinstance(error, OSError) or backend(self._connection).cannot_write(error):
                cause = error.orig if isinstance(error, sa.exc.DBAPIError) else explain(error)
                self.failure = f"the log cannot be written ({cause})"
                error = LockLost() if self.lost else Unwritable(self.failure)
            if len(group) == 1 or isinstance(error, Unwritable | LockLost):
                for each in group:
                    each.error = error
            else:
                for each in group:
                    await self._commit([each])
        else:
            del self.stops.waiting[: len(stops)]
            if grown_to:
                self.failure = None
                self.on_append(grown_to)
        finally:
            self._began_at = None
        for each in group:
            each.done = True

    def _transact(self, group: list[_Submitted], stops: list[PendingStop]) -> int | None:
        """Returns the position of the last event that it appended."""
        backend(self._connection).require_in_place(self._connection)
        try:
            self._connection.begin()
            state = self._state()
            before = state.position
            for stop in stops:
                if not stop.message:
                    stop.record(state)
            for each in group:
                if each.read_ahead:
                    each.read_ahead(state)
            for each in group:
                self._attempt(state, each)
            # A stop message must not overtake the messages that came before it, which may be in this group.
            for stop in stops:
                if stop.message:
                    stop.record(state)
            state.flush()
            appended = state.position > before
            self.clock.save(self._connection, appended=appended)
            self._connection.commit()
        except Exception:
            self.lost = self.lost or self._connection.invalidated
            self._connection.rollback()
            raise
        if appended:
            self.clock.raise_to(state.now)
        if stops:
            saved_stops.remove_saved(self.home.path, {stop.ticket for stop in stops})
        return state.position if appended else None

    def _state(self) -> Transaction:
        if self._transaction is None or not self._transaction.is_current():
            require_projections(self._connection)
            self._transaction = Transaction(self._connection, self.installation)
            self.clock.load(self._connection)
        self._transaction.now, self._transaction.ahead = self.clock.now(), self.clock.ahead
        return self._transaction

    @staticmethod
    def _attempt(state: Transaction, waiting: _Submitted) -> None:
        extent, waiting.error = state.extent, None
        try:
            waiting.result = waiting.command(state)
        except (Refused, BadInput) as refusal:
            if state.extent != extent:
                raise
            waiting.error = refusal


async def _let_others_join(group: _Group) -> None:
    """Let the event loop handle what has already arrived. Beside a transaction, both would fight for the GIL."""
    size = 0
    while size < len(group.commands) < _LARGE_GROUP:
        size = len(group.commands)
        # One round of the loop reads a request, and the next runs it.
        await anyio.lowlevel.checkpoint()
        await anyio.lowlevel.checkpoint()
