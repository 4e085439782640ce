"""Filtered lists of the projections, oldest first, in memory that does not grow with the log."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import islice
from operator import itemgetter
from typing import Any, Final, TypeVar

import msgspec
import sqlalchemy as sa

from eventlog.instants import Instant
from eventlog.policy import fold_case
from eventlog.vocabulary import DecisionOutcome, DecisionReason, Label, Phase, ReplyPurpose, ReplyState, TicketOutcome
from mandated.engine.authority.standing import basis_holds
from mandated.queries import shapes
from mandated.queries.figures import kind_of
from mandated.queries.shapes import Json
from projections.records import Decision, Record, Reply, Ticket, Trigger, number_of
from projections.snapshot import Snapshot
from projections.tables import Projection

R = TypeVar("R", bound=Record)

_FIRST_PAGE: Final = 100
_PAGE: Final = 2_000
_SUMMARY_CHARACTERS: Final = 200


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    since: Instant | None = None
    until: Instant | None = None
    """Exclusive."""
    thread: str | None = None
    limit: int | None = None
    """Only the latest that many."""
    before: int | None = None
    after: int | None = None
    """For paging: only those whose number or position lies between."""

    def covers(self, at: Instant) -> bool:
        return (self.since is None or at >= self.since) and (self.until is None or at < self.until)


class TicketFilter(Filter, frozen=True, kw_only=True):
    phases: tuple[Phase, ...] = ()
    outcome: TicketOutcome | None = None
    live: bool = False
    source: str | None = None
    sender: str | None = None
    policy: str | None = None
    """A hash, or its beginning."""
    requester_removed: bool = False


class DecisionFilter(Filter, frozen=True, kw_only=True):
    outcome: DecisionOutcome | None = None
    reason: DecisionReason | None = None
    would_accept: bool = False
    unmatched: bool = False
    """It met the rules and passed none: what `report` estimates the misses among."""
    unhandled: bool = False
    """`unavailable`, and neither dismissed nor judged again."""
    rule: str | None = None
    source: str | None = None
    sender: str | None = None
    policy: str | None = None
    label: Label | None = None
    labelled: bool | None = None
    backfilled: bool | None = None


class TriggerFilter(Filter, frozen=True, kw_only=True):
    source: str | None = None
    sender: str | None = None
    waiting: bool = False


class ReplyFilter(Filter, frozen=True, kw_only=True):
    ticket: str | None = None
    state: ReplyState | None = None
    purpose: ReplyPurpose | None = None


def tickets(state: Snapshot, wanted: TicketFilter) -> Iterator[Json]:
    table = state.tables.tickets
    query = table.select.where(*_equal((table.c.outcome, wanted.outcome)))
    if wanted.phases:
        query = query.where(table.c.phase.in_(wanted.phases))
    if wanted.live:
        query = query.where(table.c.ended_at.is_(None))
    thread = state.thread(wanted.thread).key if wanted.thread else None

    def shown(page: Sequence[Ticket]) -> list[Json]:
        page = [
            ticket
            for ticket in page
            if wanted.covers(ticket.accepted_at)
            and (thread is None or thread in ticket.threads)
            and wanted.source in (None, ticket.mandate.source)
            and is_sender(wanted.sender, ticket.mandate.sender, ticket.mandate.sender_id)
            and ticket.mandate.policy.startswith(wanted.policy or "")
            and not (
                wanted.requester_removed and basis_holds(state, state.policy(state.global_state.policy), ticket.mandate)
            )
        ]
        state.triggers.prefetch(ticket.mandate.trigger for ticket in page)
        requests = [state.triggers[ticket.mandate.trigger].text for ticket in page]
        state.prefetch_texts(requests)
        return [
            shapes.ticket_json(state, ticket) | {"summary": state.text(request)[:_SUMMARY_CHARACTERS]}
            for ticket, request in zip(page, requests, strict=True)
        ]

    return _listed(state, table, query, wanted, shown)


def decisions(state: Snapshot, wanted: DecisionFilter) -> Iterator[Json]:
    table, trigger = state.tables.decisions, state.tables.triggers.c
    c = table.c
    query = table.select.where(*_equal((c.outcome, wanted.outcome), (c.reason, wanted.reason), (c.label, wanted.label)))
    query = query.where(*(flag == sa.true() for flag in (c.would_accept, c.unhandled) if getattr(wanted, flag.name)))
    query = query.where(*_within(c.at, wanted))
    if wanted.policy:
        query = query.where(c.policy.startswith(wanted.policy, autoescape=True))
    if wanted.labelled is not None:
        query = query.where(c.label.is_not(None) if wanted.labelled else c.label.is_(None))
    of_trigger = _equal((trigger.source, wanted.source), (trigger.backfilled, wanted.backfilled))
    if wanted.thread:
        of_trigger.append(trigger.thread.in_(state.thread(wanted.thread).names))
    if of_trigger:
        query = query.where(sa.exists().where(trigger.key == c.trigger, *of_trigger))

    def shown(page: Sequence[Decision]) -> list[Json]:
        page = [decision for decision in page if wanted.rule is None or wanted.rule in decision.rules]
        if wanted.unmatched:
            page = [decision for decision in page if kind_of(decision) == "unmatched"]
        state.triggers.prefetch(decision.trigger for decision in page)
        pairs = [(decision, state.triggers[decision.trigger]) for decision in page]
        pairs = [(decision, its) for decision, its in pairs if is_sender(wanted.sender, its.sender, its.sender_id)]
        state.prefetch_texts(its.text for _, its in pairs)
        return [
            shapes.decision_json(decision, its) | {"text": state.text(its.text), "url": its.url, "sent_at": its.sent_at}
            for decision, its in pairs
        ]

    return _listed(state, table, query, wanted, shown)


def open_to(
    state: Snapshot, wanted: DecisionFilter, obstacle: Callable[[Snapshot, Decision], str | None]
) -> tuple[list[Json], dict[str, str]]:
    """The Decisions among these that a command would take and, by id, why it skips each of the others."""
    rows = list(decisions(state, wanted))
    skipped = {row["id"]: why for row in rows if (why := obstacle(state, state.decisions[number_of(row["id"])]))}
    return [row for row in rows if row["id"] not in skipped], skipped


def sampled(rows: Iterable[Json], count: int, seed: int) -> Iterator[Json]:
    """A uniform sample of Decisions. Each keeps its rank as the log grows, so a larger sample contains a smaller."""
    drawn = heapq.nsmallest(count, rows, key=lambda row: sha256(f"{seed} {row['id']}".encode()).digest())
    return iter(sorted(drawn, key=itemgetter("position")))


def triggers(state: Snapshot, wanted: TriggerFilter) -> Iterator[Json]:
    table = state.tables.triggers
    query = table.select.where(*_equal((table.c.source, wanted.source)), *_within(table.c.sent_at, wanted))
    if wanted.thread:
        query = query.where(table.c.thread.in_(state.thread(wanted.thread).names))
    if wanted.waiting:
        query = query.where(sa.or_(table.c.queue != "screen", table.c.unjudged_history == sa.true()))

    def shown(page: Sequence[Trigger]) -> list[Json]:
        page = [trigger for trigger in page if is_sender(wanted.sender, trigger.sender, trigger.sender_id)]
        state.prefetch_texts(trigger.text for trigger in page)
        return [shapes.trigger_json(trigger, state.text(trigger.text)) for trigger in page]

    return _listed(state, table, query, wanted, shown)


def replies(state: Snapshot, wanted: ReplyFilter) -> Iterator[Json]:
    table, ticket = state.tables.replies, wanted.ticket.upper() if wanted.ticket else None
    c = table.c
    query = table.select.where(*_equal((c.ticket, ticket), (c.state, wanted.state)))
    if wanted.thread:
        query = query.where(c.thread.in_(state.thread(wanted.thread).names))

    def shown(page: Sequence[Reply]) -> list[Json]:
        page = [reply for reply in page if wanted.covers(reply.at) and wanted.purpose in (None, reply.purpose)]
        return list(map(shapes.reply_json, page, state.reply_texts(page)))

    return _listed(state, table, query, wanted, shown)


def _equal(*pairs: tuple[sa.Column[Any], object]) -> list[sa.ColumnElement[bool]]:
    return [column == value for column, value in pairs if value is not None]


def _within(column: sa.Column[Any], wanted: Filter) -> list[sa.ColumnElement[bool]]:
    return [*([column >= wanted.since] if wanted.since else []), *([column < wanted.until] if wanted.until else [])]


def is_sender(wanted: str | None, name: str | None, account: str | None) -> bool:
    return wanted is None or wanted == account or fold_case(wanted) == fold_case(name or "")


def _listed(
    state: Snapshot,
    projection: Projection[R],
    query: sa.Select[Any],
    wanted: Filter,
    shown: Callable[[Sequence[R]], list[Json]],
) -> Iterator[Json]:
    order, backwards = projection.c[0], wanted.limit is not None
    if wanted.before is not None:
        query = query.where(order < wanted.before)
    if wanted.after is not None:
        query = query.where(order > wanted.after)

    def rows() -> Iterator[Json]:
        rest, size = query, _FIRST_PAGE
        while True:
            blobs = state.connection.scalars(rest.order_by(order.desc() if backwards else order).limit(size)).all()
            page = [projection.decode(blob) for blob in blobs]
            yield from shown(page)
            if len(page) < size:
                return
            state.flush()
            last = getattr(page[-1], order.name)
            rest, size = query.where(order < last if backwards else order > last), _PAGE

    return reversed(list(islice(rows(), wanted.limit))) if backwards else rows()
