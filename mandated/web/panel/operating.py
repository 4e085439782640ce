"""The operator's pages: Tickets and health."""

from typing import Final, get_args

from starlette.responses import Response

from eventlog.instants import after
from eventlog.vocabulary import Phase
from mandated.audit.why.answer import why
from mandated.commands.host_status import host_status
from mandated.engine.commands import ticket_named
from mandated.queries import health
from mandated.queries.answers import Json, as_dict
from mandated.queries.approvals import held_diff
from mandated.queries.decisions import DECISIONS, DecisionFilter
from mandated.queries.filters import fields_of
from mandated.queries.replies import reply_views
from mandated.queries.status import status, tickets_by_phase
from mandated.queries.ticket import ticket_detail
from mandated.queries.tickets import TICKETS, TicketFilter, TicketView
from mandated.web.api.lists import HeldCommit
from mandated.web.arguments import ById, PageEnd
from mandated.web.panel.paging import paged
from mandated.web.panel.rendering import page
from mandated.web.route import HttpCall
from projections.queries.lists import Window
from projections.snapshot import Snapshot

_NEED_A_PERSON: Final[tuple[Phase, ...]] = get_args(health.TicketKind)
_GROUPS: Final[dict[str, tuple[Phase, ...]]] = {
    "Needs a person": _NEED_A_PERSON,
    "In progress": ("working", "queued"),
    "Waiting": ("awaiting_review", "idle"),
    "Ended": ("ended",),
}
_EACH_PHASE: Final = 8
_UNAVAILABLE: Final = 20


def board(call: HttpCall, state: Snapshot) -> Response:
    counts = tickets_by_phase(state)
    groups = {title: [_of_phase(state, phase, counts[phase]) for phase in its] for title, its in _GROUPS.items()}
    found = health.conditions(state, host_status(state, call.app.installation), shown=1)
    troubles = {each.kind: each for each in found if each.kind not in (*_NEED_A_PERSON, "paused")}.values()
    return page("board.html", call, state, groups=groups, troubles=troubles, global_state=state.global_state)


def _of_phase(state: Snapshot, phase: Phase, count: int) -> Json:
    rows = list(TICKETS.find(state, TicketFilter(phase=(phase,)), Window(_EACH_PHASE))) if count else []
    return {"phase": phase, "count": count, "rows": [_with_need(state, row) for row in reversed(rows)]}


def _with_need(state: Snapshot, ticket: TicketView) -> Json:
    need = health.need_of(state, state.tickets[ticket.id]) if ticket.phase in _NEED_A_PERSON else None
    return as_dict(ticket) | {"need": need}


def tickets(call: HttpCall, state: Snapshot, wanted: TicketFilter, end: PageEnd) -> Response:
    indexed = len(wanted.phase) <= 1 and wanted == TicketFilter(phase=wanted.phase)
    found = paged(state, TICKETS, wanted, end.before, state.global_state.tickets, indexed=indexed)
    found = found._replace(rows=[_with_need(state, row) for row in found.rows])
    choices = {"source": call.app.installation.config.sources}
    return page("tickets.html", call, state, found=found, fields=fields_of(TicketFilter), choices=choices)


def ticket(call: HttpCall, state: Snapshot, given: ById) -> Response:
    its = ticket_named(state, given.id)
    detail = _with_need(state, ticket_detail(state, its))
    has_executor = call.app.installation.has_executor
    held = held_diff(state, its) if its.held_work else None
    return page(
        "ticket.html", call, state, ticket=detail, held=held, story=why(state, its.id).story, has_executor=has_executor
    )


def diff(call: HttpCall, state: Snapshot, given: HeldCommit) -> Response:
    held = held_diff(state, ticket_named(state, given.id), given.commit)
    return page("diff.html", call, state, held=held, lines=held.diff.split("\n"))


def service_health(call: HttpCall, state: Snapshot) -> Response:
    installation, service = call.app.installation, call.app.service
    found = status(state, host_status(state, installation))
    unavailable = list(DECISIONS.find(state, DecisionFilter(unhandled=True), Window(_UNAVAILABLE)))
    held = [state.replies[id] for condition in found.conditions for id in condition.replies]
    return page(
        "health.html",
        call,
        state,
        status=found,
        unavailable=unavailable[::-1],
        replies={row.id: row for row in reply_views(state, held)},
        last_error=service and service.last_error,
        config=installation.config,
        # "Reevaluate all" and "Dismiss all" must not include Decisions made after this page was loaded.
        judged_until=after(unavailable[-1].at, 1e-6) if unavailable else None,
        free_bytes=installation.home.free_bytes(),
    )
