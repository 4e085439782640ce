"""`policy proposals`, `approve` and `withdraw`."""

from typing import Annotated

from cyclopts import Parameter

from mandated.cli.options import AsJson, At, Home, Reason, person
from mandated.cli.policy_changes import show_changes, show_effects
from mandated.cli.reading import snapshot
from mandated.cli.terminal import print_json, print_result, say, warn
from mandated.commands import control
from mandated.commands.policy_changes import ApprovePolicy, WithdrawProposal
from mandated.commands.policy_warnings import proposals_with_warnings
from mandated.queries.printable import one_line, short_hash, short_time
from mandated.queries.proposals import open_proposals

Hash = Annotated[str, Parameter(help="The proposal's hash, or at least its first 7 digits.")]


def proposals(*, at: At = None, as_json: AsJson = False, home: Home) -> None:
    """Show the changes that wait for a second person."""
    with snapshot(home, at) as state:
        found = proposals_with_warnings(state, home.config)
    for each in found:
        if as_json:
            print_json(each)
            continue
        say(f"{each.policy}\nProposed by {one_line(each.by)} at {short_time(each.at)} UTC.")
        if each.reason:
            say(f"Reason: {one_line(each.reason)}")
        show_changes(each.changes)
        for new, old in each.renames.items():
            say(one_line(f"{new} stops using the settings of its old name, {old}."))
        for warning in each.warnings:
            say(one_line(f"Warning: {warning}"))
        say("")
    if not (found or as_json):
        say("No proposal waits for a second person.")


def approve(hash: Hash, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    """Put someone else's proposal in force."""
    with home.snapshot() as state:
        changes = {each.policy: each.changes for each in open_proposals(state)}
    result = control.send(home, ApprovePolicy(hash=hash, person=person(reason)))
    for warning in result["warnings"]:
        warn(f"warning: {warning}")
    print_result(result, as_json, f"Policy {short_hash(result['policy'])} is in force.")
    if not as_json:
        show_effects(changes.get(result["policy"], []), result)


def withdraw(hash: Hash, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    """Close a proposal without putting it in force."""
    result = control.send(home, WithdrawProposal(hash=hash, person=person(reason)))
    print_result(result, as_json, f"Withdrew proposal {short_hash(result['policy'])}.")
