"""Merged changes."""

from starlette.responses import Response

from mandated.queries.changes import CHANGE_FIELDS, CHANGES, ChangeFilter
from mandated.queries.spreadsheet import csv_lines
from mandated.web.responses import download
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


def changes_csv(call: HttpCall, state: Snapshot, wanted: ChangeFilter) -> Response:
    """Download every merge that the filters choose, as CSV that a spreadsheet will not run or reformat."""
    lines = csv_lines(CHANGE_FIELDS, CHANGES.find(state, wanted))
    return download(lines, "changes.csv", "text/csv", call.app.home.path)
