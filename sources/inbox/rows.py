"""Reads CSV whose columns are an inbox's fields."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, Final

from eventlog.arrivals import Arrival
from eventlog.untrusted import BadInput
from eventlog.user_files import cells
from eventlog.user_files.options import FileOptions
from eventlog.user_files.tables import Row, Table
from eventlog.user_files.times import TimeColumn
from sources.files import at_position
from sources.inbox.lines import FIELDS, read_fields


def _choice(cell: str) -> str | None:
    return None if cells.is_false(cell) else cell.strip().lower()


def _text(cell: str) -> str:
    if cell == "#NAME?":
        raise BadInput("is #NAME?, because a spreadsheet took it for a formula; import the column as text")
    return cell


_READERS: Final[dict[str, Callable[[str], Any]]] = {
    **dict.fromkeys(FIELDS, cells.plain),
    **dict.fromkeys(("id", "thread", "sender_id", "place"), cells.identifier),
    **dict.fromkeys(("sender_kind", "addressed", "closed"), _choice),
    **dict.fromkeys(("also", "labels", "commits", "reviews"), cells.items),
    "public": cells.truth,
    "text": _text,
}


def read_rows(source: str, file: BinaryIO, options: FileOptions) -> Iterator[Sequence[Arrival] | BadInput]:
    table, times = Table(file, FIELDS, ("id", "thread"), options), TimeColumn("at", options)
    if "closed" not in table.fields and (missing := [name for name in ("sender", "text") if name not in table.fields]):
        raise BadInput(f"no column for `{missing[0]}`; add one, or name it with --column {missing[0]}=HEADER")
    readers = _READERS | {"at": lambda cell: (at := times.read(cell)) and at.isoformat()}

    def read(row: Row | BadInput) -> Sequence[Arrival]:
        if isinstance(row, BadInput):
            raise row
        fields: dict[str, Any] = {}
        for name, cell in row.items():
            try:
                if (value := readers[name](cell)) != "":
                    fields[name] = value
            except BadInput as error:
                raise BadInput(f"`{name}` {error}") from None
        # CSV cannot tell an empty text from none.
        if "text" in table.fields and not fields.get("closed"):
            fields.setdefault("text", "")
        return (read_fields(source, fields),)

    for number, row in times.looking_ahead(table):
        yield at_position(f"line {number}", read, row)
