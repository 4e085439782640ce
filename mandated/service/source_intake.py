"""The operations that one Source may use: storing its messages, and keeping track of how far it has read."""

import sys
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Final, Literal

from msgspec.structs import replace

from eventlog.arrivals import Arrival, Receipt, backfill_key, source_of
from eventlog.events import TriggerReceived
from eventlog.instants import Instant, after, instant
from eventlog.masking import masked
from eventlog.thread_names import repository_of
from mandated.engine.authority.bots import with_sender_kind
from mandated.engine.authority.senders import is_listed, is_requester, strength_at_gate
from mandated.engine.intake.receiving import receive, receive_history
from mandated.engine.intake.renames import on_known_thread
from mandated.engine.intake.stop_message import may_be_stop
from mandated.engine.intake.verdicts import is_approver
from mandated.engine.state import Person, current_policy
from mandated.engine.work.visibility import trigger_after
from mandated.home.failures import logger
from mandated.home.installation import Installation
from mandated.service.exported import with_known_account, with_stored_keys
from mandated.service.stopping import act_on_stop_messages
from mandated.service.transaction import Transaction
from mandated.service.writer import Unwritable, Writer
from projections.queries import source_progress as progress
from projections.records import Thread, Trigger, binding_keys
from projections.snapshot import Snapshot
from projections.thread_keys import known_place, place_id_of, thread_key
from sources.port import Standing, WatchedThread

_WATCHED_AFTER_THE_END: Final = 14 * 24 * 3600
_TRIGGERS_AT_ONCE: Final = 500


class SourceIntake:
    def __init__(
        self, writer: Writer, installation: Installation, source: str, *, history: bool = False, row: str | None = None
    ) -> None:
        """`row` is where the cursor is kept, for a reader other than the Source's own."""
        self._writer, self._installation, self._source, self._history = writer, installation, source, history
        self._row = row or (f"{source}~backfill" if history else source)
        self._logged: str | None = None

    async def receive(
        self, arrivals: Sequence[Arrival], cursor: str | None = None, by: Person | None = None
    ) -> Receipt:
        for arrival in arrivals:
            if not source_of(arrival.key) == source_of(arrival.thread) == self._source:
                raise ValueError(f"the Source {self._source} may not store {arrival.key} on {arrival.thread}")
        if secrets := self._installation.secrets():
            arrivals = [_without_secrets(arrival, secrets) for arrival in arrivals]
        keys = [key for arrival in arrivals for key in (arrival.key, *arrival.same_as)]
        keys += [arrival.opening_post.key for arrival in arrivals if arrival.opening_post]
        keys += [backfill_key(key) for key in keys if self._history]

        def read_ahead(state: Transaction) -> None:
            state.triggers.expect(keys)
            state.bindings.expect(binding_keys(arrivals))
            state.threads.expect(backfill_key(each.thread) if self._history else each.thread for each in arrivals)

        def store(state: Transaction) -> Receipt:
            keyed = with_stored_keys(state, arrivals, history=self._history)
            if self._history:
                receipt = state.run(receive_history(state, (with_known_account(state, each) for each in keyed), by))
            else:
                # One at a time, so that a copy earlier in the same batch is found too.
                receipt = state.run(receive(state, (_under_stored_key(state, each) for each in keyed), by))
            if cursor is not None:
                progress.save_progress(state, self._row, cursor=cursor)
            return receipt

        if self._history:
            return await self._writer.submit(store, read_ahead)
        if not arrivals:
            # Only the cursor moved. Do not wait for a stalled log, or polling would miss a stop message.
            await self._writer.try_submit(store)
            return Receipt()
        # The pass then joins this transaction, and judges the messages under the same sync.
        self._writer.ask_for_pass()
        if any(may_be_stop(arrival.text) for arrival in arrivals):
            self._writer.end_pause()
        try:
            with self._writer.stops.storing(arrivals, by):
                return await self._writer.submit(store, read_ahead)
        except Unwritable:
            await act_on_stop_messages(self._writer, arrivals, by)
            raise

    async def cursor(self) -> str | None:
        return await self._writer.read(lambda state: progress.cursor_of(state.connection, self._row))

    async def last_received(self) -> datetime | None:
        return await self._time_of_own_trigger(newest=True)

    async def first_received(self) -> datetime | None:
        return await self._time_of_own_trigger(newest=False)

    async def watched(self, candidates: Sequence[str] = (), place_id: str | None = None) -> Sequence[WatchedThread]:
        return await self._writer.read(
            lambda state: self._watched(state, [thread_key(state, each, place_id) for each in candidates])
        )

    async def standing(self, arrivals: Sequence[Arrival]) -> Sequence[Standing]:
        now = self._writer.clock.now()

        def read(state: Snapshot) -> list[Standing]:
            known = [on_known_thread(state, with_sender_kind(current_policy(state), arrival)) for arrival in arrivals]
            return [_standing(state, trigger_after(sys.maxsize, now, each, self._installation)) for each in known]

        return await self._writer.read(read)

    async def caught_up(self) -> None:
        if self._logged:
            self._logged = None
            logger.info("%s can be read again", self._source)
        await self._writer.try_submit(
            lambda state: progress.save_progress(state, self._row, caught_up_at=state.now, error=None)
        )

    async def forget_health(self, *columns: Literal["caught_up_at", "error"]) -> None:
        """Clear what an earlier configuration left, which nothing else would ever overwrite."""
        await self._writer.try_submit(
            lambda state: progress.update_progress(state, self._row, **dict.fromkeys(columns))
        )

    async def failed(self, cause: str) -> None:
        cause = masked(cause, self._installation.secrets())
        if cause != self._logged:
            self._logged = cause
            logger.warning("reading %s failed: %s", self._source, cause)
        await self._writer.try_submit(lambda state: progress.save_progress(state, self._row, error=cause))

    async def _time_of_own_trigger(self, *, newest: bool) -> datetime | None:
        """When the newest was sent, or the oldest was logged. Triggers from a file do not show how far a Source got."""

        def search(past: int | None, state: Snapshot) -> tuple[Instant | None, int | None]:
            position = None
            for position in progress.trigger_positions(state, self._source, past, _TRIGGERS_AT_ONCE, newest=newest):
                event = state.event(position)
                if isinstance(event, TriggerReceived) and event.by is None and event.sent_at:
                    return event.sent_at if newest else state.log.read(position).at, None
            return None, position

        # One transaction for each page, because a file can have a million lines.
        found, reached = await self._writer.read(partial(search, None))
        while reached:
            found, reached = await self._writer.read(partial(search, reached))
        return datetime.fromisoformat(found) if found else None

    def _watched(self, state: Snapshot, candidates: Sequence[str]) -> list[WatchedThread]:
        now, ahead = self._writer.clock.now(), timedelta(seconds=self._writer.clock.ahead)
        tickets = progress.tickets_live_since(state, after(now, -_WATCHED_AFTER_THE_END))
        names = [*progress.threads_with_waiting_triggers(state), *(name for each in tickets for name in each.threads)]
        names = [name for name in names if source_of(name) == self._source]
        state.threads.prefetch([*names, *candidates])
        threads = [*map(state.thread, names), *(thread for thread in map(state.thread, candidates) if thread.owners)]
        heads = {ticket.pull_request: ticket.head for ticket in tickets if ticket.pull_request}
        asked_about = set(candidates)
        return [
            WatchedThread(
                thread=key,
                place_id=place_id_of(state, key),
                former_places=_former_places(state, thread),
                moves=thread.moves,
                since=datetime.fromisoformat(thread.since or now) - ahead,
                first_sent=_first_sent(state, thread) if thread.subscribers or key in asked_about else None,
                live=bool(thread.subscribers),
                pull_request=key in heads,
                head=heads.get(key),
            )
            for key, thread in {thread.key: thread for thread in threads}.items()
        ]


def _standing(state: Snapshot, trigger: Trigger) -> Standing:
    policy = current_policy(state)
    if is_listed(state, policy, trigger):
        return "listed"
    mandates = (state.tickets[id].mandate for id in state.thread(trigger.thread).owners)
    asked = any(is_requester(state, policy, mandate, trigger) for mandate in mandates)
    counts = asked or strength_at_gate(state, policy, trigger) or is_approver(state, policy, trigger)
    return "admitted" if counts else "ignored"


def _former_places(state: Snapshot, thread: Thread) -> tuple[str, ...]:
    known = known_place(state, thread.key)
    return (*(known.names[:-1] if known else ()), *map(repository_of, thread.former_names))


def _first_sent(state: Snapshot, thread: Thread) -> datetime | None:
    # A Thread that is only followed was watched before its first Trigger.
    if thread.subscribers and not thread.owners:
        return None
    sent_at = progress.first_sent_at(state, thread)
    return datetime.fromisoformat(sent_at) if sent_at else None


def _under_stored_key(state: Transaction, arrival: Arrival) -> Arrival:
    """If the log has the message under another key, use that key, so that the Engine sees a duplicate."""
    for key, earliest in arrival.same_as.items():
        if (stored := state.triggers.get(key)) and (earliest is None or stored.sent_at >= instant(earliest)):
            return replace(arrival, key=key)
    return arrival


def _without_secrets(arrival: Arrival, secrets: list[str]) -> Arrival:
    post = arrival.opening_post and _without_secrets(arrival.opening_post, secrets)
    return replace(arrival, text=masked(arrival.text, secrets), opening_post=post)
