"""The list of commands, and running the one that is named. Only its module is imported, and `--help` imports none."""

import sys
from argparse import ArgumentError, ArgumentParser
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Final

from cyclopts import App, CycloptsError, Group, Parameter

from mandated.cli.terminal import UsageError, complain, ignore_broken_pipe

COMMANDS: Final = {
    "Set up and run": {
        "init": ("init:init", "Create a home, with a configuration, a policy file and an empty log."),
        "doctor": ("doctor:doctor", "Check the configuration, credentials, sandbox, model and log."),
        "serve": ("service:serve", "Run the service, with its HTTP API and panel."),
        "worker": ("service:worker", "Run turns for a service on another machine."),
        "status": ("status:status", "Show what needs a person now."),
        "ingest": ("ingest:ingest", "Store Triggers from a file."),
        "run": ("ingest:run", "Store Triggers from a file, then work until nothing is left to do."),
    },
    "Inspect": {
        "tickets": ("lists:tickets", "List Tickets."),
        "ticket": ("ticket:ticket", "Show one Ticket in full."),
        "transcript": ("transcript:transcript", "Show what the agent did."),
        "diff": ("diff:diff", "Show the change that a Ticket holds for approval."),
        "decisions": ("lists:decisions", "List Decisions."),
        "triggers": ("lists:triggers", "List Triggers."),
        "replies": ("lists:replies", "List replies."),
    },
    "Control": {
        "stop": ("operate:stop", "End a Ticket for good, and withdraw its Mandate."),
        "retry": ("operate:retry", "Give a live Ticket a new Assignment."),
        "reevaluate": ("operate:reevaluate", "Judge a Decision's Trigger again, under today's policy."),
        "dismiss": ("operate:dismiss", "Mark an unavailable Decision as handled."),
        "withdraw": ("operate:withdraw", "Cancel a reply that cannot be sent."),
        "pause": ("operate:pause", "Pause Evals, turns and replies. Stops still work."),
        "resume": ("operate:resume", "Continue after a pause."),
        "policy": ("policy:app", "Apply, inspect and try out the policy."),
        "prompt": ("prompt:app", "Inspect and change the texts that models read."),
    },
    "Audit": {
        "why": ("why:why", "Tell the story of a Ticket, Decision, Trigger, URL or commit."),
        "changes": ("changes:changes", "List the agent's merged changes, with their reviews and flags."),
        "log": ("log:log", "List events."),
        "export": ("log:export", "Write the log to standard output as JSON Lines."),
        "evidence": ("evidence:evidence", "Write a signed pack of a period's changes, for an auditor."),
        "verify": ("verify:verify", "Check that the log, an export or an evidence pack is intact."),
        "checkpoint": ("verify:checkpoint", "Print the log's head, signed, to be kept elsewhere."),
    },
    "Analyse": {
        "backfill": ("backfill:backfill", "Judge history as in observe mode."),
        "label": ("label:label", "Rate a Decision as right or wrong, or take the labels from a spreadsheet."),
        "usage": ("usage:usage", "Show the tokens that agents used, their cost, and the spending limits."),
        "report": ("report:report", "Show how well each rule does."),
    },
    "Maintain": {
        "rebuild": ("maintenance:rebuild", "Rebuild the projections from the log."),
        "upgrade": ("upgrade:upgrade", "Upgrade the database for this release."),
        "backup": ("maintenance:backup", "Copy the log while the service runs."),
        "restore": ("maintenance:restore", "Restore a backup, and leave the service paused."),
        "move": ("maintenance:move", "Copy the log to another, empty database."),
        "redact": ("redact:redact", "Erase what someone wrote, and keep the chain intact."),
        "token": ("token:app", "Create, list and revoke tokens for the API and the panel."),
    },
}


def _version() -> str:
    from importlib.metadata import version

    return version("mandated")


def _command_in(tokens: list[str]) -> str | None:
    """A mistyped command is refused here, because cyclopts would import every command to suggest one."""
    names = [name for commands in COMMANDS.values() for name in commands]
    if not tokens or tokens[0] in ("--help", "-h", "--version"):
        return None
    if tokens[0] in names:
        return tokens[0]
    if tokens[0].startswith("-"):
        raise UsageError(f"`{tokens[0]}` is not a command; only --home may come before the command")
    from difflib import get_close_matches

    hint = "".join(f"; did you mean `{name}`?" for name in get_close_matches(tokens[0].lower(), names, n=1))
    raise UsageError(f"`{tokens[0]}` is not a command{hint}")


def _build_app(named: str | None) -> App:
    app = App(
        name="mandated",
        help="Runs a coding agent on requests from GitHub, Gitea, Forgejo and Feishu, and can prove why it acted.",
        help_epilogue="--home PATH names the installation's folder. Default: MANDATED_HOME.",
        # Markdown is slow to import.
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=False),
        exit_on_error=False,
        print_error=False,
    )
    app["--help"].group = app["--version"].group = Group("Options", sort_key=99)
    # cyclopts goes through all of its commands several times for each call, so it gets only the one that is named.
    for order, (title, commands) in enumerate(COMMANDS.items()):
        group = Group(title, sort_key=order)
        for place, (name, (target, summary)) in enumerate(commands.items()):
            if named in (name, None):
                app.command(f"mandated.cli.{target}", name=name, help=summary, group=group, sort_key=place)
    return app


def _run(arguments: list[str], when_imported: Callable[[], None]) -> object:
    # A meta app of cyclopts could take `--home` too, but it doubles the time that parsing takes.
    common = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    common.add_argument("--home", type=Path)
    given, tokens = common.parse_known_args(arguments)
    command, bound, injected = _build_app(_command_in(tokens)).parse_args(tokens)
    when_imported()
    if "home" not in injected:
        return command(*bound.args, **bound.kwargs)
    from mandated.home.folder import Home, default_home

    with closing(Home(given.home or default_home())) as home:
        return command(*bound.args, **bound.kwargs, home=home)


def dispatch(arguments: list[str], when_imported: Callable[[], None] = lambda: None) -> int:
    """Exit status: 0 done, 1 refused or failed, 2 wrong usage."""
    status = None
    try:
        with ignore_broken_pipe(sys.stdout):
            status = _run(arguments, when_imported)
            sys.stdout.flush()
    except (ArgumentError, CycloptsError, UsageError) as error:
        complain(f"{error}\nSee `mandated --help`, or `mandated COMMAND --help`.")
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        from mandated.home.failures import explain

        if (cause := explain(error)) is None:
            raise
        complain(cause)
        return 1
    return status if isinstance(status, int) else 0
