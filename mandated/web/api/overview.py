"""The figures of the Overview."""

from typing import Annotated

from msgspec import Meta

from mandated.home.clock import log_time
from mandated.queries.filters import Place
from mandated.queries.overview import Overview, overview
from mandated.web.arguments import Arguments
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


class OverviewScope(Arguments, frozen=True):
    weeks: Annotated[int, Meta(gt=0, le=106, description="How many weeks, up to and including this one.")] = 13
    place: Place = None


def activity(call: HttpCall, state: Snapshot, given: OverviewScope) -> Overview:
    """Sum requests, Tickets, merges, the time to a pull request and spending, by week and by place."""
    prices = call.app.installation.config.prices
    return overview(state, log_time(state.connection), given.weeks, given.place, prices)
