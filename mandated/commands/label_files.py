"""Takes back Decisions that were exported as CSV and labelled in a spreadsheet."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, Final

import msgspec

from eventlog.batches import batches
from eventlog.events import DecisionLabelled
from eventlog.untrusted import BadInput
from eventlog.user_files import cells
from eventlog.user_files.opening import as_utf8
from eventlog.user_files.options import FileOptions
from eventlog.user_files.tables import Row, Table
from eventlog.vocabulary import Label
from mandated.commands.requests import Send, WriteRequest
from mandated.engine import commands
from mandated.engine.state import Person, Refused
from mandated.queries.answers import Json
from mandated.queries.earlier_commands import latest
from mandated.queries.long_answers import LongList
from mandated.queries.printable import printable
from mandated.queries.spreadsheet import EXPORTED_AT
from mandated.service.transaction import Transaction

_BATCH: Final = 500
_FIELDS: Final = ("id", "label", "trigger", EXPORTED_AT)
_LABELS: Final[dict[str, Label | None]] = {"right": "right", "wrong": "wrong", "": None}


class LabelledRow(msgspec.Struct, frozen=True):
    line: int
    decision: str
    label: Label
    trigger: str | None
    exported_at: int
    """The person saw no label that was set after this position in the log."""


class LabelCounts(msgspec.Struct):
    labelled: int = 0
    unchanged: int = 0
    empty: int = 0
    rejected: int = 0


def label_from_file(
    file: BinaryIO,
    options: FileOptions,
    person: Person,
    sender: AbstractContextManager[Send],
) -> LabelCounts:
    """A bad row gets a note, and the others still count. If the file cannot be read to its end, none does."""
    counts, rows = LabelCounts(), LongList[LabelledRow]()

    def reject(problem: object) -> None:
        counts.rejected += 1
        options.note(str(problem))

    for row in _read_labels(file, options):
        if isinstance(row, BadInput):
            reject(row)
        elif row:
            rows.append(row)
        else:
            counts.empty += 1
    with sender as send:
        for some in batches(rows, _BATCH):
            result = send(SetLabels(rows=some, person=person))
            counts.labelled += result["labelled"]
            counts.unchanged += result["unchanged"]
            for problem in result["problems"]:
                reject(problem)
    return counts


def _read_labels(file: BinaryIO, options: FileOptions) -> Iterator[LabelledRow | BadInput | None]:
    """None for a row without a label."""
    for number, row in Table(as_utf8(file, options.encoding), _FIELDS, ("id", "label"), options):
        try:
            yield _labelled(number, row)
        except BadInput as error:
            yield BadInput(f"line {number}: {error}")


def _labelled(number: int, row: Row | BadInput) -> LabelledRow | None:
    if isinstance(row, BadInput):
        raise row
    id, word, trigger = (cells.plain(row.get(name, "")) for name in ("id", "label", "trigger"))
    if word.lower() not in _LABELS:
        raise BadInput(f"`label` must be right, wrong or empty, not {word[:40]!r}")
    if (label := _LABELS[word.lower()]) is None:
        return None
    position = cells.identifier(row.get(EXPORTED_AT, ""))
    return LabelledRow(number, id[:40], label, trigger or None, int(position[:18]) if position.isdecimal() else 0)


class SetLabels(WriteRequest, frozen=True):
    rows: list[LabelledRow]
    person: Person

    def transact(self, state: Transaction) -> Json:
        labelled, problems = 0, []
        for row in self.rows:
            try:
                changes = _changes_label(state, row)
            except Refused as refusal:
                problems.append(f"line {row.line}: {refusal}")
                continue
            if changes:
                state.run(commands.label(state, row.decision, row.label, self.person))
                labelled += 1
        return {"labelled": labelled, "unchanged": len(self.rows) - labelled - len(problems), "problems": problems}


def _changes_label(state: Transaction, row: LabelledRow) -> bool:
    decision = commands.decision_named(state, row.decision)
    if row.trigger not in (None, cells.plain(printable(decision.trigger))):
        raise Refused(f"{decision.id} is about {decision.trigger} in this log; export the Decisions again")
    if decision.label in (None, row.label):
        return decision.label is None
    state.flush_log()
    labels = [
        (each.position, each.event.label)
        for each in state.events_about(decision.trigger)
        if isinstance(each.event, DecisionLabelled) and each.event.decision == decision.id
    ]
    seen = [label for position, label in labels if position <= row.exported_at]
    if len(seen) == len(labels):
        return True
    if seen and seen[-1] == row.label:  # The cell is as it was exported.
        return False
    by = latest(state, decision.trigger, DecisionLabelled, decision=decision.id)
    raise Refused(
        f"{decision.id} was labelled {decision.label} {by}, which the file does not show. That label stays; "
        f"`mandated label {decision.id} {row.label}` replaces it"
    )
