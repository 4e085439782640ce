"""Reads the events that the replaced log has and the backup lacks. The replaced log may be damaged anywhere."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Final, TypeVar

from eventlog import events
from eventlog.batches import batches
from eventlog.chain import GENESIS, link
from eventlog.codec import UnreadableEvent, texts_in
from eventlog.inspection import driver_errors
from eventlog.policy import policy_hash
from eventlog.store import PAGE, Log, StoredEvent, recorded
from eventlog.texts import Text
from mandated.audit.verify.chain_check import text_digest
from mandated.commands.tokens import Token, working
from mandated.maintenance.restore.on_disk import DictOnDisk, EventsOnDisk
from projections.queries.source_progress import all_cursors

E = TypeVar("E", bound=events.Event)

# These events cannot start work or grant anything, so they are carried over even where the hash chain is broken.
_GRANT_NOTHING: Final = (
    events.MandateWithdrawn,
    events.TicketEnded,
    events.TokenRevoked,
    events.TriggerRecalled,
    events.TextsRedacted,
    events.ReplySent,
    events.ReplyWithdrawn,
)


@dataclass
class ReplacedLog:
    """The log that a restore replaces. The defaults describe one that is missing or unreadable."""

    head: int = 0
    shared: int = 0
    """The last position at which it and the backup agree."""
    related: bool = False
    """False for another installation's log, where the same ids mean other things."""
    complete: bool = False
    """It has every event that was written after the backup."""
    damaged_at: int | None = None
    """The first position after `shared` whose event or texts cannot be read."""
    since: EventsOnDisk = field(default_factory=EventsOnDisk)
    """The events after `shared`."""
    texts: DictOnDisk[int, str] = field(default_factory=DictOnDisk)
    """The texts of those events, unless they are redacted or damaged."""
    redacted: set[int] = field(default_factory=set)
    redacted_in_backup: set[int] = field(default_factory=set)
    """The redacted texts that the backup has under the same id."""
    cursors: dict[str, str] = field(default_factory=dict)
    tokens: list[Token] = field(default_factory=list)
    pending_stops: set[str] = field(default_factory=set)
    """The Tickets that were stopped while this log could not be written."""

    def events_of(self, kind: type[E]) -> list[E]:
        return [event for *_, event in self.since.of_kind(kind) if isinstance(event, kind)]

    def last_policy(self) -> events.PolicyChanged | None:
        last = deque(self.since.of_kind(events.PolicyChanged), maxlen=1)
        return next((event for *_, event in last if isinstance(event, events.PolicyChanged)), None)

    def mark_shared(self, position: int) -> None:
        self.shared, self.damaged_at = position, None
        self.since.clear()

    def mark_damaged(self, position: int) -> None:
        self.damaged_at = min(position, self.damaged_at or position)

    def is_intact_at(self, position: int) -> bool:
        return self.damaged_at is None or position < self.damaged_at

    def is_damaged(self, text: Text) -> bool:
        return text.id not in self.texts and text.id not in self.redacted


def read_replaced(old: Log, backup: Log) -> ReplacedLog:
    replaced = ReplacedLog()
    if not old.exists():
        return replaced
    _read_events(replaced, old, backup)
    _read_texts(replaced, old)
    history = [each for each in backup.about("token") if each.position <= replaced.shared]
    history += replaced.since.of_kind(events.TokenCreated, events.TokenRevoked)
    if replaced.redacted:
        replaced.redacted_in_backup = replaced.redacted.intersection(_text_ids(backup, replaced.shared))
    try:
        replaced.tokens = working(old.connection, history)
        replaced.cursors = all_cursors(old.connection)
    except driver_errors(old):
        old.connection.rollback()
    backup_head = backup.head().position
    replaced.related = replaced.head > 0 and (replaced.shared > 0 or backup_head == 0)
    # The live log diverges from its backup only through a restore. A log that diverged otherwise is an old copy.
    restored = any(pause.restore for pause in replaced.events_of(events.ServicePaused))
    replaced.complete = replaced.related and not replaced.damaged_at and (replaced.shared == backup_head or restored)
    return replaced


def _text_ids(log: Log, through: int) -> Iterator[int]:
    return (text.id for page in log.pages(through=through) for row in page for text in texts_in(recorded(row).event))


def _read_events(replaced: ReplacedLog, old: Log, backup: Log) -> None:
    previous, end = GENESIS, backup.head()
    # Usually the replaced log goes on from the backup's end, and nothing before that has to be compared.
    if [(row[0], row[5]) for row in _page(old, end.position - 1, 1) or ()] == [end]:
        replaced.head = replaced.shared = end.position
        previous = end.hash
    for page in _readable_pages(old, replaced):
        first = page[0][0]
        in_backup = {row[0]: row[5] for row in backup.page(first - 2, page[-1][0] - first + 2)}
        for row in page:
            position, follows = row[0], row[0] == replaced.head + 1
            # Equal hashes mean equal history up to here. Earlier damage does not matter: the backup has that part.
            if in_backup.get(position) == row[5]:
                replaced.mark_shared(position)
            elif position - 1 in in_backup and _is_chained(row, in_backup[position - 1]):
                replaced.mark_shared(position - 1)
                _add_event(replaced, row, chained=True)
            else:
                _add_event(replaced, row, chained=follows and _is_chained(row, previous))
            replaced.head, previous = position, row[5]


def _is_chained(row: StoredEvent, previous: str) -> bool:
    return isinstance(row[4], bytes) and link(previous, *row[:5]) == row[5]


def _add_event(replaced: ReplacedLog, row: StoredEvent, *, chained: bool) -> None:
    each = None
    with suppress(UnreadableEvent, TypeError):
        each = recorded(row)
    if not (each and chained):
        replaced.mark_damaged(replaced.head + 1)
    if each and (chained or _is_safe_without_chain(each.event)):
        replaced.since.add(each)


def _is_safe_without_chain(event: events.Event) -> bool:
    if isinstance(event, events.PolicyChanged):
        return policy_hash(event.policy) == event.hash
    return isinstance(event, _GRANT_NOTHING)


def _readable_pages(log: Log, replaced: ReplacedLog) -> Iterator[Sequence[StoredEvent]]:
    """Skips rows that the database cannot read, and gives up after a full page of such rows."""
    after, size, failures = replaced.head, PAGE, 0
    while failures < PAGE:
        if (page := _page(log, after, size)) is None:
            if size == 1:
                replaced.mark_damaged(after + 1)
                after += 1
            size, failures = 1, failures + 1
            continue
        if not page:
            return
        yield page
        after, size, failures = page[-1][0], min(2 * size, PAGE), 0


def _page(log: Log, after: int, size: int) -> Sequence[StoredEvent] | None:
    """None if the page is damaged. From a file that was cut short, SQLite can return rows of zeros without an error."""
    try:
        page = log.page(after, size)
    except driver_errors(log):
        log.connection.rollback()
        return None
    return page if all(one < other for one, other in pairwise([after, *(row[0] for row in page)])) else None


def _read_texts(replaced: ReplacedLog, old: Log) -> None:
    replaced.redacted = {id for event in replaced.events_of(events.TextsRedacted) for id in event.texts}
    used = (
        (position, text)
        for position, _, event in replaced.since
        if not isinstance(event, events.ModelCalled | events.DecisionMade)
        for text in texts_in(event)
    )
    for some in batches(used, 100):
        stored = _readable_texts(old, list({text.id for _, text in some}))
        for position, text in some:
            if text.id in stored and text_digest(*stored[text.id]) == text.digest:
                replaced.texts[text.id] = stored[text.id][1].decode(errors="replace")
            elif text.id not in replaced.redacted:
                replaced.mark_damaged(position)


def _readable_texts(old: Log, ids: list[int]) -> dict[int, tuple[bytes, bytes]]:
    """If the batch cannot be read, reads each text alone and leaves out the unreadable ones."""
    try:
        return old.salted_texts(ids)
    except driver_errors(old):
        old.connection.rollback()
        return {id: found for one in ids if len(ids) > 1 for id, found in _readable_texts(old, [one]).items()}
