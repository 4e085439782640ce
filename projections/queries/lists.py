"""Filtered lists of records, read a page at a time so that memory does not grow with the log.

Each function applies the filters that have a column, and ignores those that are None.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import Any, Final, NamedTuple, TypeVar
from unicodedata import category, is_normalized

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from eventlog.arrivals import twin_key
from eventlog.instants import Instant
from eventlog.policy import fold_case
from projections.projection import Projection
from projections.records import Dated, Decision, Input, JudgedTrigger, Record, Reply, Ticket, Trigger, day_key
from projections.snapshot import Snapshot

R = TypeVar("R", bound=Record)

Span = tuple[Instant | None, Instant | None]
"""From the first time on, and before the second."""
Where = list[sa.ColumnElement[bool]]

_FIRST_PAGE: Final = 100
_PAGE: Final = 2_000
_LONG_THREAD: Final = 500


class Window(NamedTuple):
    """A part of a list: the latest `limit` rows whose number or position lies between `after` and `before`."""

    limit: int | None = None
    before: int | None = None
    after: int | None = None
    among: Sequence[int] | None = None
    """Only the rows with these numbers or positions."""

    def within(self, numbers: range) -> "Window":
        before = numbers.stop if self.before is None else min(self.before, numbers.stop)
        return self._replace(before=before, after=max(self.after or 0, numbers.start - 1))


class TicketColumns(Struct):
    """The part of a filter on Tickets that needs only their own columns."""

    span: Span
    outcome: str | None
    phase: Sequence[str]
    live: bool
    policy: str | None


class DecisionColumns(Struct):
    """The part of a filter on Decisions that SQL can apply."""

    span: Span
    outcome: str | None
    reason: str | None
    label: str | None
    labelled: bool | None
    would_accept: bool
    unhandled: bool
    request: bool
    policy: str | None
    unmatched: bool
    rule: str | None
    backfilled: bool | None


def tickets(state: Snapshot, window: Window, where: Where) -> Iterator[list[Ticket]]:
    return _pages(state, state.tables.tickets, where, window)


def ticket_conditions(state: Snapshot, wanted: TicketColumns, of_request: Where) -> Where:
    table = state.tables.tickets
    where = _equal(table, outcome=wanted.outcome) + within(table.c.accepted_at, wanted.span)
    if wanted.phase:
        where.append(table.c.phase.in_(wanted.phase))
    if wanted.live:
        where.append(table.c.ended_at.is_(None))
    if wanted.policy:
        where.append(table.c.policy.startswith(wanted.policy.lower(), autoescape=True))
    return where + _on_its_trigger(state, table, of_request)


def asked_or_works_in(state: Snapshot, places: Sequence[str]) -> sa.ColumnElement[bool]:
    table, triggers = state.tables.tickets, state.tables.triggers
    return sa.or_(table.c.works_in.in_(places), *_on_its_trigger(state, table, [triggers.c.folded_place.in_(places)]))


def triggers(state: Snapshot, window: Window, where: Where) -> Iterator[list[Trigger]]:
    return _pages(state, state.tables.triggers, where, window)


def trigger_conditions(
    state: Snapshot,
    *,
    spans: Sequence[Span],
    source: str | None,
    sender: str | None,
    thread: str | None = None,
    places: Sequence[str] | None = None,
    waiting: bool = False,
) -> Where:
    """See `is_exact_for` about the sender."""
    table = state.tables.triggers
    where = _equal(table, source=source) + _on_thread(state, table, thread)
    where += [each for span in spans for each in within(table.c.sent_at, span)]
    if places is not None:
        where.append(table.c.folded_place.in_(places))
    if sender is not None:
        patterns = ("".join(map(_as_pattern, name)) for name in sender_names(sender))
        named = (sa.func.lower(table.c.sender).like(pattern, escape="/") for pattern in patterns)
        where.append(sa.or_(table.c.sender_id == sender, *named))
    if waiting:
        where.append(sa.or_(table.c.queue != "screen", table.c.unjudged_history == sa.true()))
    return where


def _as_pattern(character: str) -> str:
    """A wildcard for a letter that has other spellings which SQLite does not know."""
    if character.isascii():
        return f"/{character}" if character in "%_/" else character
    return character if category(character) == "Lo" and is_normalized("NFD", character) else "%"


def sender_names(typed: str) -> set[str]:
    """People write a name with or without its `@`."""
    return {fold_case(typed), fold_case(typed.removeprefix("@"))}


def is_exact_for(sender: str | None) -> bool:
    """SQLite knows the case of ASCII letters only. For other names the conditions let too many rows through."""
    return sender is None or sender.isascii()


def triggers_from(state: Snapshot, position: int) -> Iterator[Trigger]:
    return chain.from_iterable(_pages(state, state.tables.triggers, [], Window(after=position - 1)))


def replies(
    state: Snapshot, window: Window, *, ticket: str | None, reply_state: str | None, thread: str | None
) -> Iterator[list[Reply]]:
    table = state.tables.replies
    where = _equal(table, ticket=ticket, state=reply_state) + _on_thread(state, table, thread)
    return _pages(state, table, where, window)


def decisions(state: Snapshot, window: Window, where: Where) -> Iterator[list[Decision]]:
    return _pages(state, state.tables.decisions, where, window)


def decision_conditions(state: Snapshot, wanted: DecisionColumns, of_trigger: Where) -> Where:
    table, triggers = state.tables.decisions, state.tables.triggers
    c = table.c
    where = _equal(table, outcome=wanted.outcome, reason=wanted.reason, label=wanted.label) + within(c.at, wanted.span)
    flags = (c.would_accept, wanted.would_accept), (c.unhandled, wanted.unhandled), (c.request, wanted.request)
    where += [flag == sa.true() for flag, on in flags if on]
    if wanted.unmatched:
        where.append(c.kind == "unmatched")
    if wanted.policy:
        where.append(c.policy.startswith(wanted.policy.lower(), autoescape=True))
    if wanted.labelled is not None:
        where.append(c.label.is_not(None) if wanted.labelled else c.label.is_(None))
    if wanted.rule is not None:
        # Unlike SQLite's LIKE, `replace` minds the case.
        where.append(sa.func.replace(c.rules_json, msgspec.json.encode(wanted.rule).decode(), "") != c.rules_json)
    return where + _on_its_trigger(state, table, of_trigger + _equal(triggers, backfilled=wanted.backfilled))


def _on_its_trigger(state: Snapshot, table: Projection[Any], conditions: Where) -> Where:
    # With EXISTS, PostgreSQL may read all Triggers instead of looking up each row's.
    c = state.tables.triggers.c
    found = sa.select(c.position).where(c.key == table.c.trigger, *conditions).limit(1)
    return [found.scalar_subquery().is_not(None)] if conditions else []


def decisions_on(state: Snapshot, triggers: Iterable[Trigger]) -> list[Decision]:
    """Each Trigger names its latest Decision, and each Decision the one before."""
    numbers, decisions = [each.decision for each in triggers if each.decision], list[Decision]()
    while numbers:
        state.decisions.prefetch(numbers)
        decisions += (found := [state.decisions[number] for number in numbers])
        numbers = [each.previous for each in found if each.previous]
    return decisions


def decisions_on_short_thread(state: Snapshot, thread: str) -> list[int] | None:
    """Their numbers, by the index of Triggers. None for a long Thread, whose Decisions are soon found in the list."""
    table = state.tables.triggers
    found = table.read(state.connection, table.select.where(*_on_thread(state, table, thread)).limit(_LONG_THREAD))
    return [each.number for each in decisions_on(state, found)] if len(found) < _LONG_THREAD else None


def numbers_of(state: Snapshot, table: Projection[Any], window: Window, where: Where) -> Iterator[int]:
    query = sa.select(table.c[0]).where(*where, *in_window(table, window))
    with state.connection.execute(query.execution_options(yield_per=_PAGE)) as rows:
        yield from rows.scalars()


def count_rows(state: Snapshot, table: Projection[Any], window: Window, where: Where) -> int:
    query = sa.select(sa.func.count()).select_from(table.table).where(*where, *in_window(table, window))
    return state.connection.scalar(query) or 0


def numbers_within(state: Snapshot, total: int, spans: dict[Dated, Span]) -> range:
    """The numbers that Decisions or Tickets can have if their times are in these spans."""
    c, first, last = state.tables.day_ranges.c, 1, total
    for dated, (since, until) in spans.items():
        if since or until:
            days = sa.and_(c.key >= day_key(dated, since or "0"), c.key <= day_key(dated, until or "9999-12-31"))
            low, high = state.connection.execute(sa.select(sa.func.min(c.first), sa.func.max(c.last)).where(days)).one()
            first, last = max(first, low or 1), min(last, high or 0)
    return range(first, last + 1)


def decisions_by_message(
    state: Snapshot, numbers: range, of_trigger: Where, *, backfilled: bool | None, backfill_mark: int
) -> Iterator[list[JudgedTrigger]]:
    """Each message's Decisions, oldest first: those on the live Trigger, and those on its backfilled copy.

    `backfill_mark` is the number of characters between the Source's name and the message's id in a copy's key.
    """
    decisions, triggers = state.tables.decisions, state.tables.triggers
    c = triggers.c
    after_source = sa.func.length(c.source) + sa.case((c.backfilled, backfill_mark), else_=1)
    message = (c.source + ":" + sa.func.substr(c.key, after_source + 1, type_=sa.Text)).label("message")
    query = (
        sa.select(message, *decisions.select.selected_columns, *triggers.select.selected_columns)
        .join_from(decisions.table, triggers.table, c.key == decisions.c.trigger)
        .where(decisions.c.number.between(numbers.start, numbers.stop - 1))
        .where(*of_trigger, *_equal(triggers, backfilled=backfilled))
        .order_by(message, decisions.c.number)
    )
    middle = 1 + len(decisions.select.selected_columns)
    with state.connection.execute(query.execution_options(yield_per=1_000)) as rows:
        for _, copies in groupby(rows, key=lambda row: row[0]):
            yield [JudgedTrigger(decisions.decode(row[1:middle]), triggers.decode(row[middle:])) for row in copies]


def with_both_copies(
    state: Snapshot, messages: Iterator[list[JudgedTrigger]], earliest: int
) -> Iterator[list[JudgedTrigger]]:
    """Adds the Decisions, from that number on, of each copy that the conditions left out.

    The copies of a message can differ, as after a rename. The one that was judged first decides for both.
    """
    while some := list(islice(messages, _PAGE)):
        state.triggers.prefetch(twin_key(judgments[0].trigger.key) for judgments in some)
        for judgments in some:
            first, twin = judgments[0], state.triggers.get(twin_key(judgments[0].trigger.key))
            if twin and all(each.trigger.key != twin.key for each in judgments):
                judgments += (
                    JudgedTrigger(each, twin) for each in decisions_on(state, [twin]) if each.number >= earliest
                )
                judgments.sort(key=lambda each: each.decision.number)
            if judgments[0] is first:
                yield judgments
        state.flush()


def seen_places(state: Snapshot) -> list[str]:
    return [each.place for each in state.seen_places.find(state.tables.seen_places.select)]


def inputs_of(state: Snapshot, ticket: str) -> list[Input]:
    table = state.tables.inputs
    return state.inputs.find(table.select.where(table.c.ticket == ticket).order_by(table.c.id))


def _equal(table: Projection[Any], **values: object) -> Where:
    return [table.c[column] == value for column, value in values.items() if value is not None]


def within(column: sa.Column[Any], span: Span) -> Where:
    since, until = span
    return [*([column >= since] if since else []), *([column < until] if until else [])]


def _on_thread(state: Snapshot, table: Projection[Any], thread: str | None) -> Where:
    return [table.c.thread.in_(state.thread_as_typed(thread).names)] if thread else []


def in_window(table: Projection[Any], window: Window) -> Where:
    order, before, after = table.c[0], window.before, window.after
    if window.among is not None:
        # With the bounds in SQL too, the database might read all the rows between them.
        inside = [each for each in window.among if (before is None or each < before) and each > (after or 0)]
        return [order.in_(inside)]
    return [*([] if before is None else [order < before]), *([] if after is None else [order > after])]


def _pages(state: Snapshot, table: Projection[R], where: Where, window: Window) -> Iterator[list[R]]:
    """Newest first if the window has a limit, so that the caller can stop when it has enough. Else oldest first."""
    order, backwards = table.c[0], window.limit is not None
    query = table.select.where(*where, *in_window(table, window))
    rest, size = query, _FIRST_PAGE
    while True:
        page = table.read(state.connection, rest.order_by(order.desc() if backwards else order).limit(size))
        yield page
        if len(page) < size:
            return
        state.flush()
        last = getattr(page[-1], order.name)
        rest, size = query.where(order < last if backwards else order > last), _PAGE
