"""The one set of folds, shared by the live path, `rebuild` and views of the past.

A fold never judges: it records what an event says. It finds records by key only, never by a query.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from eventlog import codec
from eventlog.arrivals import backfill_key, twin_key
from eventlog.events import DecisionMade, Event, ReplySent, TicketEvent, TicketOpened, TriggerReceived
from eventlog.instants import Instant
from eventlog.store import EventBody, StoredEvent
from projections.folds import (  # noqa: F401
    approvals,
    merges,
    places,
    replies,
    settings,
    spending,
    tickets,
    transcripts,
    triggers,
    work,
)
from projections.folds.registry import FOLDS
from projections.working_set import WorkingSet

Page = Sequence[EventBody | StoredEvent]


def fold(state: WorkingSet, event: Event, position: int, at: Instant) -> None:
    FOLDS[type(event)](state, event, position, at)


def fold_events(state: WorkingSet, page: Page) -> None:
    for row, event in zip(page, read_ahead(state, page), strict=True):
        FOLDS[type(event)](state, event, row[0], row[3])


def fold_page(state: WorkingSet, page: Page) -> None:
    fold_events(state, page)
    state.flush()


def read_ahead(state: WorkingSet, page: Page) -> list[Event]:
    """Decode a page, and load in a few queries most of what its folds will look up."""
    events = [codec.decode(row[0], row[1], row[2], row[4]) for row in page]
    by_type: defaultdict[type[Event], list[Any]] = defaultdict(list)
    for event in events:
        by_type[type(event)].append(event)
    received, opened, sent = by_type[TriggerReceived], by_type[TicketOpened], by_type[ReplySent]
    named = {event.ticket for kind, some in by_type.items() if issubclass(kind, TicketEvent) for event in some}
    named.update(event.ticket for event in sent if event.ticket)
    state.triggers.prefetch({event.trigger for event in by_type[DecisionMade]} - {event.trigger for event in received})
    state.tickets.prefetch(named - {event.ticket for event in opened})
    state.threads.prefetch([event.thread for event in received + opened])
    state.threads.prefetch([backfill_key(event.thread) for event in received if event.backfilled and event.place])
    state.replies.prefetch([event.reply for event in sent])
    if state.keeps_all:
        _read_ahead_for_counts(state, by_type[DecisionMade], {event.trigger: event.thread for event in received})
    return events


def _read_ahead_for_counts(state: WorkingSet, decided: list[DecisionMade], new_threads: dict[str, str]) -> None:
    if state.global_state.has_history:
        state.triggers.prefetch(twin_key(event.trigger) for event in decided)
    passed = [event.trigger for event in decided if event.rules or event.would_accept]
    earlier = filter(None, (state.triggers.get(key) for key in passed if key not in new_threads))
    state.thread_matches.prefetch([*filter(None, map(new_threads.get, passed)), *(each.thread for each in earlier)])
