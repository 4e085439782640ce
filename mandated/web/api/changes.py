"""Merged changes."""

from starlette.responses import Response

from mandated.commands.reconciling import Reconciliation, reconcile
from mandated.queries.changes import CHANGE_FIELDS, CHANGES, ChangeFilter
from mandated.queries.spreadsheet import csv_lines
from mandated.web.responses import download
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


def changes_csv(call: HttpCall, state: Snapshot, wanted: ChangeFilter) -> Response:
    """Download every merge that the filters choose, as CSV that a spreadsheet will not run or reformat."""
    lines = csv_lines(CHANGE_FIELDS, CHANGES.find(state, wanted))
    return download(lines, "changes.csv", "text/csv", call.app.home.path)


def reconciliation(call: HttpCall, wanted: ChangeFilter) -> Reconciliation:
    """Ask the forges for merges that the log lacks, and check their checkpoints. The status is 200, so look at `ok`."""
    return reconcile(call.app.home, call.app.installation.environ, wanted)
