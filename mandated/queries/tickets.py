"""`tickets`: the work that was accepted."""

from collections.abc import Iterator
from typing import Annotated, Final

from msgspec import Meta, Struct

from eventlog.instants import Instant
from eventlog.vocabulary import Budget, Phase, Strength, TicketOutcome, Via
from mandated.engine.authority.senders import basis_holds
from mandated.queries.answers import extend, view_of
from mandated.queries.filters import Filter, ListQuery, PolicyHash, Sender, SourceName, ThreadKey, is_sender
from projections.queries import lists
from projections.records import Ticket, number_of
from projections.snapshot import Snapshot

_SUMMARY_CHARACTERS: Final = 200


class TicketFilter(Filter, frozen=True, kw_only=True):
    phase: Annotated[tuple[Phase, ...], Meta(description="In this phase. May be repeated.")] = ()
    outcome: Annotated[TicketOutcome | None, Meta(description="Ended this way.")] = None
    live: Annotated[bool, Meta(description="Not ended.")] = False
    requester_removed: Annotated[bool, Meta(description="Whose sender the policy would no longer admit.")] = False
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
    budget: Budget | None
    usage: UsageView


class TicketRow(TicketView):
    summary: str


def ticket_view(state: Snapshot, ticket: Ticket) -> TicketView:
    ended_with_it = ticket.outcome in ("merged", "closed")
    pull_request = ticket.last_pull_request if ended_with_it else ticket.pull_request
    return view_of(
        ticket,
        TicketView,
        question=state.text(ticket.question.text) if ticket.question else None,
        pull_request=pull_request,
        pull_request_url=ticket.pull_request_url if pull_request else None,
        threads=list(ticket.threads),
        mandate=view_of(ticket.mandate, MandateView, withdrawn=ticket.withdrawn),
        cause=state.text(ticket.start_failure) if ticket.start_failure else None,
        budget=ticket.budget if ticket.phase == "over_budget" else None,
        usage=view_of(ticket.usage, UsageView),
    )


def _scan(state: Snapshot, wanted: TicketFilter, window: lists.Window) -> Iterator[TicketRow]:
    thread = state.thread(wanted.thread).key if wanted.thread else None

    def matches(ticket: Ticket) -> bool:
        mandate = ticket.mandate
        return (
            wanted.covers(ticket.accepted_at)
            and (thread is None or thread in ticket.threads)
            and wanted.source in (None, mandate.source)
            and is_sender(wanted.sender, mandate.sender, mandate.sender_id)
            and mandate.policy.startswith(wanted.policy or "")
            and not (wanted.requester_removed and basis_holds(state, state.policy_in_force, mandate))
        )

    for page in lists.tickets(state, window, outcome=wanted.outcome, phases=wanted.phase, live=wanted.live):
        page = list(filter(matches, page))
        state.triggers.prefetch(ticket.mandate.trigger for ticket in page)
        requests = [state.triggers[ticket.mandate.trigger].text for ticket in page]
        state.prefetch_texts(requests)
        for ticket, request in zip(page, requests, strict=True):
            yield extend(ticket_view(state, ticket), TicketRow, summary=state.text(request)[:_SUMMARY_CHARACTERS])


TICKETS: Final = ListQuery("Tickets", TicketFilter, TicketRow, _scan, lambda _, row: number_of(row.id))
