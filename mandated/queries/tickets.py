"""`tickets`: the work that was accepted."""

from collections.abc import Iterator
from typing import Annotated, Final, Literal, get_args

from msgspec import Meta, Struct

from eventlog.instants import Instant
from eventlog.vocabulary import Budget, Phase, Strength, TicketOutcome, Via
from mandated.engine.authority.senders import basis_holds
from mandated.queries.answers import extend, view_of
from mandated.queries.filters import (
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
from projections.queries.health import count_tickets
from projections.records import Dated, Ticket, number_of
from projections.snapshot import Snapshot

_LIVE_PHASES: Final[tuple[Phase, ...]] = tuple(phase for phase in get_args(Phase) if phase != "ended")

_SUMMARY_CHARACTERS: Final = 200


class TicketFilter(SearchFilter, frozen=True, kw_only=True):
    phase: Annotated[tuple[Phase, ...], Meta(description="In this phase. May be repeated.")] = ()
    outcome: Annotated[TicketOutcome | None, Meta(description="Ended this way.")] = None
    live: Annotated[bool, Meta(description="Not ended.")] = False
    requester_removed: Annotated[bool, Meta(description="Whose sender the policy would no longer admit.")] = False
    with_pull_request: Annotated[bool, Meta(description="That have had a pull request.")] = False
    source: SourceName = None
    thread: ThreadKey = None
    sender: Sender = None
    policy: PolicyHash = None


class MandateView(Struct):
    policy: str
    strength: Strength
    via: Via
    rules: tuple[str, ...]
    sender: str | None
    sender_id: str | None
    trigger: str
    decision: str
    withdrawn: bool
    place: str | None
    table: str | None
    team: str | None
    works_in: str | None


class UsageView(Struct):
    turns: int
    tokens: int


class TicketView(Struct):
    id: str
    accepted_at: Instant
    thread: str
    phase: Phase
    outcome: TicketOutcome | None
    question: str | None
    pull_request: str | None
    pull_request_url: str | None
    threads: list[str]
    assignments: int
    executor: str
    mandate: MandateView
    cause: str | None
    budget: Budget | Literal["spending"] | None
    usage: UsageView


class TicketRow(TicketView):
    summary: str


def ticket_view(state: Snapshot, ticket: Ticket) -> TicketView:
    pull_request = ticket.shown_pull_request
    return view_of(
        ticket,
        TicketView,
        question=state.text(ticket.question.text) if ticket.question else None,
        pull_request=pull_request,
        pull_request_url=ticket.pull_request_url if pull_request else None,
        threads=list(ticket.threads),
        mandate=view_of(ticket.mandate, MandateView, withdrawn=ticket.withdrawn),
        cause=state.text(ticket.start_failure) if ticket.start_failure else None,
        budget="spending" if ticket.spending_hold else ticket.budget if ticket.phase == "over_budget" else None,
        usage=view_of(ticket.usage, UsageView),
    )


def ticket_row(state: Snapshot, ticket: Ticket) -> TicketRow:
    request = state.text(state.triggers[ticket.mandate.trigger].text)
    return extend(ticket_view(state, ticket), TicketRow, summary=request[:_SUMMARY_CHARACTERS])


def _conditions(state: Snapshot, wanted: TicketFilter) -> lists.Where:
    of_request = lists.trigger_conditions(state, spans=[wanted.sent_span], source=wanted.source, sender=wanted.sender)
    where = lists.ticket_conditions(state, view_of(wanted, lists.TicketColumns), of_request)
    if (places := places_named(state, wanted.place)) is not None:
        where.append(lists.asked_or_works_in(state, places))
    return where


def _matching(state: Snapshot, wanted: TicketFilter, window: lists.Window) -> Iterator[list[Ticket]]:
    thread = state.thread_as_typed(wanted.thread).key if wanted.thread else None

    def matches(ticket: Ticket) -> bool:
        mandate = ticket.mandate
        return (
            (thread is None or thread in ticket.threads)
            and not (wanted.with_pull_request and ticket.last_pull_request is None)
            and is_sender(wanted.sender, mandate.sender, mandate.sender_id)
            and not (wanted.requester_removed and basis_holds(state, state.policy_in_force, mandate))
        )

    for page in lists.tickets(state, window, _conditions(state, wanted)):
        if wanted.requester_removed:
            state.triggers.prefetch(ticket.trigger for ticket in page)
            state.threads.prefetch(state.triggers[ticket.trigger].thread for ticket in page)
        yield list(filter(matches, page))


def _scan(state: Snapshot, wanted: TicketFilter, window: lists.Window) -> Iterator[TicketRow]:
    for page in _matching(state, wanted, window):
        state.triggers.prefetch(ticket.mandate.trigger for ticket in page)
        state.prefetch_texts(state.triggers[ticket.mandate.trigger].text for ticket in page)
        yield from (ticket_row(state, ticket) for ticket in page)


def _count(state: Snapshot, wanted: TicketFilter, window: lists.Window) -> int:
    if wanted.thread or wanted.with_pull_request or wanted.requester_removed or not lists.is_exact_for(wanted.sender):
        return sum(map(len, _matching(state, wanted, window)))
    return lists.count_rows(state, state.tables.tickets, window, _conditions(state, wanted))


def _reach(state: Snapshot, wanted: TicketFilter) -> Reach:
    totals = state.global_state
    stretch = stretch_of(state, totals.tickets)
    spans: dict[Dated, lists.Span] = {"ticket_accepted": wanted.span, "ticket_sent": wanted.sent_span}
    numbers = lists.numbers_within(state, totals.tickets, spans)
    if wanted == TicketFilter():
        return Reach(numbers, None, totals.tickets)
    if wanted == TicketFilter(live=True):
        return Reach(numbers, stretch, totals.live_tickets)
    if wanted == TicketFilter(phase=wanted.phase):
        counts = tickets_by_phase(state)
        return Reach(numbers, stretch if wanted.phase[1:] else None, sum(counts[each] for each in set(wanted.phase)))
    return Reach(numbers, stretch)


TICKETS: Final = searchable(
    "tickets", ListQuery("Tickets", TicketFilter, TicketRow, _scan, lambda _, row: number_of(row.id), _reach, _count)
)


def tickets_by_phase(state: Snapshot) -> dict[Phase, int]:
    """`queued` and `ended` can grow without bound, so they are worked out from the totals instead of counted."""
    totals = state.global_state
    live = dict.fromkeys(_LIVE_PHASES, 0) | count_tickets(state, [each for each in _LIVE_PHASES if each != "queued"])
    return live | {"queued": totals.live_tickets - sum(live.values()), "ended": totals.tickets - totals.live_tickets}
