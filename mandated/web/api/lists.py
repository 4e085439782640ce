"""Tickets, Decisions, Triggers and replies."""

from collections.abc import Callable, Iterable
from types import GenericAlias
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

from msgspec import Meta
from starlette.responses import Response

from mandated.engine.commands import ticket_named
from mandated.queries.approvals import DiffView, held_diff
from mandated.queries.decisions import DECISIONS, DecisionFilter, DecisionRow, sampled
from mandated.queries.filters import Filter, ListQuery, RowCount
from mandated.queries.spreadsheet import decision_lines
from mandated.queries.ticket import TicketDetail, ticket_detail
from mandated.web.arguments import Arguments, ById, Limit, Number, Paging, Past
from mandated.web.responses import download, json_response
from mandated.web.route import READERS, HttpCall, HttpRoute
from projections.queries.lists import Window
from projections.snapshot import Snapshot

R = TypeVar("R")


class Sample(Arguments, frozen=True):
    size: Limit = 50
    seed: Annotated[Number, Meta(description="The same seed draws the same sample.")] = 0


class HeldCommit(ById, frozen=True):
    commit: Annotated[str | None, Meta(description="A commit that was held earlier, or the start of its id.")] = None


def list_route(query: ListQuery[Any, Any]) -> HttpRoute:
    def handler(call: HttpCall, state: Snapshot, wanted: Filter, past: Past, paging: Paging) -> Response:
        rows = list(query.find(state, wanted, Window(paging.limit, paging.before)))
        is_all = paging.before is None and len(rows) < paging.limit
        count = RowCount(len(rows), exact=True) if is_all else query.count(state, wanted)
        response = paged_response(call, rows, paging.limit, lambda row: query.place(state, row))
        response.headers["x-total-count" if count.exact else "x-least-count"] = str(max(count.rows, len(rows)))
        return response

    handler.__name__, handler.__doc__ = query.noun.lower(), f"List {query.noun}."
    handler.__annotations__ |= {"wanted": query.filter, "return": GenericAlias(list, query.row)}
    return HttpRoute("GET", f"/api/{handler.__name__}", READERS, handler)


def ticket(state: Snapshot, given: ById, past: Past) -> TicketDetail:
    """Show one Ticket in full."""
    return ticket_detail(state, ticket_named(state, given.id))


def diff(state: Snapshot, given: HeldCommit, past: Past) -> DiffView:
    """Show the change that a Ticket holds for approval."""
    return held_diff(state, ticket_named(state, given.id), given.commit)


def decisions_csv(call: HttpCall, state: Snapshot, wanted: DecisionFilter) -> Response:
    """Download every Decision that the filters choose, as CSV that a spreadsheet will not run or reformat."""
    lines = decision_lines(state, DECISIONS.find(state, wanted))
    return download(lines, "decisions.csv", "text/csv", call.app.home.path)


def sample(state: Snapshot, wanted: DecisionFilter, given: Sample) -> list[DecisionRow]:
    """Draw a uniform sample of the Decisions that the filters choose."""
    return list(sampled(state, wanted, given.size, given.seed))


def paged_response(call: HttpCall, rows: Iterable[R], limit: int, place: Callable[[R], int]) -> Response:
    """A full page links to the one before it."""
    page = list(rows)
    if len(page) < limit:
        return json_response(page)
    kept = [(name, value) for name, value in call.http.query_params.multi_items() if name != "before"]
    earlier = f"{call.http.scope['path']}?{urlencode([*kept, ('before', place(page[0]))])}"
    return json_response(page, headers={"link": f'<{earlier}>; rel="next"'})
