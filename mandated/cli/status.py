"""`status`."""

import os

import msgspec

from mandated.cli.options import AsJson, Home
from mandated.cli.terminal import print_json, say, show_fields
from mandated.commands.host_status import host_status
from mandated.home.installation import Installation
from mandated.home.lock import is_serving
from mandated.queries import health
from mandated.queries.printable import counted, one_line, short_hash
from mandated.queries.status import Status
from mandated.queries.status import status as read_status


def status(*, as_json: AsJson = False, home: Home) -> int:
    """Show what needs a person now. The exit status is 1 if anything does."""
    with home.snapshot() as state:
        found = read_status(state, host_status(state, Installation(home, os.environ)))
    serving = is_serving(home)
    if as_json:
        print_json(msgspec.structs.asdict(found) | {"serving": serving})
    else:
        _show_summary(found, serving=serving)
        _show_conditions(found.conditions)
    return 0 if found.ok else 1


def _show_summary(found: Status, *, serving: bool) -> None:
    policy = f"{short_hash(found.policy)}, in mode {found.mode}"
    waiting = f", {counted(found.waiting_triggers, 'Trigger')} waiting" if found.waiting_triggers else ""
    show_fields(
        [
            ("Service", ("running" if serving else "not running") + ", paused" * found.paused),
            ("Policy", policy if found.policy else "none has been applied, so nothing is admitted"),
            ("Log", f"{counted(found.head.position, 'event')}, {counted(found.decisions, 'Decision')}{waiting}"),
            ("Tickets", ", ".join(f"{count:,} {phase}" for phase, count in found.tickets.items() if count) or "none"),
            *((f"Source {source.name}", _describe(source)) for source in found.sources),
        ]
    )


def _describe(source: health.SourceHealth) -> str:
    lag = source.lag_seconds
    read = "nothing has been fetched from it" if lag is None else f"caught up {health.duration(lag)} ago"
    return f"{read}; {one_line(source.error)}" if source.error else read


def _show_conditions(conditions: list[health.Condition]) -> None:
    if not conditions:
        say("\nNothing needs a person.", "green")
    for condition in conditions:
        say(f"\n{condition.message}", "bold yellow")
        if condition.detail:
            say(f"  {one_line(condition.detail, 400)}", "none")
        say(f"  {condition.advice}", "dim")
