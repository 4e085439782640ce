"""The page of merged changes."""

from starlette.responses import Response

from mandated.commands.reconciling import reconcile
from mandated.engine.state import Refused
from mandated.home.folder import NotReady
from mandated.queries.changes import CHANGES, FAULT_MEANINGS, FLAG_MEANINGS, ChangeFilter
from mandated.web.panel.paging import form_of, search
from mandated.web.panel.rendering import page
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


class ChangesForm(form_of(CHANGES.filter)):  # type: ignore[misc]
    pass


def merged_changes(call: HttpCall, state: Snapshot, form: ChangesForm) -> Response:
    found = search(state, CHANGES, form, whole=False)
    return page("changes.html", call, state, flag_meanings=FLAG_MEANINGS, fault_meanings=FAULT_MEANINGS, **found)


def reconciled_changes(call: HttpCall, wanted: ChangeFilter) -> Response:
    result, problem = None, None
    try:
        result = reconcile(call.app.home, call.app.installation.environ, wanted)
    except (Refused, NotReady) as error:
        problem = str(error)
    with call.app.home.snapshot() as state:
        return page("reconciliation.html", call, state, result=result, problem=problem)
