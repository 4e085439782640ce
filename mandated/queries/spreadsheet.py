"""CSV whose cells a spreadsheet will not run as formulas or reformat."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from typing import Final

from mandated.queries.printable import printable
from projections.snapshot import Snapshot

EXPORTED_AT: Final = "log_position"
"""With this column, `label --file` can tell which labels are newer than the file."""
DECISION_FIELDS: Final = (
    *("id", "at", "outcome", "reason", "trigger", "sent_at", "thread", "url", "sender", "text", "strength", "via"),
    *("rules", "would_accept", "policy", "tickets", "dismissed", "label", "backfilled"),
)
# What would be run as a formula, or be rounded or reformatted as a number or a date.
_NOT_TEXT: Final = re.compile(r"\s*[=+\-@＝＋－＠]|\t|[\d\s.,:/eE%-]+\Z")


def csv_lines(fields: Sequence[str], rows: Iterable[object], **same_in_all: object) -> Iterator[bytes]:
    # Without the byte order mark, Excel takes UTF-8 for a local code page.
    yield codecs.BOM_UTF8 + _line([*fields, *same_in_all])
    last = list(map(_cell, same_in_all.values()))
    yield from (_line([_cell(getattr(row, field)) for field in fields] + last) for row in rows)


def decision_lines(state: Snapshot, rows: Iterable[object]) -> Iterator[bytes]:
    return csv_lines(DECISION_FIELDS, rows, **{EXPORTED_AT: state.through or state.log.head().position})


def _line(cells: Sequence[str]) -> bytes:
    csv.writer(line := StringIO(), quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue().encode()


def _cell(value: object) -> str:
    if isinstance(value, int):
        return str(value).lower()
    text = printable(" ".join(map(str, value)) if isinstance(value, tuple) else str(value or ""))
    return f"'{text}" if _NOT_TEXT.match(text) else text
