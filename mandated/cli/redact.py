"""`redact`."""

import sys
from typing import Annotated, Final

import msgspec
from cyclopts import Parameter

from mandated.audit.redaction.search import triggers_of
from mandated.cli.options import AsJson, Home, Reason, SourceName, person
from mandated.cli.terminal import UsageError, complain, print_json_pieces, say, show, show_fields, styled
from mandated.commands import control
from mandated.engine.state import Refused
from mandated.maintenance.redact.erasing import NotErased, Redact, preview
from mandated.queries.answers import Json
from mandated.queries.long_answers import json_pieces
from mandated.queries.printable import counted

_NAMES_SHOWN: Final = 10
_IN_THE_HOME: Final = ("workspace", "mirror", "backup", "file")
_NOT_ERASED: Final = {
    "original": "The original",
    "message": "Other messages that repeat it",
    "event": "Other texts that repeat it",
    "reply": "Replies already sent",
    "pull_request": "Pull requests and their commits",
    "model": "The provider of the model",
    "workspace": "Workspaces, with the agent's memory",
    "mirror": "Mirrors, with those commits",
    "backup": "Backups and other copies of the log",
    "file": "Files that repeat it, or are compressed",
    "database": "The database server",
}


def redact(
    *keys: Annotated[str, Parameter(name="KEY", help="A Trigger, such as inbox:12.")],
    sender: Annotated[str | None, Parameter(help="Every message of this name or account id.")] = None,
    source: SourceName = None,
    words: Annotated[
        tuple[str, ...],
        Parameter(name="--word", negative=(), help="Also erase what repeats this single word. May be repeated."),
    ] = (),
    yes: Annotated[bool, Parameter(name=("--yes", "-y"), help="Do not ask. It cannot be undone.")] = False,
    dry_run: Annotated[bool, Parameter(help="Show what would be erased, and change nothing.")] = False,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    if bool(keys) == bool(sender) or (source and not sender):
        raise UsageError("give either the keys of Triggers, or --sender and perhaps --source")
    with home.snapshot() as state:
        chosen = tuple(triggers_of(state, sender, source)) if sender else keys
        plan = preview(home, state, chosen, words) if dry_run or not yes else None
    if plan:
        _show(plan, "This would erase", as_json=as_json)
        if dry_run:
            return 0
        if as_json or not _confirmed():
            raise Refused("nothing was erased; to go ahead, run the command again with --yes")
    result = control.send(home, Redact(keys=chosen, person=person(reason), words=words))
    _show(result, "Erased", as_json=as_json)
    if not result["scrubbed"]:
        complain(
            "a program that reads the database keeps old copies of the texts on disk; close it, and run this again"
        )
    return 0 if result["scrubbed"] else 1


def _confirmed() -> bool:
    if not sys.stdin.isatty():
        return False
    print("\nThis cannot be undone. Erase? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _show(result: Json, verb: str, *, as_json: bool) -> None:
    if as_json:
        print_json_pieces(json_pieces(result))
        return
    if result["texts"] or result["files"]:
        _show_erased(result, verb)
    else:
        say("Nothing is left to erase. Quotations of a message that is already erased are found only by --word.")
    if words := result["recurring_words"]:
        show("", styled("These words occur elsewhere and are kept. If one is a secret, erase it with --word", "bold"))
        say(", ".join(words))
    _show_not_erased(result)


def _show_erased(result: Json, verb: str) -> None:
    texts, triggers = counted(result["texts"], "text"), counted(len(result["triggers"]), "Trigger")
    show(styled(f"{verb} {texts}, for {triggers}.", "bold"))
    show_fields(
        [
            ("Triggers", _some(result["triggers"], ", ")),
            ("Texts of", ", ".join(f"{type} ({count:,})" for type, count in result["texts_by_event"].items())),
            ("Lines in", _some(result["files"], "\n")),
            ("Turns ended", ", ".join(result.get("interrupted", ()))),
            ("Put on hold", ", ".join(result.get("held", ()))),
        ]
    )


def _show_not_erased(result: Json) -> None:
    show("", styled("Not erased, and may still contain the words", "bold"))
    left = msgspec.convert(list(result["cannot_clean"]), list[NotErased])
    places = {kind: [each.where for each in left if each.kind == kind] for kind in _NOT_ERASED}
    show_fields(
        [
            *((title, _some(places[kind], "\n", whole=kind in _IN_THE_HOME)) for kind, title in _NOT_ERASED.items()),
            ("Copies elsewhere", "copies of those, exports with texts, and files that were ingested"),
        ]
    )


def _some(names: list[str], separator: str, *, whole: bool = False) -> str:
    if whole:
        return separator.join(names)
    more = [f"and {len(names) - _NAMES_SHOWN:,} more (--json has all)"] * (len(names) > _NAMES_SHOWN)
    return separator.join([*names[:_NAMES_SHOWN], *more])
