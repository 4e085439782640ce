"""The operator's pages: Tickets and health."""

from operator import attrgetter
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
from mandated.queries.printable import counted
from mandated.queries.replies import reply_views
from mandated.queries.status import status
from mandated.queries.ticket import ticket_detail
from mandated.queries.tickets import TICKETS, TicketFilter, TicketView, ticket_row, tickets_by_phase
from mandated.queries.transcripts import last_lines, pushed_diff
from mandated.web.api.lists import HeldCommit
from mandated.web.arguments import ById
from mandated.web.panel.paging import form_of, search
from mandated.web.panel.rendering import page
from mandated.web.route import HttpCall
from projections.queries.health import tickets_in_phase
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
    groups = [_group(state, title, {phase: counts[phase] for phase in its}) for title, its in _GROUPS.items()]
    troubles = _in_short(health.conditions(state, host_status(state, call.app.installation)))
    return page("board.html", call, state, groups=groups, troubles=troubles, global_state=state.global_state)


def _group(state: Snapshot, title: str, counts: dict[Phase, int]) -> Json:
    phases = [phase for phase, count in counts.items() if count]
    if set(phases) <= set(_NEED_A_PERSON):
        found = [each for phase in phases for each in tickets_in_phase(state, phase, _EACH_PHASE)[0]]
        rows = [ticket_row(state, each) for each in sorted(found, key=attrgetter("last_trouble"), reverse=True)]
    else:
        latest = (TICKETS.find(state, TicketFilter(phase=(phase,)), Window(_EACH_PHASE)) for phase in phases)
        rows = [row for its in latest for row in reversed(list(its))]
    more = {phase: count for phase, count in counts.items() if count > _EACH_PHASE}
    return {
        "title": title,
        "count": sum(counts.values()),
        "rows": [_with_need(state, row) for row in rows],
        "more": more,
    }


def _in_short(conditions: list[health.Condition]) -> list[str]:
    """One sentence for each kind of trouble that the board's lists and banner do not show."""
    by_kind: dict[str, list[health.Condition]] = {}
    for each in reversed(conditions):
        if each.kind not in (*_NEED_A_PERSON, "paused"):
            by_kind.setdefault(each.kind, []).append(each)
    sentences = []
    for kind, (newest, *rest) in reversed(by_kind.items()):
        others = sum(each.count if each.subject == "others" else 1 for each in rest)
        if kind == "unavailable":
            sentences.append(f"{counted(others + 1, 'message')} could not be judged.")
        else:
            sentences.append(newest.message + (f" ({others:,} more like this.)" if others else ""))
    return sentences


def _newest_first(state: Snapshot, conditions: list[health.Condition]) -> list[tuple[health.Condition, bool]]:
    """The service's, then the Tickets', then the counts of the rest. The flag says that it is a live Ticket's."""

    def rank(condition: health.Condition) -> tuple[int, int]:
        if (ticket := state.tickets.get(condition.subject)) and ticket.live:
            return 1, -ticket.last_trouble
        return (2, 0) if condition.subject == "others" else (0, 0)

    listed = [each for each in conditions if each.kind not in ("paused", "unavailable")]
    return [(each, rank(each)[0] == 1) for each in sorted(listed, key=rank)]


def _with_need(state: Snapshot, ticket: TicketView) -> Json:
    need = health.need_of(state, state.tickets[ticket.id]) if ticket.phase in _NEED_A_PERSON else None
    return as_dict(ticket) | {"need": need}


class TicketsForm(form_of(TICKETS.filter)):  # type: ignore[misc]
    pass


def tickets(call: HttpCall, state: Snapshot, form: TicketsForm) -> Response:
    values = search(state, TICKETS, form, whole=call.http.url.path.endswith("/all"))
    if found := values["found"]:
        found.rows[:] = [_with_need(state, row) for row in found.rows]
    return page("tickets.html", call, state, choices={"source": call.app.installation.config.sources}, **values)


def ticket(call: HttpCall, state: Snapshot, given: ById) -> Response:
    its = ticket_named(state, given.id)
    detail = _with_need(state, ticket_detail(state, its))
    has_executor = its.executor in call.app.installation.config.all_executors
    held = held_diff(state, its) if its.held_work else None
    lines, pushed = last_lines(state, its.id, its.usage.turns), pushed_diff(state, its)
    return page(
        "ticket.html",
        call,
        state,
        ticket=detail,
        held=held,
        latest_lines=lines,
        pushed=pushed,
        story=why(state, its.id).story,
        has_executor=has_executor,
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
        conditions=_newest_first(state, found.conditions),
        unavailable=unavailable[::-1],
        replies={row.id: row for row in reply_views(state, held)},
        last_error=service and service.last_error,
        config=installation.config,
        # "Reevaluate all" and "Dismiss all" must not include Decisions made after this page was loaded.
        judged_until=after(unavailable[-1].at, 1e-6) if unavailable else None,
        free_bytes=installation.home.free_bytes(),
    )
