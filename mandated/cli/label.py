"""`label`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from eventlog.vocabulary import Label
from mandated.cli.file_input import opened
from mandated.cli.file_options import Columns, Encoding, FileFlags
from mandated.cli.options import AsJson, Home, Reason, person
from mandated.cli.terminal import UsageError, print_result
from mandated.commands import control
from mandated.commands.label_files import label_from_file
from mandated.commands.requests import SetLabel
from mandated.engine.state import Person
from mandated.queries.answers import as_dict
from mandated.queries.printable import counted

OneDecision = Annotated[str | None, Parameter(help="Such as D-1.")]
Verdict = Annotated[Label | None, Parameter(help="Whether the Decision was right. A missed message is `wrong` too.")]
LabelFile = Annotated[
    Path | None,
    Parameter(help="CSV from `decisions --csv`, with its `label` column filled in.", allow_leading_hyphen=True),
]


def label(
    id: OneDecision = None,
    verdict: Verdict = None,
    /,
    *,
    file: LabelFile = None,
    column: Columns = (),
    encoding: Encoding = None,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    if file and not id:
        return _from_file(home, file, FileFlags(column=column, encoding=encoding), person(reason), as_json)
    if file or not (id and verdict):
        raise UsageError("give either a Decision and `right` or `wrong`, or --file")
    result = control.send(home, SetLabel(decision=id, label=verdict, person=person(reason)))
    print_result(result, as_json, result.get("message") or f"{result['id']} is labelled {result['label']}.")
    return 0


def _from_file(home: Home, path: Path, flags: FileFlags, by: Person, as_json: bool) -> int:
    options = flags.options(path)
    with opened(path, options.name) as file:
        counts = label_from_file(file, options, by, control.sender(home))
    aside = ", ".join(f"{count:,} {name}" for name, count in as_dict(counts).items() if count and name != "labelled")
    print_result(counts, as_json, f"Labelled {counted(counts.labelled, 'Decision')}{f' ({aside})' if aside else ''}.")
    return 1 if counts.rejected else 0
