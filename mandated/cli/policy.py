"""`policy apply`, `show`, `history` and `diff`."""

from pathlib import Path
from typing import Annotated, Final

from cyclopts import App, Parameter

from eventlog.policy import Policy, policy_hash
from eventlog.untrusted import BadInput
from mandated.cli.options import AsJson, At, Home, Reason, person
from mandated.cli.policy_changes import show_changes, show_effects
from mandated.cli.reading import ListPrinter, snapshot
from mandated.cli.stale_status import warn_of_stale_status
from mandated.cli.table import Column
from mandated.cli.terminal import print_json, say, warn
from mandated.commands import control
from mandated.commands.policy_changes import ApplyPolicy
from mandated.home.drafts import parse_draft, read_draft
from mandated.home.toml_files import read_text
from mandated.queries import policies, policy_files
from mandated.queries.printable import counted, short_hash, short_time
from mandated.queries.proposals import version_or_proposal
from projections.snapshot import Snapshot

app = App(name="policy", help="Apply, inspect and try out the policy.")
app.command("mandated.cli.simulate:simulate", name="simulate", help="Show which Decisions would differ under a draft.")
app.command("mandated.cli.explain:explain", name="explain", help="Show the settings in a place, and who may do what.")
app.command("mandated.cli.policy_test:test", name="test", help="Run example messages against a draft.")
app.command("mandated.cli.proposals:proposals", name="proposals", help="Show the changes that wait for approval.")
app.command("mandated.cli.proposals:approve", name="approve", help="Put someone else's proposal in force.")
app.command("mandated.cli.proposals:withdraw", name="withdraw", help="Close a proposal without putting it in force.")

VersionOrFile = Annotated[str | None, Parameter(help="A version's hash or its first digits, or a file.")]
PolicyFile = Annotated[Path | None, Parameter(help="Default: the home's policy.toml.")]
Force = Annotated[bool, Parameter(help="Apply it even if that undoes a change from the panel or API.")]
VersionHash = Annotated[str | None, Parameter(help="Its hash or the first digits. Default: the one in force.")]

_HISTORY_COLUMNS: Final = (
    Column("Version", lambda row: short_hash(row.policy), "bold"),
    Column("Event", lambda row: str(row.position), "dim"),
    Column("Applied (UTC)", lambda row: short_time(row.at), "dim"),
    Column("Mode", lambda row: row.mode),
    Column("By", lambda row: f"{row.by}, approved by {row.approved_by}" if row.approved_by else row.by),
    Column("Reason, or what changed", lambda row: row.reason or ", ".join(c["key"] for c in row.changes), elastic=True),
)


@app.command
def apply(
    file: PolicyFile = None, /, *, force: Force = False, reason: Reason = None, as_json: AsJson = False, home: Home
) -> None:
    """Put a policy in force, or propose it if it needs a second person."""
    config, file = home.config, file or home.policy_file
    text = read_text(file)
    draft = parse_draft(text, config, str(file))
    with home.snapshot() as state:
        changes = policies.differences(state.policy_in_force, draft) if state.global_state.policy else []
    result = control.send(home, ApplyPolicy(policy=draft, origin="file", person=person(reason), text=text, force=force))
    if not draft.sources:
        warn("warning: the policy names no Source, so nothing is admitted")
    for warning in result["warnings"]:
        warn(f"warning: {warning}")
    if result["changed"]:
        warn_of_stale_status(home)
    if as_json:
        print_json(result)
    elif result["proposed"]:
        say(result["message"])
        show_changes(changes)
        say(f"\nThey can run `mandated policy approve {short_hash(result['policy'])}`, or use the panel.")
    elif not result["changed"]:
        say(f"Policy {short_hash(result['policy'])} is in force already. Nothing was changed.")
    else:
        say(f"Policy {short_hash(result['policy'])} is in force, in mode {draft.mode}.")
        show_effects(changes, result)


@app.command
def show(version: VersionHash = None, /, *, at: At = None, as_json: AsJson = False, home: Home) -> None:
    """Print a version of the policy, as a file that can be applied."""
    with snapshot(home, at) as state:
        hash, policy = (
            version_or_proposal(state, version) if version else (state.global_state.policy, state.policy_in_force)
        )
        if as_json:
            print_json(policies.policy_json(hash, policy))
        elif hash is None:
            say("# No policy has been applied, so nothing is admitted.")
        elif state.policies.get(hash) is None:
            say(f"# Proposal {hash}, which is not in force.\n{policies.as_toml(policy)}".rstrip())
        else:
            say(policy_files.as_file(state, hash).rstrip())


@app.command
def history(*, as_json: AsJson = False, home: Home) -> None:
    """List every change of the policy, with who made it and why."""
    with home.snapshot() as state:
        ListPrinter(as_json=as_json).print(
            policies.policy_history(state), _HISTORY_COLUMNS, "No policy has been applied."
        )
        if (waiting := len(state.global_state.proposals)) and not as_json:
            say(f"Not in force yet: {counted(waiting, 'proposal')}. See `mandated policy proposals`.")


@app.command
def diff(first: VersionOrFile = None, second: VersionOrFile = None, /, *, as_json: AsJson = False, home: Home) -> None:
    """Compare two versions or files.

    With one file or proposal, it shows the changes from the policy in force to that.

    With one version, it shows those from that version to the policy in force.

    With no argument, the file is the home's policy.toml.
    """
    with home.snapshot() as state:
        in_force = state.global_state.policy, state.policy_in_force
        old, new = in_force, _named(home, state, first or str(home.policy_file))
        if second:
            old, new = new, _named(home, state, second)
        elif first and not Path(first).exists() and new[0] not in state.global_state.proposals:
            old, new = new, old
    changes = policies.differences(old[1], new[1])
    if as_json:
        print_json({"from": old[0], "to": new[0], "changes": changes})
    else:
        say(f"{short_hash(old[0])} → {short_hash(new[0])}" if changes else "They mean the same.")
        show_changes(changes)


def _named(home: Home, state: Snapshot, name: str) -> tuple[str | None, Policy]:
    if Path(name).exists():
        draft = read_draft(Path(name), home.config)
        return policy_hash(draft), draft
    if not name.isalnum():
        raise BadInput(f"{name}: No such file or directory")
    return version_or_proposal(state, name)
