"""`triggers`: the messages that arrived."""

from collections.abc import Iterator
from typing import Annotated, Final

from msgspec import Meta, Struct

from eventlog.instants import Instant
from eventlog.vocabulary import Addressed, Notice, SenderKind
from mandated.queries.answers import view_of
from mandated.queries.filters import ListQuery, Sender, SourceName, ThreadKey, by_position, is_sender, places_named
from mandated.queries.search import SearchFilter, searchable
from projections.queries import lists
from projections.records import Trigger
from projections.snapshot import Snapshot


class TriggerFilter(SearchFilter, frozen=True, kw_only=True):
    waiting: Annotated[bool, Meta(description="Those that wait to be judged.")] = False
    source: SourceName = None
    thread: ThreadKey = None
    sender: Sender = None


class TriggerView(Struct):
    key: str
    thread: str
    sender: str | None
    sender_id: str | None
    sender_kind: SenderKind
    addressed: Addressed | None
    scope: str
    text: str
    at: Instant
    url: str | None
    labels: tuple[str, ...]
    also: tuple[str, ...]
    notice: Notice | None
    facts: dict[str, str]
    waiting: bool
    backfilled: bool
    public: bool
    text_dropped: bool
    place: str | None


def trigger_view(trigger: Trigger, text: str) -> TriggerView:
    return view_of(trigger, TriggerView, text=text, at=trigger.sent_at, facts=trigger.facts or {})


def _conditions(state: Snapshot, wanted: TriggerFilter) -> lists.Where:
    spans = wanted.span, wanted.sent_span
    return lists.trigger_conditions(
        state,
        spans=spans,
        source=wanted.source,
        thread=wanted.thread,
        sender=wanted.sender,
        places=places_named(state, wanted.place),
        waiting=wanted.waiting,
    )


def _scan(state: Snapshot, wanted: TriggerFilter, window: lists.Window) -> Iterator[TriggerView]:
    for page in lists.triggers(state, window, _conditions(state, wanted)):
        page = [trigger for trigger in page if is_sender(wanted.sender, trigger.sender, trigger.sender_id)]
        state.prefetch_texts(trigger.text for trigger in page)
        yield from (trigger_view(trigger, state.text(trigger.text)) for trigger in page)


def _count(state: Snapshot, wanted: TriggerFilter, window: lists.Window) -> int:
    if lists.is_exact_for(wanted.sender):
        return lists.count_rows(state, state.tables.triggers, window, _conditions(state, wanted))
    return sum(1 for _ in _scan(state, wanted, window))


TRIGGERS: Final = searchable(
    "triggers",
    ListQuery(
        "Triggers",
        TriggerFilter,
        TriggerView,
        _scan,
        lambda state, row: state.triggers[row.key].position,
        by_position,
        _count,
    ),
)
