"""The page of tokens, their cost and the spending limits."""

from starlette.responses import Response

from eventlog.untrusted import BadInput
from mandated.queries.filters import fields_of
from mandated.queries.usage import UsageFilter, money
from mandated.web.api.usage import spending_limits, token_usage
from mandated.web.panel.paging import form_of, read_form
from mandated.web.panel.rendering import page
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


class UsageForm(form_of(UsageFilter)):  # type: ignore[misc]
    pass


def usage(call: HttpCall, state: Snapshot, form: UsageForm) -> Response:
    values = {"limits": spending_limits(state), "fields": fields_of(UsageFilter)}
    try:
        wanted = read_form(UsageFilter, form)
    except BadInput as error:
        return page("usage.html", call, state, problem=str(error), **values)
    rows = token_usage(call, state, wanted)
    costs = [row.cost for row in rows if row.cost is not None]
    cost = money(sum(costs)) if costs else None
    return page("usage.html", call, state, problem=None, rows=rows, groups=wanted.groups, cost=cost, **values)
