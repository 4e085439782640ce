"""`usage`."""

from operator import attrgetter
from typing import Final

from mandated.cli.options import AsJson, Home, filter_options
from mandated.cli.reading import ListPrinter
from mandated.cli.table import Column, show_table
from mandated.cli.terminal import say, show
from mandated.home.clock import log_time, wall_clock
from mandated.queries import usage as query

_COUNTS: Final = (
    Column("Tickets", lambda row: f"{row.tickets:,}"),
    Column("Tokens", lambda row: f"{row.tokens:,}"),
    Column("Input", lambda row: f"{row.input_tokens:,}", "dim"),
    Column("Output", lambda row: f"{row.output_tokens:,}", "dim"),
    Column("Cost", lambda row: row.money),
)
_LIMITS: Final = (
    Column("Limit", lambda row: row.limit, "bold"),
    Column("This month", lambda row: f"{row.used:,} of {row.tokens_per_month:,}"),
    Column("Used", lambda row: f"{row.percent}%"),
)


@filter_options(query.UsageFilter)
def usage(*, wanted: query.UsageFilter, as_json: AsJson = False, home: Home) -> None:
    with home.snapshot() as state:
        rows = query.usage(state, wanted, home.config.prices)
        limits = [] if as_json else query.limits(state, log_time(state.connection), wall_clock())
    groups = [Column(name.capitalize(), attrgetter(name), "bold") for name in wanted.groups]
    ListPrinter(as_json=as_json).print(rows, [*groups, *_COUNTS], "No tokens were used.")
    if not as_json and (unpriced := sum(row.unpriced_tokens for row in rows)):
        say(f"The cost leaves out {unpriced:,} tokens that have no price. See `price_per_million` in [executor.model].")
    if limits:
        show("")
        show_table(_LIMITS, limits)
