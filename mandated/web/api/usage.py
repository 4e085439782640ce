"""Tokens, their cost, and the spending limits."""

from mandated.home.clock import log_time, wall_clock
from mandated.queries.usage import LimitUsage, UsageFilter, UsageRow, limits, usage
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


def token_usage(call: HttpCall, state: Snapshot, wanted: UsageFilter) -> list[UsageRow]:
    """Sum the tokens that agents used, and their cost, by place, requester, executor or month."""
    return usage(state, wanted, call.app.installation.config.prices)


def spending_limits(state: Snapshot) -> list[LimitUsage]:
    """Show how much of each spending limit is used this month."""
    return limits(state, log_time(state.connection), wall_clock())
