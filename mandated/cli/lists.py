"""`tickets`, `decisions`, `triggers` and `replies`."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Final

from cyclopts import Parameter, validators

from mandated.cli.options import AsJson, At, Everything, Home, Limit, filter_options
from mandated.cli.reading import ListPrinter, snapshot
from mandated.cli.table import Column
from mandated.cli.terminal import UsageError, status_word
from mandated.queries.decisions import DECISIONS, DecisionFilter, DecisionRow, sampled
from mandated.queries.filters import Filter, ListQuery
from mandated.queries.printable import short_time
from mandated.queries.replies import REPLIES
from mandated.queries.spreadsheet import decision_lines
from mandated.queries.tickets import TICKETS
from mandated.queries.triggers import TRIGGERS
from projections.queries.lists import Window

_TICKET_COLUMNS: Final = (
    Column("Ticket", lambda row: row.id, "bold"),
    Column("Accepted (UTC)", lambda row: short_time(row.accepted_at), "dim"),
    Column("Phase", lambda row: status_word(row.outcome or row.phase, row.outcome and f"ended: {row.outcome}")),
    Column("Thread", lambda row: row.thread),
    Column("For", lambda row: row.mandate.sender),
    Column("Request", lambda row: row.summary, elastic=True),
)
DECISION_COLUMNS: Final = (
    Column("Decision", lambda row: row.id, "bold"),
    Column("At (UTC)", lambda row: short_time(row.at), "dim"),
    Column("Outcome", lambda row: status_word("observed" if row.would_accept else row.outcome, _outcome(row))),
    Column("Trigger", lambda row: row.trigger),
    Column("Sender", lambda row: row.sender),
    Column("Text", lambda row: row.text, elastic=True),
)
_TRIGGER_COLUMNS: Final = (
    Column("Trigger", lambda row: row.key, "bold"),
    Column("Sent (UTC)", lambda row: short_time(row.at), "dim"),
    Column("Thread", lambda row: row.thread),
    Column("Sender", lambda row: (row.sender or "") + ("" if row.sender_kind == "person" else f" ({row.sender_kind})")),
    Column("Text", lambda row: row.text, elastic=True),
)
_REPLY_COLUMNS: Final = (
    Column("Reply", lambda row: str(row.id), "bold"),
    Column("Ticket", lambda row: row.ticket),
    Column("Queued (UTC)", lambda row: short_time(row.at), "dim"),
    Column("Thread", lambda row: row.thread),
    Column("Purpose", lambda row: row.purpose),
    Column("State", lambda row: status_word(row.state)),
    Column("Text", lambda row: row.text, elastic=True),
)


def _outcome(row: DecisionRow) -> str:
    if row.would_accept:
        return " ".join(["would accept", *(f"[{rule}]" for rule in row.rules)])
    return f"{row.outcome} {row.reason or ', '.join(row.tickets)}{' (dismissed)' if row.dismissed else ''}"


def _list_command(query: ListQuery[Any, Any], columns: Sequence[Column]) -> Callable[..., None]:
    @filter_options(query.filter)
    def command(
        *,
        wanted: Filter,
        at: At = None,
        limit: Limit = None,
        everything: Everything = False,
        as_json: AsJson = False,
        home: Home,
    ) -> None:
        listing = ListPrinter(as_json=as_json, limit=limit, everything=everything)
        with snapshot(home, at) as state:
            rows = query.find(state, wanted, Window(listing.limit))
            listing.print(rows, columns, f"No {query.noun}.", lambda: query.count(state, wanted))

    return command


tickets: Final = _list_command(TICKETS, _TICKET_COLUMNS)
triggers: Final = _list_command(TRIGGERS, _TRIGGER_COLUMNS)
replies: Final = _list_command(REPLIES, _REPLY_COLUMNS)


@filter_options(DecisionFilter)
def decisions(
    *,
    wanted: DecisionFilter,
    at: At = None,
    sample: Annotated[int | None, Parameter(help="Draw N at random.", validator=validators.Number(gt=0))] = None,
    seed: Annotated[int, Parameter(help="The same seed draws the same sample.")] = 0,
    limit: Limit = None,
    everything: Everything = False,
    as_csv: Annotated[bool, Parameter(name="--csv", help="Print CSV for a spreadsheet.")] = False,
    as_json: AsJson = False,
    home: Home,
) -> None:
    if as_csv and as_json:
        raise UsageError("choose --csv or --json, not both")
    listing = ListPrinter(as_json=as_json, limit=limit, everything=everything or as_csv or sample is not None)
    with snapshot(home, at) as state:
        if sample:
            rows = sampled(state, wanted, sample, seed, limit)
        else:
            rows = DECISIONS.find(state, wanted, Window(listing.limit))
        if as_csv:
            sys.stdout.buffer.writelines(decision_lines(state, rows))
        else:
            listing.print(rows, DECISION_COLUMNS, "No Decisions.", lambda: DECISIONS.count(state, wanted))
