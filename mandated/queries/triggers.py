"""`triggers`: the messages that arrived."""

from collections.abc import Iterator
from typing import Annotated, Final

from msgspec import Meta, Struct

from eventlog.instants import Instant
from eventlog.vocabulary import Addressed, Notice, SenderKind
from mandated.queries.answers import view_of
from mandated.queries.filters import Filter, ListQuery, Sender, SourceName, ThreadKey, is_sender
from projections.queries import lists
from projections.records import Trigger
from projections.snapshot import Snapshot


class TriggerFilter(Filter, frozen=True, kw_only=True):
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


def trigger_view(trigger: Trigger, text: str) -> TriggerView:
    return view_of(trigger, TriggerView, text=text, at=trigger.sent_at, facts=trigger.facts or {})


def _scan(state: Snapshot, wanted: TriggerFilter, window: lists.Window) -> Iterator[TriggerView]:
    pages = lists.triggers(
        state, window, span=wanted.span, source=wanted.source, thread=wanted.thread, waiting=wanted.waiting
    )
    for page in pages:
        page = [trigger for trigger in page if is_sender(wanted.sender, trigger.sender, trigger.sender_id)]
        state.prefetch_texts(trigger.text for trigger in page)
        yield from (trigger_view(trigger, state.text(trigger.text)) for trigger in page)


TRIGGERS: Final = ListQuery(
    "Triggers", TriggerFilter, TriggerView, _scan, lambda state, row: state.triggers[row.key].position
)
