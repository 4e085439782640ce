"""`token create`, `list` and `revoke`."""

from typing import Annotated, Final

from cyclopts import App, Parameter

from eventlog.untrusted import BadInput
from mandated.cli.options import AsJson, Home, Reason, person
from mandated.cli.reading import ListPrinter
from mandated.cli.table import Column
from mandated.cli.terminal import print_result
from mandated.commands import control, tokens
from mandated.home.clock import wall_clock
from mandated.queries.filters import parse_time
from mandated.queries.printable import short_time

app = App(name="token", help="Create, list and revoke tokens for the API and the panel.")

Name = Annotated[str, Parameter(help="The token's name. The log records it as the actor of its commands.")]
Role = Annotated[
    tokens.Role,
    Parameter(help="An auditor reads, an analyst also labels, an operator commands; metrics only scrapes."),
]
Expires = Annotated[
    str | None, Parameter(help="When it stops working: a duration such as 90d, or a time. Default: never.")
]

_COLUMNS: Final = (
    Column("Name", lambda row: row["name"], "bold"),
    Column("Role", lambda row: row["role"]),
    Column("Created (UTC)", lambda row: short_time(row["created_at"]), "dim"),
    Column("By", lambda row: row["created_by"]),
    Column("Expires (UTC)", lambda row: "expired" if row["expired"] else short_time(row["expires_at"] or "never")),
)


@app.command
def create(
    name: Name, /, *, role: Role, expires: Expires = None, reason: Reason = None, as_json: AsJson = False, home: Home
) -> None:
    """Print a new token. It cannot be shown again."""
    name, token = tokens.checked_name(name), tokens.new_token()
    expires_at = None if expires is None else parse_time(expires, future=True)
    if expires_at and expires_at <= wall_clock():
        raise BadInput(f"--expires {expires} is not in the future")
    request = tokens.CreateToken(name, role, tokens.digest_of(token), person(reason), expires_at)
    print_result(control.send(home, request) | {"token": token}, as_json, token)


@app.command(name="list")
def list_tokens(*, as_json: AsJson = False, home: Home) -> None:
    """List the tokens' names, roles and expiry times."""
    with home.log() as log:
        rows = tokens.listed(log.connection)
    ListPrinter(as_json=as_json).print(rows, _COLUMNS, "No tokens. `mandated token create NAME --role ROLE` makes one.")


@app.command
def revoke(name: Name, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    """Revoke a token, and end every browser session that uses it."""
    result = control.send(home, tokens.RevokeToken(name=tokens.checked_name(name), person=person(reason)))
    print_result(result, as_json, f"Revoked {name}.")
