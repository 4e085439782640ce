"""Finding the texts to erase: some messages, and all in the log that quotes or retells them."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from copy import copy
from typing import Final, NamedTuple

import msgspec

from eventlog import events
from eventlog.arrivals import backfill_key, source_of
from eventlog.batches import batches
from eventlog.codec import texts_in
from eventlog.outside_text.visible import visible_text
from eventlog.store import Log, LoggedEvent, recorded
from eventlog.texts import Text
from eventlog.work_records import record_subjects
from mandated.audit.redaction.quoting import Quotations
from mandated.audit.redaction.record_lines import search_records
from mandated.engine.state import Refused, Unknown
from mandated.queries.events import EventFilter, list_events
from mandated.queries.filters import is_sender
from mandated.queries.long_answers import LongList
from mandated.queries.triggers import TRIGGERS, TriggerFilter
from projections.queries.lookups import triggers_at
from projections.snapshot import Snapshot

_LEADING_MENTION: Final = re.compile(r"\A\s*@[\w-]+(?:\[bot\])?[,:]?\s", re.ASCII)
_TEXTS_AT_ONCE: Final = 200
_SUBJECTS_AT_ONCE: Final = 100
_PASSES_TEXT_ON: Final = (
    events.ModelCalled.type,
    events.SubscriptionAdded.type,
    events.InputAdded.type,
    events.TicketLeftBehind.type,
)


class TextLocation(msgspec.Struct, frozen=True, gc=False):
    position: int
    type: str
    subject: str


class _Message(msgspec.Struct, frozen=True, gc=False):
    """What the search needs of a Trigger. The whole records of one sender can be too many to keep."""

    position: int
    text: int
    thread: str
    url: str | None
    is_mention: bool


class OpeningCopy(NamedTuple):
    """A copy of a Thread's opening post, which the log stored together with a comment."""

    post: events.OpeningPost
    position: int
    comment: str
    """The key of that comment's Trigger."""
    thread: str


def triggers_of(state: Snapshot, sender: str, source: str | None) -> list[str]:
    rows = TRIGGERS.find(state, TriggerFilter(sender=sender, source=source))
    found = {row.key: source_of(row.thread) for row in rows}
    for post, _, _, thread in _opening_copies(state.log):
        if is_sender(sender, post.sender, post.sender_id) and source in (None, source_of(thread)):
            found[post.key] = source_of(thread)
    if not found:
        raise Unknown(f"the log has no message from {sender}" + (f" in the Source {source}" if source else ""))
    if len(sources := sorted(set(found.values()))) > 1:
        raise Refused(f"{sender} wrote in {' and '.join(sources)}, perhaps as different people; choose with --source")
    return list(found)


def stories(log: Log, subjects: Iterable[str]) -> Iterator[LoggedEvent]:
    """The events of these subjects, a few subjects at a time, and so not in the order of the log."""
    return (recorded(row) for some in batches(subjects, _SUBJECTS_AT_ONCE) for row in log.rows_about(some))


class RedactionSearch:
    """The long search runs on a snapshot. `caught_up` then searches only the events that came since."""

    def __init__(self, state: Snapshot, keys: Iterable[str], words: Sequence[str] = ()) -> None:
        keys = [key.encode(errors="replace").decode().replace("\0", "").strip() for key in keys]
        every_copy = list(_opening_copies(state.log))
        copied = {each.post.key for each in every_copy}
        self.triggers = _live_and_backfilled(state, keys)
        for key in keys:
            if key not in copied and self.triggers.keys().isdisjoint(_both_keys(key)):
                raise Unknown(f"there is no Trigger {key}; `mandated why URL` or `mandated triggers` shows the keys")
        asked = copied.intersection(keys)
        self.copies = [each for each in every_copy if each.post.key in asked]
        """The copies of opening posts to erase."""
        self.texts: dict[int, TextLocation] = {}
        """The texts to erase, by id."""
        self.quoting_lines: dict[int, frozenset[int]] = {}
        """For those that are transcripts or diffs, the lines that their copies must lack."""
        self.readers: set[str] = set()
        """The Tickets whose Executors could have read the messages."""
        self.models: set[str] = set()
        self.recurring: set[str] = set()
        """Single words of the messages that also occur in texts which are kept."""
        self.staying = LongList[tuple[int, TextLocation]]()
        """Texts that repeat the words, but are erased only on request. `search_whole_log` finds them."""
        self._words = words
        self._requests: set[str] = set()
        self._left_behind: list[LoggedEvent] = []
        self._cards: set[int] = set()
        self._shown_beside: set[str] = set()
        self._looked_at: set[int] = set()
        self._through = 0
        self._add_versions(state, every_copy)
        state.flush()
        self._keys = {*self.triggers, *(each.post.key for each in self.copies)}
        self._mark(state, self._originals(), certain=True)
        self._advance(state)

    def search_whole_log(self, state: Snapshot) -> None:
        """A reason that an operator gave after the messages came is erased. Any other text is only reported."""
        first = min(location.position for location in self._originals().values())
        for id, (position, _, event) in _quoting_texts(state.log, self.quotations, self.texts):
            actors = (getattr(event, field, None) for field in ("by", "approved_by"))
            is_reason = any(isinstance(by, events.Actor) and by.reason and by.reason.id == id for by in actors)
            location = TextLocation(position, event.type, event.subject)
            if is_reason and position >= first:
                self.texts[id] = location
            else:
                self.staying.append((id, location))

    def caught_up(self, state: Snapshot) -> "RedactionSearch":
        """Returns a copy, because the open transaction may still be rolled back."""
        later = copy(self)
        vars(later).update({name: copy(value) for name, value in vars(self).items() if name != "staying"})
        later._advance(state)
        return later

    def _advance(self, state: Snapshot) -> None:
        for row in list_events(state.log, EventFilter(types=_PASSES_TEXT_ON, first=self._through + 1)):
            self._follow(state, recorded(row))
        state.flush()
        self._through = state.log.head().position
        # Any later event about a message may quote it, such as the reason for a label. Cards are handled above.
        own = {
            text.id: TextLocation(position, event.type, event.subject)
            for position, _, event in stories(state.log, self.triggers)
            if not isinstance(event, events.TriggerReceived | events.DecisionMade)
            for text in texts_in(event)
        }
        self._mark(state, own, certain=False)
        for ticket in sorted(self.readers):
            self._search_ticket(state, story := state.log.about(ticket))
            for subject in record_subjects(story):
                self._search_records(state, subject)
        for subject in record_subjects(self._left_behind):
            self._search_records(state, subject)

    def _add_versions(self, state: Snapshot, every_copy: list[OpeningCopy]) -> None:
        """An edit of a message, or its assignment to the agent, is another Trigger with the same address."""
        self._add_copies(every_copy)
        self.quotations, originals = Quotations(self._quotable_texts(state), self._words), self._originals()
        threads = {each.thread for each in self.triggers.values()} | {each.thread for each in self.copies}
        self._threads: set[str] = set()
        for some in _few_at_a_time(state, threads):
            state.threads.prefetch(some)
            self._threads.update(name for thread in some for name in state.thread(thread).names)
        # Redacting a comment erases its copy of the opening post, but not the opening post itself.
        urls = {each.url for each in self.triggers.values() if each.url}
        urls |= {each.post.url for each in self.copies if each.post.url and each.comment not in self.triggers}
        found = (each for some in _few_at_a_time(state, urls) for each in triggers_at(state, some))
        others = [each for each in found if each.key not in self.triggers]
        versions = [
            each.key
            for each in sorted(others, key=lambda each: each.position)
            if each.thread in self._threads and self.quotations.found_in(state.text(each.text))
        ]
        self.triggers |= _live_and_backfilled(state, versions)
        self._add_copies(every_copy, urls)
        if self._originals() != originals:
            self.quotations = Quotations(self._quotable_texts(state), self._words)

    def _add_copies(self, every_copy: list[OpeningCopy], urls: Container[str | None] = ()) -> None:
        known = set(self.copies)
        self.copies = [
            each
            for each in every_copy
            if each in known or each.post.url in urls or each.post.key in self.triggers or each.comment in self.triggers
        ]

    def _originals(self) -> dict[int, TextLocation]:
        received = events.TriggerReceived.type
        own = {each.text: TextLocation(each.position, received, key) for key, each in self.triggers.items()}
        return own | {each.post.text.id: TextLocation(each.position, received, each.comment) for each in self.copies}

    def _quotable_texts(self, state: Snapshot) -> Iterator[str]:
        mentions = {each.text for each in self.triggers.values() if each.is_mention}
        for some in batches(self._originals(), _TEXTS_AT_ONCE):
            for id, whole in state.log.texts(some).items():
                # Every request begins with the agent's name, so the name alone is not a quotation.
                text = _LEADING_MENTION.sub("", whole, count=1) if id in mentions else whole
                # The agent may have been given the text without its hidden parts.
                yield from {text, visible_text(text)}

    def _follow(self, state: Snapshot, each: LoggedEvent) -> None:
        event = each.event
        if isinstance(event, events.ModelCalled):
            location = TextLocation(each.position, event.type, event.subject)
            quoting = [card for card in event.cards if not self._keys.isdisjoint(card.quotes)]
            self._cards.update(card.card.id for card in quoting)
            self._shown_beside.update(key for card in quoting for key in card.quotes)
            self._mark(state, {text.id: location for card in quoting for text in texts_in(card)}, certain=True)
            # The model reads all cards of a call at once, and a card also shows Tickets' requests and Reports.
            if quoting or any(not self._requests.isdisjoint(card.quotes) for card in event.cards):
                self._mark(state, {text.id: location for text in texts_in(event)}, certain=False)
            if quoting:
                self.models.add(event.model)
        elif isinstance(event, events.SubscriptionAdded):
            noted = event.role == "accepted" and event.trigger in self._shown_beside
            routed = _model_that_accepted(state, event.ticket) if noted else event.model
            if event.thread in self._threads or (routed and routed.card.id in self._cards):
                self._add_reader(state, event.ticket)
        elif isinstance(event, events.InputAdded) and event.trigger in self.triggers:
            self._add_reader(state, event.ticket)
        elif isinstance(event, events.TicketLeftBehind):
            threads = {state.triggers[event.trigger].thread, event.pull_request}
            if threads & self._threads or not self._keys.isdisjoint((*event.owned, *event.served)):
                self._left_behind.append(each)

    def _add_reader(self, state: Snapshot, ticket: str) -> None:
        self.readers.add(ticket)
        self._requests.add(state.tickets[ticket].mandate.trigger)

    def _search_ticket(self, state: Snapshot, story: list[LoggedEvent]) -> None:
        notes: dict[int, TextLocation] = {}
        others: dict[int, TextLocation] = {}
        record: events.ModelRecord | None = None
        for position, _, event in story:
            note: Text | None = None
            if isinstance(event, events.TicketOpened):
                record, note = _model_that_accepted(state, event.ticket), event.note
            elif isinstance(event, events.SubscriptionAdded):
                record = event.model
            elif isinstance(event, events.InputAdded) and event.trigger:
                note = event.text
            location = TextLocation(position, event.type, event.subject)
            # A router's note retells its card, in words that no search would find.
            if note and record and record.card.id in self._cards:
                notes[note.id] = location
            for text in texts_in(event):
                others.setdefault(text.id, location)
        self._mark(state, notes, certain=True)
        self._mark(state, others, certain=False)

    def _search_records(self, state: Snapshot, subject: str) -> None:
        for id, record, quoting, rest in search_records(state.log, subject, self.quotations, self._looked_at):
            self._looked_at.add(id)
            if quoting:
                self.texts[id] = TextLocation(record.position, record.event.type, subject)
                self.quoting_lines[id] = quoting | self.quoting_lines.get(id, frozenset())
            self.recurring |= self.quotations.words_in(rest)

    def _mark(self, state: Snapshot, texts: dict[int, TextLocation], *, certain: bool) -> None:
        new = texts.keys() - self._looked_at
        self._looked_at |= new
        for some in batches(new, _TEXTS_AT_ONCE):
            for id, text in state.log.texts(some).items():
                if certain or self.quotations.found_in(text):
                    self.texts[id] = texts[id]
                else:
                    self.recurring |= self.quotations.words_in(text)


def _few_at_a_time(state: Snapshot, names: Iterable[str]) -> Iterator[list[str]]:
    """The records that were loaded for one part do not stay in the cache."""
    for some in batches(names, _SUBJECTS_AT_ONCE):
        yield some
        state.flush()


def _live_and_backfilled(state: Snapshot, keys: Iterable[str]) -> dict[str, _Message]:
    found: dict[str, _Message] = {}
    for some in _few_at_a_time(state, (name for key in keys for name in _both_keys(key))):
        state.triggers.prefetch(some)
        for each in state.triggers.loaded(some):
            found[each.key] = _Message(each.position, each.text, each.thread, each.url, each.addressed == "mention")
    return found


def _both_keys(key: str) -> tuple[str, str]:
    """A message can be in the log both live and as backfilled history."""
    source, _, rest = key.partition(":")
    live = f"{source.removesuffix('~backfill')}:{rest}"
    return live, backfill_key(live)


def _model_that_accepted(state: Snapshot, ticket: str) -> events.ModelRecord | None:
    """The accept is the event before the Mandate."""
    accept = state.event(state.tickets[ticket].mandate_position - 1)
    return accept.model if isinstance(accept, events.DecisionMade) else None


def _opening_copies(log: Log) -> Iterator[OpeningCopy]:
    for row in list_events(log, EventFilter(types=(events.TriggerReceived.type,))):
        # Few messages have one, and searching the bytes is much cheaper than decoding.
        if b'"opening_post":{' in row[4]:
            position, _, event = recorded(row)
            if isinstance(event, events.TriggerReceived) and event.opening_post:
                yield OpeningCopy(event.opening_post, position, event.trigger, event.thread)


def _quoting_texts(log: Log, quotations: Quotations, skipped: Container[int]) -> Iterator[tuple[int, LoggedEvent]]:
    """Each text that holds a quotation, with the first event that refers to it."""
    found: set[int] = set()
    for first in range(1, log.last_text_id() + 1, _TEXTS_AT_ONCE):
        texts = log.texts(id for id in range(first, first + _TEXTS_AT_ONCE) if id not in skipped)
        found.update(id for id, text in texts.items() if quotations.found_in(text))
    for page in log.pages():
        if not found:
            return
        for each in map(recorded, page):
            for text in texts_in(each.event):
                if text.id in found:
                    found.remove(text.id)
                    yield text.id, each
