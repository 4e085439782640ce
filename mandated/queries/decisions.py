"""`decisions`: what was decided about each Trigger."""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from heapq import nsmallest
from itertools import islice
from typing import Annotated, Final

from msgspec import Meta, Struct

from eventlog.batches import batches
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
from mandated.queries.search import SearchFilter, matching_parts, searchable
from projections.queries import lists
from projections.records import Dated, Decision, Trigger, number_of
from projections.snapshot import Snapshot

_READ_AT_ONCE: Final = 200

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
    )
    return lists.decision_conditions(state, view_of(wanted, lists.DecisionColumns), of_trigger)


def _narrowed(state: Snapshot, wanted: DecisionFilter, window: lists.Window) -> lists.Window:
    if wanted.thread and window.among is None:
        return window._replace(among=lists.decisions_on_short_thread(state, wanted.thread))
    return window


def _scan(state: Snapshot, wanted: DecisionFilter, window: lists.Window) -> Iterator[DecisionRow]:
    for page in lists.decisions(state, _narrowed(state, wanted, window), _conditions(state, wanted)):
        state.triggers.prefetch(decision.trigger for decision in page)
        pairs = [(decision, state.triggers[decision.trigger]) for decision in page]
        pairs = [(decision, its) for decision, its in pairs if is_sender(wanted.sender, its.sender, its.sender_id)]
        state.prefetch_texts(its.text for _, its in pairs)
        yield from (decision_row(state, decision) for decision, _ in pairs)


def _count(state: Snapshot, wanted: DecisionFilter, window: lists.Window) -> int:
    if lists.is_exact_for(wanted.sender):
        window = _narrowed(state, wanted, window)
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
    indexed = wanted.unhandled or wanted.labelled or _narrowed(state, wanted, lists.Window()).among is not None
    return Reach(numbers, None if indexed else stretch)


def decision_rows(state: Snapshot, numbers: Iterable[int]) -> Iterator[DecisionRow]:
    """`numbers` are in ascending order."""
    for some in batches(numbers, _READ_AT_ONCE):
        yield from _scan(state, DecisionFilter(), lists.Window(among=some))


def sampled(
    state: Snapshot, wanted: DecisionFilter, count: int, seed: int, latest: int | None = None
) -> Iterator[DecisionRow]:
    """A uniform sample. Each Decision keeps its rank as the log grows, so a larger sample contains a smaller one.

    A backfilled message that also came live is drawn only as the live one.
    """

    def candidates() -> Iterator[int]:
        if latest:
            return (number_of(row.id) for row in DECISIONS.find(state, wanted, lists.Window(latest)))
        where, parts = _conditions(state, wanted), matching_parts(state, "decisions", wanted, lists.Window())
        return (each for part in parts for each in lists.numbers_of(state, state.tables.decisions, part, where))

    def drawn() -> Iterator[int]:
        for some in batches(_by_rank(candidates, seed, 2 * count + _READ_AT_ONCE), _READ_AT_ONCE):
            fitting = {
                number_of(row.id) for row in _scan(state, wanted, lists.Window(among=some)) if not row.counted_as
            }
            yield from filter(fitting.__contains__, some)

    return decision_rows(state, sorted(islice(drawn(), count)))


def _by_rank(numbers: Callable[[], Iterator[int]], seed: int, at_once: int) -> Iterator[int]:
    """It holds only the next few in memory, and goes through the numbers again if more are asked for."""
    reached = b""
    while True:
        ranked = ((sha256(f"{seed} D-{number}".encode()).digest(), number) for number in numbers())
        following = nsmallest(at_once, (each for each in ranked if each[0] > reached))
        yield from (number for _, number in following)
        if len(following) < at_once:
            return
        reached, at_once = following[-1][0], at_once * 4


DECISIONS: Final = searchable(
    "decisions",
    ListQuery("Decisions", DecisionFilter, DecisionRow, _scan, lambda _, row: number_of(row.id), _reach, _count),
)
