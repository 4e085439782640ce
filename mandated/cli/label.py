"""`label`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Final

from cyclopts import Parameter

from eventlog.untrusted import BadInput
from eventlog.vocabulary import Label
from mandated.cli.file_input import opened
from mandated.cli.file_options import Columns, Encoding, FileFlags
from mandated.cli.options import AsJson, Home, Reason, person
from mandated.cli.terminal import UsageError, print_result, warn
from mandated.commands import control
from mandated.commands.label_files import LabelledRow, SetLabels, read_labels
from mandated.commands.requests import SetLabel
from mandated.engine.state import Person
from mandated.queries.printable import counted

_BATCH: Final = 500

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
    counts, options = Counter(labelled=0, unchanged=0, empty=0, rejected=0), flags.options(path)
    rows: list[LabelledRow] = []

    def reject(problem: object) -> None:
        counts["rejected"] += 1
        warn(f"{options.name}: {problem}")

    with opened(path, options.name) as file:
        for row in read_labels(file, options):
            if isinstance(row, BadInput):
                reject(row)
            elif row:
                rows.append(row)
            else:
                counts["empty"] += 1
    with control.sender(home) as send:
        for start in range(0, len(rows), _BATCH):
            result = send(SetLabels(rows=rows[start : start + _BATCH], person=by))
            for problem in result.pop("problems"):
                reject(problem)
            counts.update(result)
    aside = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count and name != "labelled")
    sentence = f"Labelled {counted(counts['labelled'], 'Decision')}{f' ({aside})' if aside else ''}."
    print_result(dict(counts), as_json, sentence)
    return 1 if counts["rejected"] else 0
