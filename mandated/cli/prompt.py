"""`prompt list`, `show`, `diff`, `set`, `keep`, `reset`, `restore`, `history` and `render`."""

import os
import sys
from difflib import unified_diff
from pathlib import Path
from typing import Annotated, Final, Literal

from cyclopts import App, Parameter

from eventlog.texts import REDACTED
from eventlog.untrusted import BadInput
from mandated.cli.options import AsJson, At, Home, Reason, person
from mandated.cli.reading import ListPrinter, snapshot
from mandated.cli.table import Column
from mandated.cli.terminal import UsageError, print_json, print_result, say, show, styled
from mandated.commands import control
from mandated.commands.requests import SavePrompt
from mandated.commands.system_prompts import system_prompt
from mandated.engine.state import Refused
from mandated.home.installation import Installation
from mandated.home.toml_files import MAX_FILE_BYTES, read_text
from mandated.queries import prompts
from mandated.queries.printable import short_time

app = App(name="prompt", help="Inspect and change the texts that models read.")

Name = Annotated[str, Parameter(help="Such as team/communication, or skills/NAME.")]
Base = Annotated[int | None, Parameter(help="The revision that you started from. Refused if it is not the latest.")]
Revision = Annotated[int | None, Parameter(help="An earlier revision.")]
Default = Annotated[bool, Parameter(help="The built-in text, even if it is overridden.")]
TextFile = Annotated[Path, Parameter(help="The new text; - is standard input.", allow_leading_hyphen=True)]
Role = Annotated[Literal["router", "executor"], Parameter(help="Whose prompt.")]
ForTicket = Annotated[str | None, Parameter(help="For the executor: the Ticket, such as T-1.")]
ForPlace = Annotated[str | None, Parameter(help="For the router: only the rules of this place, such as gh:acme/web.")]

_ORIGIN: Final = "command line"


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


_LIST_COLUMNS: Final = (
    Column("Name", lambda row: row.name, "bold"),
    Column("State", lambda row: styled("default updated", "yellow") if row.default_updated else row.state),
    Column("Revision", lambda row: str(row.revision)),
    Column("Begins", lambda row: _first_line(row.text or ""), "dim", elastic=True),
)
_HISTORY_COLUMNS: Final = (
    Column("Name", lambda row: row.name, "bold"),
    Column("Revision", lambda row: str(row.revision)),
    Column("Saved (UTC)", lambda row: short_time(row.at), "dim"),
    Column("By", lambda row: row.by),
    Column("From", lambda row: row.origin, "dim"),
    Column("Reason, or text", lambda row: row.reason or _first_line(row.text or "(reset)"), elastic=True),
)


@app.command(name="list")
def list_texts(*, at: At = None, as_json: AsJson = False, home: Home) -> None:
    """List the built-in texts and the team's skills."""
    with snapshot(home, at) as state:
        rows = prompts.in_force(state)
    ListPrinter(as_json=as_json).print(rows, _LIST_COLUMNS, "")
    if not as_json and any(row.default_updated for row in rows):
        say("\nAn upgrade changed a default that you override. Look with `prompt diff NAME`; then `prompt keep NAME`,")
        say("`prompt reset NAME` to take the new default, or `prompt set NAME FILE`.")


@app.command(name="show")
def show_text(
    name: Name, /, *, revision: Revision = None, default: Default = False, as_json: AsJson = False, home: Home
) -> None:
    """Print a text, ready to be edited and set."""
    if default and revision is not None:
        raise UsageError("give --revision or --default, not both")
    with home.snapshot() as state:
        row = prompts.text_named(state, name) if revision is None else prompts.revision_of(state, name, revision)
    if default and isinstance(row, prompts.PromptText):
        row.text = row.default
    if as_json:
        print_json(row)
    elif row.text is not None:
        say(row.text.removesuffix("\n"))
    elif revision is not None:
        raise Refused(f"revision {revision} reset {name}, so it has no text")
    else:
        raise Refused("a skill has no default" if default else f"there is no {name}; `mandated prompt set` adds it")


@app.command
def diff(name: Name, /, *, home: Home) -> None:
    """Compare a text in force to its built-in default."""
    with home.snapshot() as state:
        row = prompts.text_named(state, name)
    if row.default is None:
        raise Refused("a skill has no default")
    if row.state == "default":
        say(f"{name} is not overridden.")
    sides = row.default.splitlines(), (row.text or "").splitlines()
    for line in unified_diff(*sides, "default", f"revision {row.revision}", lineterm=""):
        show(styled(line, {"-": "red", "+": "green"}.get(line[0], "")))


@app.command(name="set")
def set_text(
    name: Name, file: TextFile, /, *, base: Base = None, reason: Reason = None, as_json: AsJson = False, home: Home
) -> None:
    """Override a built-in text, or save a skill. The next request reads it."""
    text = _standard_input() if str(file) == "-" else read_text(file)
    _save(home, name, text, _base(home, name, base), reason, as_json)


@app.command
def keep(name: Name, /, *, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    """Keep an override whose default an upgrade changed, and clear the "default updated" flag."""
    with home.snapshot() as state:
        row = prompts.text_named(state, name)
    _save(home, name, row.text, row.revision, reason, as_json)


@app.command
def reset(name: Name, /, *, base: Base = None, reason: Reason = None, as_json: AsJson = False, home: Home) -> None:
    """Go back to the built-in text, or remove a skill. Earlier revisions stay in the log."""
    _save(home, name, None, _base(home, name, base), reason, as_json)


@app.command
def restore(
    name: Name, revision: int, /, *, base: Base = None, reason: Reason = None, as_json: AsJson = False, home: Home
) -> None:
    """Save the text of an earlier revision as a new one. This also brings back a removed skill."""
    with home.snapshot() as state:
        text = prompts.revision_of(state, name, revision).text
    if text == REDACTED:
        raise Refused(f"revision {revision} of {name} was redacted")
    _save(home, name, text, _base(home, name, base), reason, as_json)


@app.command
def history(name: Name | None = None, /, *, as_json: AsJson = False, home: Home) -> None:
    """List the revisions of one text or of all, with who saved each and why."""
    with home.snapshot() as state:
        rows = prompts.history(state, name)
    ListPrinter(as_json=as_json).print(rows, _HISTORY_COLUMNS, "Nothing has been saved.")


@app.command
def render(
    role: Role,
    ticket: ForTicket = None,
    /,
    *,
    place: ForPlace = None,
    at: At = None,
    as_json: AsJson = False,
    home: Home,
) -> None:
    """Print the system prompt exactly as that role would read it.

    Without a Ticket, the executor's is that of an explicit request with a repository.
    """
    if ticket and role == "router":
        raise UsageError("the router's prompt is the same for every Ticket")
    with snapshot(home, at) as state:
        rendered = system_prompt(state, Installation(home, os.environ), role, ticket, place)
    print_result(rendered, as_json, rendered["prompt"].removesuffix("\n"))


def _standard_input() -> str:
    try:
        return sys.stdin.buffer.read(MAX_FILE_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput("standard input is not UTF-8") from None


def _base(home: Home, name: str, given: int | None) -> int:
    """Without --base a save builds on the latest revision, unless another user or the panel or API saved that."""
    if given is not None:
        return given
    with home.snapshot() as state:
        revisions = prompts.history(state, name)
    if not revisions:
        return 0
    latest = revisions[-1]
    number = latest.revision
    me = person(None)
    if latest.origin != _ORIGIN or (latest.actor, latest.sudo_user) != (me.actor, me.sudo_user):
        raise Refused(
            f"{latest.by} saved revision {number} of {name} ({latest.origin}). "
            f"Look at it with `mandated prompt show {name}`, then add --base {number}"
        )
    return number


def _save(home: Home, name: str, text: str | None, base: int, reason: str | None, as_json: bool) -> None:
    result = control.send(home, SavePrompt(name=name, text=text, base=base, origin=_ORIGIN, person=person(reason)))
    with home.snapshot() as state:
        kind = prompts.text_named(state, name).state
    if as_json:
        print_json(result | {"state": kind})
    elif result["changed"]:
        now = {"default": "is the built-in text again", "absent": "is removed"}.get(kind, "is saved")
        say(f"{name} {now}, as revision {result['revision']}. It applies from the next request on.")
    else:
        say(f"Nothing was changed: {name} {'does not exist' if kind == 'absent' else 'already has this text'}.")
