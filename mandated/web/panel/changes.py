"""The page of merged changes."""

from starlette.responses import Response

from mandated.queries.changes import CHANGES, FAULT_MEANINGS, FLAG_MEANINGS
from mandated.web.panel.paging import form_of, search
from mandated.web.panel.rendering import page
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


class ChangesForm(form_of(CHANGES)):  # type: ignore[misc]
    pass


def merged_changes(call: HttpCall, state: Snapshot, form: ChangesForm) -> Response:
    found = search(state, CHANGES, form, whole=False)
    return page("changes.html", call, state, flag_meanings=FLAG_MEANINGS, fault_meanings=FAULT_MEANINGS, **found)
