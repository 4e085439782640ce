"""Tickets, Decisions, Triggers and replies."""

from collections.abc import Callable, Iterable
from typing import Annotated
from urllib.parse import urlencode

from msgspec import Meta
from starlette.responses import Response

from mandated.engine.commands import ticket_named
from mandated.queries import listings, shapes
from mandated.queries.shapes import Json
from mandated.queries.spreadsheet import DECISION_FIELDS, csv_lines
from mandated.web.api.filters import (
    At,
    DecisionChoice,
    DecisionList,
    Limit,
    Number,
    ReplyList,
    TicketList,
    TriggerList,
    as_filter,
)
from mandated.web.responses import download, json_response
from mandated.web.route import Arguments, Call
from projections.records import number_of


class OneTicket(Arguments, frozen=True):
    id: str
    at: At = None


class Sample(DecisionChoice, frozen=True):
    size: Limit = 50
    seed: Annotated[Number, Meta(description="The same seed draws the same sample.")] = 0


def tickets(call: Call, given: TicketList) -> Response:
    """List Tickets."""
    with call.snapshot(given.at) as state:
        rows = listings.tickets(state, as_filter(given, listings.TicketFilter))
        return paged(call, rows, given.limit, lambda row: number_of(row["id"]))


def ticket(call: Call, given: OneTicket) -> Json:
    """Show one Ticket in full."""
    with call.snapshot(given.at) as state:
        return shapes.ticket_detail_json(state, ticket_named(state, given.id))


def decisions(call: Call, given: DecisionList) -> Response:
    """List Decisions."""
    with call.snapshot(given.at) as state:
        rows = listings.decisions(state, as_filter(given, listings.DecisionFilter))
        return paged(call, rows, given.limit, lambda row: number_of(row["id"]))


def decisions_csv(call: Call, given: DecisionChoice) -> Response:
    """Download every Decision that the filters choose, as CSV whose cells stay text."""
    with call.snapshot() as state:
        rows = listings.decisions(state, as_filter(given, listings.DecisionFilter))
        return download(csv_lines(DECISION_FIELDS, rows), "decisions.csv", "text/csv", call.node.home.path)


def sample(call: Call, given: Sample) -> list[Json]:
    """Draw a uniform sample of the Decisions that the filters choose."""
    with call.snapshot() as state:
        rows = listings.decisions(state, as_filter(given, listings.DecisionFilter))
        return list(listings.sampled(rows, given.size, given.seed))


def triggers(call: Call, given: TriggerList) -> Response:
    """List Triggers."""
    with call.snapshot(given.at) as state:
        rows = listings.triggers(state, as_filter(given, listings.TriggerFilter))
        return paged(call, rows, given.limit, lambda row: state.triggers[row["key"]].position)


def replies(call: Call, given: ReplyList) -> Response:
    """List replies."""
    with call.snapshot(given.at) as state:
        rows = listings.replies(state, as_filter(given, listings.ReplyFilter))
        return paged(call, rows, given.limit, lambda row: int(row["id"]))


def paged(call: Call, rows: Iterable[Json], limit: int, place: Callable[[Json], int]) -> Response:
    """A full page links to the one before it."""
    page = list(rows)
    if len(page) < limit:
        return json_response(page)
    kept = [(name, value) for name, value in call.http.query_params.multi_items() if name != "before"]
    earlier = f"{call.http.scope['path']}?{urlencode([*kept, ('before', place(page[0]))])}"
    return json_response(page, headers={"link": f'<{earlier}>; rel="next"'})
