"""The operator's pages: Tickets and health."""

from functools import partial
from typing import Final, get_args

from starlette.responses import Response

from eventlog.instants import after
from eventlog.vocabulary import Phase
from mandated.audit.why.answer import why
from mandated.commands.host_status import host_status
from mandated.engine.commands import ticket_named
from mandated.queries import health, listings, shapes
from mandated.queries.listings import DecisionFilter, TicketFilter
from mandated.queries.shapes import Json
from mandated.queries.status import status, tickets_by_phase
from mandated.web.api.filters import Before, TicketChoice, as_filter
from mandated.web.panel.paging import paged
from mandated.web.panel.rendering import page
from mandated.web.route import Arguments, Call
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


class TicketSearch(TicketChoice, frozen=True):
    before: Before = None


class OneTicket(Arguments, frozen=True):
    id: str


def board(call: Call, given: Arguments) -> Response:
    with call.snapshot() as state:
        counts = tickets_by_phase(state)
        groups = {title: [_of_phase(state, phase, counts[phase]) for phase in its] for title, its in _GROUPS.items()}
        found = health.conditions(state, host_status(state, call.node.installation), shown=1)
        troubles = {each.kind: each for each in found if each.kind not in (*_NEED_A_PERSON, "paused")}.values()
        return page("board.html", call, state, groups=groups, troubles=troubles, global_state=state.global_state)


def _of_phase(state: Snapshot, phase: Phase, count: int) -> Json:
    rows = list(listings.tickets(state, TicketFilter(phases=(phase,), limit=_EACH_PHASE))) if count else []
    return {"phase": phase, "count": count, "rows": [_with_need(state, row) for row in reversed(rows)]}


def _with_need(state: Snapshot, row: Json) -> Json:
    needs = row["phase"] in _NEED_A_PERSON
    return row | {"need": health.need_of(state, state.tickets[row["id"]]) if needs else None}


def tickets(call: Call, given: TicketSearch) -> Response:
    wanted = as_filter(given, TicketFilter)
    indexed = len(wanted.phases) <= 1 and wanted == TicketFilter(phases=wanted.phases, before=wanted.before)
    with call.snapshot() as state:
        found = paged(partial(listings.tickets, state), wanted, state.global_state.tickets, indexed=indexed)
        found = found._replace(rows=[_with_need(state, row) for row in found.rows])
        sources = call.node.installation.config.sources
        return page("tickets.html", call, state, found=found, phases=get_args(Phase), sources=sources)


def ticket(call: Call, given: OneTicket) -> Response:
    with call.snapshot() as state:
        its = ticket_named(state, given.id)
        detail = _with_need(state, shapes.ticket_detail_json(state, its))
        has_executor = call.node.installation.has_executor
        return page(
            "ticket.html", call, state, ticket=detail, story=why(state, its.id).story, has_executor=has_executor
        )


def service_health(call: Call, given: Arguments) -> Response:
    installation, service = call.node.installation, call.node.service
    with call.snapshot() as state:
        found = status(state, host_status(state, installation))
        unavailable = list(listings.decisions(state, DecisionFilter(unhandled=True, limit=_UNAVAILABLE)))
        held = [state.replies[id] for condition in found.conditions for id in condition.replies]
        return page(
            "health.html",
            call,
            state,
            status=found,
            unavailable=unavailable[::-1],
            replies={row["id"]: row for row in map(shapes.reply_json, held, state.reply_texts(held))},
            last_error=service and service.last_error,
            config=installation.config,
            # Commands on "all" must not reach Decisions that were made after the page was.
            judged_until=after(unavailable[-1]["at"], 1e-6) if unavailable else None,
            free_bytes=installation.home.free_bytes(),
        )
