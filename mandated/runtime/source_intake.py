"""The Engine, cut to the role of one Source."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Final, Literal

import sqlalchemy as sa
from msgspec.structs import replace

from eventlog.arrivals import Arrival, Receipt, source_of
from eventlog.events import TriggerReceived
from eventlog.instants import after
from executors.masking import masked
from mandated.engine.intake import backfill_key, receive, receive_history
from mandated.engine.state import Person
from mandated.runtime.installation import Installation
from mandated.runtime.transaction import Transaction
from mandated.runtime.writer import Writer
from projections.bookkeeping import cursors
from projections.tables import LIVE
from sources.port import WatchedThread

_WATCHED_AFTER_THE_END: Final = 14 * 24 * 3600
_trigger, _ticket = LIVE.triggers.c, LIVE.tickets.c


class SourceIntake:
    def __init__(self, writer: Writer, installation: Installation, source: str, *, history: bool = False) -> None:
        self._writer, self._installation, self._source, self._history = writer, installation, source, history
        self._row = f"{source}~backfill" if history else source

    async def receive(
        self, arrivals: Sequence[Arrival], cursor: str | None = None, by: Person | None = None
    ) -> Receipt:
        for arrival in arrivals:
            if not source_of(arrival.key) == source_of(arrival.thread) == self._source:
                raise ValueError(f"the Source {self._source} cannot speak for {arrival.key} on {arrival.thread}")
        if secrets := self._installation.secrets():
            arrivals = [_without_secrets(arrival, secrets) for arrival in arrivals]
        keys = [arrival.key for arrival in arrivals]
        keys += [backfill_key(key) for key in keys if self._history]

        def read_ahead(state: Transaction) -> None:
            state.triggers.expect(keys)
            state.threads.expect(arrival.thread for arrival in arrivals)

        def store(state: Transaction) -> Receipt:
            receipt = state.run((receive_history if self._history else receive)(state, arrivals, by))
            if cursor is not None:
                self._set(state, cursor=cursor)
            return receipt

        return await self._writer.submit(store, read_ahead)

    async def cursor(self) -> str | None:
        query = sa.select(cursors.c.cursor).where(cursors.c.source == self._row)
        cursor: str | None = await self._writer.submit(lambda state: state.connection.scalar(query))
        return cursor

    async def last_received(self) -> datetime | None:
        query = LIVE.triggers.select.where(_trigger.source == self._source, _trigger.backfilled == sa.false())

        def find(state: Transaction) -> datetime | None:
            for last in state.triggers.find(query.order_by(_trigger.position.desc()).limit(1)):
                # A line from a file can be years old, and says nothing of how far the Source has read.
                if isinstance(event := state.event(last.position), TriggerReceived) and event.by is None:
                    return datetime.fromisoformat(last.sent_at)
            return None

        return await self._writer.submit(find)

    async def watched(self) -> Sequence[WatchedThread]:
        return await self._writer.submit(self._watched)

    async def caught_up(self) -> None:
        await self._writer.submit(lambda state: self._set(state, caught_up_at=state.now, error=None))

    async def forget_health(self, *columns: Literal["caught_up_at", "error"]) -> None:
        """What an earlier configuration left would otherwise stand for ever."""
        update = cursors.update().where(cursors.c.source == self._row).values(dict.fromkeys(columns))
        await self._writer.submit(lambda state: state.connection.execute(update))

    async def failed(self, cause: str) -> None:
        cause = masked(cause, self._installation.secrets())
        await self._writer.submit(lambda state: self._set(state, error=cause))

    def _watched(self, state: Transaction) -> list[WatchedThread]:
        recent = sa.or_(_ticket.ended_at.is_(None), _ticket.ended_at > after(state.now, -_WATCHED_AFTER_THE_END))
        tickets = state.tickets.find(LIVE.tickets.select.where(recent))
        state.triggers.flush()
        waiting = sa.select(_trigger.thread).where(_trigger.queue.is_not(None))
        names = [*state.connection.scalars(waiting), *(name for ticket in tickets for name in ticket.threads)]
        names = [name for name in names if source_of(name) == self._source]
        state.threads.prefetch(names)
        heads = {ticket.pull_request: ticket.head for ticket in tickets if ticket.pull_request}
        return [
            WatchedThread(
                thread=key,
                since=datetime.fromisoformat(thread.since or state.now),
                pull_request=key in heads,
                head=heads.get(key),
            )
            for key, thread in {thread.key: thread for thread in map(state.thread, names)}.items()
        ]

    def _set(self, state: Transaction, **values: Any) -> None:
        if not state.connection.execute(cursors.update().where(cursors.c.source == self._row).values(values)).rowcount:
            state.connection.execute(cursors.insert().values(source=self._row, **values))


def _without_secrets(arrival: Arrival, secrets: list[str]) -> Arrival:
    post = arrival.opening_post and _without_secrets(arrival.opening_post, secrets)
    return replace(arrival, text=masked(arrival.text, secrets), opening_post=post)
