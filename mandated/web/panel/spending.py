"""The page of tokens, their cost and the spending limits."""

from starlette.responses import Response

from mandated.queries.filters import fields_of
from mandated.queries.usage import UsageFilter
from mandated.web.api.usage import spending_limits, token_usage
from mandated.web.panel.rendering import page
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


def usage(call: HttpCall, state: Snapshot, wanted: UsageFilter) -> Response:
    rows, limits = token_usage(call, state, wanted), spending_limits(state)
    return page(
        "usage.html", call, state, rows=rows, limits=limits, groups=wanted.groups, fields=fields_of(UsageFilter)
    )
