"""`decisions`: what was decided about each Trigger."""

import heapq
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Annotated, Final

from msgspec import Meta, Struct

from eventlog.instants import Instant
from eventlog.vocabulary import DecisionOutcome, DecisionReason, Label, Strength, Via
from mandated.queries.answers import extend, view_of
from mandated.queries.filters import (
    Backfilled,
    ListQuery,
    PolicyHash,
    Reach,
    Sender,
    SourceName,
    ThreadKey,
    is_sender,
    places_named,
    stretch_of,
)
from mandated.queries.search import SearchFilter, searchable
from projections.queries import lists
from projections.records import Dated, Decision, Trigger, number_of
from projections.snapshot import Snapshot

Outcome = Annotated[DecisionOutcome | None, Meta(description="Decisions with this outcome.")]
Because = Annotated[DecisionReason | None, Meta(description="Decisions with this reason.")]
RuleName = Annotated[str | None, Meta(description="Decisions that matched this rule.")]


class DecisionFilter(SearchFilter, frozen=True, kw_only=True):
    would_accept: Annotated[bool, Meta(description="Those that were only observed, and would be accepted.")] = False
    unmatched: Annotated[bool, Meta(description="Those that were checked against the rules and passed none.")] = False
    unhandled: Annotated[bool, Meta(description="Unavailable, and neither dismissed nor judged again.")] = False
    request: Annotated[bool, Meta(description="One for each live message that addressed the agent or met a rule.")] = (
        False
    )
    outcome: Outcome = None
    reason: Because = None
    rule: RuleName = None
    label: Annotated[Label | None, Meta(description="With this label.")] = None
    labelled: Annotated[
        bool | None, Meta(description="With a label, or without one.", extra={"opposite": "unlabelled"})
    ] = None
    backfilled: Backfilled = None
    source: SourceName = None
    thread: ThreadKey = None
    sender: Sender = None
    policy: PolicyHash = None


class DecisionView(Struct):
    id: str
    at: Instant
    outcome: DecisionOutcome
    reason: DecisionReason | None
    trigger: str
    thread: str
    sender: str | None
    strength: Strength | None
    via: Via | None
    rules: tuple[str, ...]
    would_accept: bool
    policy: str | None
    tickets: tuple[str, ...]
    dismissed: bool
    label: Label | None
    backfilled: bool
    position: int
    place: str | None
    table: str | None


class DecisionRow(DecisionView):
    text: str
    url: str | None
    sent_at: Instant
    counted_as: str | None
    """For a backfilled message that also came live, the Decision that stands for both."""


def decision_view(decision: Decision, trigger: Trigger) -> DecisionView:
    return view_of(decision, DecisionView, thread=trigger.thread, sender=trigger.sender, backfilled=trigger.backfilled)


def decision_row(state: Snapshot, decision: Decision) -> DecisionRow:
    trigger = state.triggers[decision.trigger]
    view = decision_view(decision, trigger)
    text, counted_as = state.text(trigger.text), f"D-{decision.counted_as}" if decision.counted_as else None
    return extend(view, DecisionRow, text=text, url=trigger.url, sent_at=trigger.sent_at, counted_as=counted_as)


def _conditions(state: Snapshot, wanted: DecisionFilter) -> lists.Where:
    of_trigger = lists.trigger_conditions(
        state,
        spans=[wanted.sent_span],
        source=wanted.source,
        thread=wanted.thread,
        sender=wanted.sender,
        places=places_named(state, wanted.place),
        waiting=False,
    )
    return lists.decision_conditions(state, view_of(wanted, lists.DecisionColumns), of_trigger)


def _scan(state: Snapshot, wanted: DecisionFilter, window: lists.Window) -> Iterator[DecisionRow]:
    for page in lists.decisions(state, window, _conditions(state, wanted)):
        state.triggers.prefetch(decision.trigger for decision in page)
        pairs = [(decision, state.triggers[decision.trigger]) for decision in page]
        pairs = [(decision, its) for decision, its in pairs if is_sender(wanted.sender, its.sender, its.sender_id)]
        state.prefetch_texts(its.text for _, its in pairs)
        yield from (decision_row(state, decision) for decision, _ in pairs)


def _count(state: Snapshot, wanted: DecisionFilter, window: lists.Window) -> int:
    if lists.is_exact_for(wanted.sender):
        return lists.count_rows(state, state.tables.decisions, window, _conditions(state, wanted))
    return sum(1 for _ in _scan(state, wanted, window))


def _reach(state: Snapshot, wanted: DecisionFilter) -> Reach:
    totals = state.global_state
    stretch = stretch_of(state, totals.decisions)
    spans: dict[Dated, lists.Span] = {"decision_made": wanted.span, "decision_sent": wanted.sent_span}
    numbers = lists.numbers_within(state, totals.decisions, spans)
    if wanted == DecisionFilter():
        return Reach(numbers, None, totals.decisions)
    if wanted == DecisionFilter(would_accept=True):
        return Reach(numbers, None, totals.outcomes.get("would_accept", 0))
    if wanted.outcome and wanted == DecisionFilter(outcome=wanted.outcome):
        return Reach(numbers, stretch, totals.outcomes.get(wanted.outcome, 0))
    return Reach(numbers, None if wanted.unhandled or wanted.labelled else stretch)


def sampled(rows: Iterable[DecisionRow], count: int, seed: int) -> list[DecisionRow]:
    """A uniform sample. Each Decision keeps its rank as the log grows, so a larger sample contains a smaller one.

    A backfilled message that also came live is drawn only as the live one.
    """
    rows = (row for row in rows if not row.counted_as)
    drawn = heapq.nsmallest(count, rows, key=lambda row: sha256(f"{seed} {row.id}".encode()).digest())
    return sorted(drawn, key=lambda row: row.position)


DECISIONS: Final = searchable(
    "decisions",
    ListQuery("Decisions", DecisionFilter, DecisionRow, _scan, lambda _, row: number_of(row.id), _reach, _count),
)
