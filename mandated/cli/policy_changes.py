"""A change of the policy on the terminal."""

from typing import Any

from mandated.cli import terminal
from mandated.cli.terminal import say, styled
from mandated.queries import policies
from mandated.queries.answers import Json
from mandated.queries.printable import short_hash


def show_changes(changes: list[policies.Change]) -> None:
    def line(sign: str, key: str, value: Any, style: str) -> None:
        if value is not None:
            terminal.show(styled(f"{sign} {key} = {policies.toml_value(value)}", style))

    for change in changes:
        entries = policies.changed_entries(change)
        for sign, entry in entries:
            terminal.show(
                styled(f"{sign} {change['key']}: {policies.toml_value(entry)}", "red" if sign == "-" else "green")
            )
        if not entries:
            line("-", change["key"], change["from"], "red")
            line("+", change["key"], change["to"], "green")


def show_effects(changes: list[policies.Change], result: Json) -> None:
    show_changes(changes)
    if result["stale"]:
        stale = ", ".join(map(short_hash, result["stale"]))
        say(f"\nThese proposals were based on the previous policy, and have to be made again: {stale}")
    if result["reasons"]:
        say("\nThese live Tickets were told. Their Mandates stay in force unless you `mandated stop` them.")
        terminal.show_fields((ticket, ", ".join(reasons)) for ticket, reasons in result["reasons"].items())
