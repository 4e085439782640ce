"""Where in the log the words of some messages have spread to."""

from collections.abc import Iterable
from copy import copy
from typing import Final

import msgspec

from eventlog import events
from eventlog.codec import texts_in
from eventlog.store import Recorded, recorded
from eventlog.texts import Text
from mandated.audit import listings
from mandated.audit.event_list import EventFilter, list_events
from mandated.audit.quoting import Quotations
from mandated.audit.snapshot import Snapshot
from mandated.engine.intake import backfill_key
from mandated.engine.state import Refused, Unknown
from projections.records import Trigger

_SPREADING: Final = (events.ModelCalled.type, events.SubscriptionAdded.type, events.InputAdded.type)
_WITH_A_REASON: Final = (events.DecisionLabelled, events.DecisionDismissed, events.TriggerRequeued)


class Trace(msgspec.Struct, frozen=True):
    position: int
    type: str
    subject: str


def triggers_of(state: Snapshot, sender: str, source: str | None) -> list[str]:
    rows = listings.triggers(state, listings.TriggerFilter(sender=sender, source=source))
    found = {row["key"]: row["thread"].partition(":")[0] for row in rows}
    if not found:
        raise Unknown(f"the log has no message from {sender}" + (f" in the Source {source}" if source else ""))
    if len(sources := sorted(set(found.values()))) > 1:
        raise Refused(f"{sender} wrote in {' and '.join(sources)}, perhaps as different people; choose with --source")
    return list(found)


class Traces:
    """The long search runs on a snapshot. `caught_up` then adds what the log has gained, at little cost."""

    def __init__(self, state: Snapshot, keys: Iterable[str]) -> None:
        self.triggers = {trigger.key: trigger for trigger in _with_twins(state, keys)}
        self.texts: dict[int, Trace] = {}
        """By id, those to erase."""
        self.readers: set[str] = set()
        """The Tickets whose Executors could have read the messages."""
        self.models: set[str] = set()
        self.repeated_by: list[str] = []
        """Other messages on the same Threads that repeat the words. They are not ours to erase unasked."""
        self._requests: set[str] = set()
        self._cards: set[int] = set()
        self._shown_beside: set[str] = set()
        self._looked_at: set[int] = set()
        self._through = 0
        self.quotations = self._quotations(state)
        self._threads = {name for each in self.triggers.values() for name in state.thread(each.thread).names}
        self._search_threads(state)
        self._mark(state, {each.text: _received(each) for each in self.triggers.values()}, certain=True)
        self._advance(state)

    def caught_up(self, state: Snapshot) -> "Traces":
        """A copy, since what an open transaction shows may yet be rolled back."""
        later = copy(self)
        vars(later).update({name: copy(value) for name, value in vars(self).items()})
        later._advance(state)
        return later

    def _advance(self, state: Snapshot) -> None:
        for row in list_events(state.log, EventFilter(types=_SPREADING, first=self._through + 1)):
            self._follow(state, recorded(row))
        self._through = state.log.head().position
        # Whoever labelled, dismissed or reevaluated a message may have quoted it in their reason.
        own = {
            text.id: Trace(position, event.type, event.subject)
            for position, _, event in state.log.about(*self.triggers)
            if isinstance(event, _WITH_A_REASON)
            for text in texts_in(event)
        }
        self._mark(state, own, certain=False)
        for ticket in sorted(self.readers):
            self._search_ticket(state, state.log.about(ticket))

    def _search_threads(self, state: Snapshot) -> None:
        """An edit of a message, or its assignment to the agent, is another Trigger with the same address."""
        urls = {trigger.url for trigger in self.triggers.values()} - {None}
        versions: list[str] = []
        for thread in sorted({state.thread(name).key for name in self._threads}):
            for row in listings.triggers(state, listings.TriggerFilter(thread=thread)):
                if row["key"] not in self.triggers and self.quotations.found_in(row["text"]):
                    (versions if row["url"] in urls else self.repeated_by).append(row["key"])
        self.triggers |= {trigger.key: trigger for trigger in _with_twins(state, versions)}
        self.repeated_by = [key for key in self.repeated_by if key not in self.triggers]
        if versions:
            self.quotations = self._quotations(state)

    def _quotations(self, state: Snapshot) -> Quotations:
        return Quotations(state.log.texts(each.text for each in self.triggers.values()).values())

    def _follow(self, state: Snapshot, each: Recorded) -> None:
        event = each.event
        if isinstance(event, events.ModelCalled):
            trace = Trace(each.position, event.type, event.subject)
            quoting = [card for card in event.cards if not self.triggers.keys().isdisjoint(card.quotes)]
            self._cards.update(card.card.id for card in quoting)
            self._shown_beside.update(key for card in quoting for key in card.quotes)
            self._mark(state, {text.id: trace for card in quoting for text in texts_in(card)}, certain=True)
            # The model reads all cards of a call at once, and a card also shows Tickets' requests and Reports.
            if quoting or any(not self._requests.isdisjoint(card.quotes) for card in event.cards):
                self._mark(state, {text.id: trace for text in texts_in(event)}, certain=False)
            if quoting:
                self.models.add(event.model)
        elif isinstance(event, events.SubscriptionAdded):
            noted = event.role == "accepted" and event.trigger in self._shown_beside
            routed = _model_behind(state, event.ticket) if noted else event.model
            if event.thread in self._threads or (routed and routed.card.id in self._cards):
                self._add_reader(state, event.ticket)
        elif isinstance(event, events.InputAdded) and event.trigger in self.triggers:
            self._add_reader(state, event.ticket)

    def _add_reader(self, state: Snapshot, ticket: str) -> None:
        self.readers.add(ticket)
        self._requests.add(state.tickets[ticket].mandate.trigger)

    def _search_ticket(self, state: Snapshot, story: list[Recorded]) -> None:
        notes: dict[int, Trace] = {}
        others: dict[int, Trace] = {}
        record: events.ModelRecord | None = None
        for position, _, event in story:
            note: Text | None = None
            if isinstance(event, events.TicketOpened):
                record, note = _model_behind(state, event.ticket), event.note
            elif isinstance(event, events.SubscriptionAdded):
                record = event.model
            elif isinstance(event, events.InputAdded) and event.trigger:
                note = event.text
            trace = Trace(position, event.type, event.subject)
            # A router's note retells its card, in words that no search would find.
            if note and record and record.card.id in self._cards:
                notes[note.id] = trace
            for text in texts_in(event):
                others.setdefault(text.id, trace)
        self._mark(state, notes, certain=True)
        self._mark(state, others, certain=False)

    def _mark(self, state: Snapshot, texts: dict[int, Trace], *, certain: bool) -> None:
        new = texts.keys() - self._looked_at
        self._looked_at |= new
        for id, text in state.log.texts(new).items():
            if certain or self.quotations.found_in(text):
                self.texts[id] = texts[id]


def _received(trigger: Trigger) -> Trace:
    return Trace(trigger.position, events.TriggerReceived.type, trigger.key)


def _with_twins(state: Snapshot, keys: Iterable[str]) -> list[Trigger]:
    """A message can be in the log both live and as backfilled history."""
    found = []
    for key in keys:
        source, _, rest = key.encode(errors="replace").decode().replace("\0", "").strip().partition(":")
        live = f"{source.removesuffix('~backfill')}:{rest}"
        if not (twins := [trigger for name in (live, backfill_key(live)) if (trigger := state.triggers.get(name))]):
            raise Unknown(f"there is no Trigger {key}; `mandated why URL` or `mandated triggers` shows the keys")
        found += twins
    return found


def _model_behind(state: Snapshot, ticket: str) -> events.ModelRecord | None:
    """The accept is the event before the Mandate."""
    accept = state.event(state.tickets[ticket].mandate_position - 1)
    return accept.model if isinstance(accept, events.DecisionMade) else None
