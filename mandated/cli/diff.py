"""`diff ID`."""

import sys
from typing import Annotated, Final

from cyclopts import Parameter

from mandated.cli.options import AsJson, At, Home, TicketId
from mandated.cli.reading import snapshot
from mandated.cli.terminal import console, print_json, styled
from mandated.engine.commands import ticket_named
from mandated.queries.answers import as_dict
from mandated.queries.approvals import held_diff
from mandated.queries.printable import printable

Commit = Annotated[str | None, Parameter(help="A commit that was held earlier, or the start of its id.")]

_STYLES: Final = {"+": "green", "-": "red", "@": "cyan", "#": "bold", "d": "bold"}


def diff(id: TicketId, /, *, commit: Commit = None, at: At = None, as_json: AsJson = False, home: Home) -> None:
    with snapshot(home, at, ticket=id) as state:
        found = held_diff(state, ticket_named(state, id), commit)
    if as_json:
        print_json(as_dict(found))
        return
    header = [f"{found.ticket}, commit {found.commit}", "Guarded files:", *found.files.split("\n")]
    header.append(found.held.summary if found.held else "It is no longer held.")
    lines = [*(f"# {line}" for line in header), "", *found.diff.removesuffix("\n").split("\n")]
    if not sys.stdout.isatty():
        print(*map(printable, lines), sep="\n")
        return
    for line in lines:
        console().print(styled(line, _STYLES.get(line[:1], "")), soft_wrap=True)
