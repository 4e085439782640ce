"""`policy explain`."""

import os
from typing import Annotated, Final

from cyclopts import Parameter

from eventlog.arrivals import source_of
from eventlog.policy import table_key
from mandated.audit.explain import PlaceExplanation
from mandated.cli.options import AsJson, At, Home
from mandated.cli.reading import snapshot
from mandated.cli.terminal import joined, print_json, say, show, styled
from mandated.commands.explaining import explain_place
from mandated.home.installation import Installation
from mandated.queries.policies import toml_value
from mandated.queries.printable import short_hash

Place = Annotated[str, Parameter(help="[SOURCE:]PLACE, such as gh:acme/web. A Source alone shows its own settings.")]
Name = Annotated[str | None, Parameter(help="A login, to see what that person may do there.")]

_KEY_WIDTH: Final = len("unlisted_followup")


def explain(place: Place, name: Name = None, /, *, at: At = None, as_json: AsJson = False, home: Home) -> None:
    """Show the settings in a place, where each comes from, and what a person may do there."""
    with snapshot(home, at) as state:
        found = explain_place(state, Installation(home, os.environ), place, name)
    if as_json:
        print_json(found)
    else:
        _show(found)


def _show(found: PlaceExplanation) -> None:
    def line(key: str, value: str, origin: str | None) -> None:
        show(joined(styled(f"  {key:<{_KEY_WIDTH}}  {value}"), styled(f"  ({origin})" if origin else "", "dim")))

    table = f"[{table_key(source_of(found.place), found.table)}]" if found.table else "no place table"
    say(f"In {found.place}, {table} applies (policy {short_hash(found.policy)}).")
    for remark in found.remarks:
        say(remark)
    say()
    for key, setting in found.settings.items():
        line(key, toml_value(setting.value), setting.origin)
    for team in found.teams:
        line(team.team, toml_value(team.members), team.remark)
    for approval in found.approvals:
        line("approval", f"{toml_value(approval.paths)} by {toml_value(approval.by)}", approval.origin)
    for limit in found.spending:
        who = "everyone" if limit.who is None else toml_value(limit.who)
        line("spending", f"{limit.tokens_per_month:,} tokens a month for {who}", limit.origin)
    if found.person:
        say()
        for sentence in found.person.summary:
            say(sentence)
