"""`changes`."""

import os
import sys
from typing import Annotated, Final

from cyclopts import Parameter

from mandated.cli.options import AsJson, At, Everything, Home, Limit, filter_options
from mandated.cli.reading import ListPrinter, snapshot
from mandated.cli.table import Column
from mandated.cli.terminal import UsageError
from mandated.queries.changes import CHANGE_FIELDS, CHANGES, ChangeFilter, ChangeRow
from mandated.queries.printable import short_time
from mandated.queries.spreadsheet import csv_lines
from projections.queries.lists import Window


def _reviewers(row: ChangeRow) -> str:
    if row.reviews is None or any(each.independent is None for each in row.reviews):
        return "not recorded"
    return ", ".join(dict.fromkeys(each.by for each in row.reviews if each.independent))


_COLUMNS: Final = (
    Column("Merged (UTC)", lambda row: short_time(row.merged_at), "dim"),
    Column("Ticket", lambda row: ", ".join(row.tickets) + " (before a restore)" * row.left_behind, "bold"),
    Column("Pull request", lambda row: row.pull_request),
    Column("For", lambda row: row.requester),
    Column("Reviewed by", _reviewers),
    Column("Merged by", lambda row: row.merged_by),
    Column("Flags", lambda row: " ".join(row.flags), "yellow"),
)


@filter_options(ChangeFilter)
def changes(
    *,
    wanted: ChangeFilter,
    at: At = None,
    limit: Limit = None,
    everything: Everything = False,
    reconcile: Annotated[
        bool, Parameter(help="Also ask the forge for merges that the log lacks, and check its checkpoints.")
    ] = False,
    as_csv: Annotated[bool, Parameter(name="--csv", help="Print CSV for a spreadsheet.")] = False,
    as_json: AsJson = False,
    home: Home,
) -> int:
    if as_csv and as_json:
        raise UsageError("choose --csv or --json, not both")
    if reconcile and at:
        raise UsageError("--reconcile compares the log as it is now, so it takes no --at")
    result = None
    if reconcile:
        from mandated.commands import reconciling

        result = reconciling.reconcile(home, os.environ, wanted)
    listing = ListPrinter(as_json=as_json, limit=limit, everything=everything or as_csv)
    with snapshot(home, at) as state:
        rows = CHANGES.find(state, wanted, Window(listing.limit))
        if as_csv:
            sys.stdout.buffer.writelines(csv_lines(CHANGE_FIELDS, rows))
        else:
            listing.print(rows, _COLUMNS, "No merged changes.", lambda: CHANGES.count(state, wanted))
    if result is None:
        return 0
    from mandated.cli.reconcile import print_reconciliation

    print_reconciliation(result, as_json=as_json, as_csv=as_csv)
    return 0 if result.ok else 1
