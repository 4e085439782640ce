"""Filtered lists of records, read a page at a time so that memory does not grow with the log.

Each function applies the filters that have a column, and ignores those that are None.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any, Final, NamedTuple, TypeVar

import sqlalchemy as sa
from msgspec import Struct

from eventlog.instants import Instant
from projections.records import Decision, Input, JudgedTrigger, Record, Reply, Ticket, Trigger
from projections.snapshot import Snapshot
from projections.tables import Projection

R = TypeVar("R", bound=Record)

Span = tuple[Instant | None, Instant | None]
"""From the first time on, and before the second."""
_Where = list[sa.ColumnElement[bool]]

_FIRST_PAGE: Final = 100
_PAGE: Final = 2_000


class Window(NamedTuple):
    """A part of a list: the latest `limit` rows whose number or position lies between `after` and `before`."""

    limit: int | None = None
    before: int | None = None
    after: int | None = None


class DecisionColumns(Struct):
    """The part of a filter on Decisions that SQL can apply."""

    span: Span
    outcome: str | None
    reason: str | None
    label: str | None
    labelled: bool | None
    would_accept: bool
    unhandled: bool
    policy: str | None
    source: str | None
    backfilled: bool | None
    thread: str | None


def tickets(
    state: Snapshot, window: Window, *, outcome: str | None, phases: Sequence[str], live: bool
) -> Iterator[list[Ticket]]:
    table = state.tables.tickets
    where = _equal(table, outcome=outcome)
    if phases:
        where.append(table.c.phase.in_(phases))
    if live:
        where.append(table.c.ended_at.is_(None))
    return _pages(state, table, where, window)


def triggers(
    state: Snapshot, window: Window, *, span: Span, source: str | None, thread: str | None, waiting: bool
) -> Iterator[list[Trigger]]:
    table = state.tables.triggers
    where = _equal(table, source=source) + _within(table.c.sent_at, span) + _on_thread(state, table, thread)
    if waiting:
        where.append(sa.or_(table.c.queue != "screen", table.c.unjudged_history == sa.true()))
    return _pages(state, table, where, window)


def triggers_from(state: Snapshot, position: int) -> Iterator[Trigger]:
    return chain.from_iterable(_pages(state, state.tables.triggers, [], Window(after=position - 1)))


def replies(
    state: Snapshot, window: Window, *, ticket: str | None, reply_state: str | None, thread: str | None
) -> Iterator[list[Reply]]:
    table = state.tables.replies
    where = _equal(table, ticket=ticket, state=reply_state) + _on_thread(state, table, thread)
    return _pages(state, table, where, window)


def decisions(state: Snapshot, window: Window, wanted: DecisionColumns) -> Iterator[list[Decision]]:
    table, triggers = state.tables.decisions, state.tables.triggers
    c = table.c
    where = _equal(table, outcome=wanted.outcome, reason=wanted.reason, label=wanted.label) + _within(c.at, wanted.span)
    flags = (c.would_accept, wanted.would_accept), (c.unhandled, wanted.unhandled)
    where += [flag == sa.true() for flag, on in flags if on]
    if wanted.policy:
        where.append(c.policy.startswith(wanted.policy, autoescape=True))
    if wanted.labelled is not None:
        where.append(c.label.is_not(None) if wanted.labelled else c.label.is_(None))
    of_trigger = _equal(triggers, source=wanted.source, backfilled=wanted.backfilled)
    of_trigger += _on_thread(state, triggers, wanted.thread)
    if of_trigger:
        where.append(sa.exists().where(triggers.c.key == c.trigger, *of_trigger))
    return _pages(state, table, where, window)


def decisions_by_message(
    state: Snapshot, *, source: str | None, backfilled: bool | None, latest: int | None, backfill_mark: int
) -> Iterator[list[JudgedTrigger]]:
    """Each message's Decisions, oldest first: those on the live Trigger, and those on its backfilled copy.

    `backfill_mark` is the number of characters between the Source's name and the message's id in a copy's key.
    """
    decisions, triggers = state.tables.decisions, state.tables.triggers
    c = triggers.c
    after_source = sa.func.length(c.source) + sa.case((c.backfilled, backfill_mark), else_=1)
    message = (c.source + ":" + sa.func.substr(c.key, after_source + 1, type_=sa.Text)).label("message")
    query = (
        sa.select(message, decisions.c.record, c.record)
        .join_from(decisions.table, triggers.table, c.key == decisions.c.trigger)
        .where(*_equal(triggers, source=source, backfilled=backfilled))
        .order_by(message, decisions.c.number)
    )
    if latest:
        query = query.where(decisions.c.number > state.global_state.decisions - latest)
    with state.connection.execute(query.execution_options(yield_per=1_000)) as rows:
        for _, copies in groupby(rows, key=lambda row: row[0]):
            yield [JudgedTrigger(decisions.decode(row[1]), triggers.decode(row[2])) for row in copies]


def inputs_of(state: Snapshot, ticket: str) -> list[Input]:
    table = state.tables.inputs
    return state.inputs.find(table.select.where(table.c.ticket == ticket).order_by(table.c.id))


def _equal(table: Projection[Any], **values: object) -> _Where:
    return [table.c[column] == value for column, value in values.items() if value is not None]


def _within(column: sa.Column[Any], span: Span) -> _Where:
    since, until = span
    return [*([column >= since] if since else []), *([column < until] if until else [])]


def _on_thread(state: Snapshot, table: Projection[Any], thread: str | None) -> _Where:
    return [table.c.thread.in_(state.thread(thread).names)] if thread else []


def _pages(state: Snapshot, table: Projection[R], where: _Where, window: Window) -> Iterator[list[R]]:
    """Newest first if the window has a limit, so that the caller can stop when it has enough. Else oldest first."""
    order, backwards = table.c[0], window.limit is not None
    query = table.select.where(*where)
    if window.before is not None:
        query = query.where(order < window.before)
    if window.after is not None:
        query = query.where(order > window.after)
    rest, size = query, _FIRST_PAGE
    while True:
        blobs = state.connection.scalars(rest.order_by(order.desc() if backwards else order).limit(size)).all()
        page = [table.decode(blob) for blob in blobs]
        yield page
        if len(page) < size:
            return
        state.flush()
        last = getattr(page[-1], order.name)
        rest, size = query.where(order < last if backwards else order > last), _PAGE
