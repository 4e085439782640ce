"""CSV whose cells stay text when a spreadsheet opens it."""

import codecs
import csv
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Final

from mandated.audit.shapes import Json
from mandated.cli.terminal import printable

# What would be run as a formula, or be rounded or reformatted as a number or a date.
_NOT_TEXT: Final = re.compile(r"\s*[=+\-@＝＋－＠]|\t|[\d\s.,:/eE%-]+\Z")


def print_csv(fields: Sequence[str], rows: Iterable[Json]) -> None:
    # Without the byte order mark, Excel takes UTF-8 for a local code page.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(sys.stdout.buffer), quoting=csv.QUOTE_ALL)
    writer.writerow(fields)
    writer.writerows([_cell(row[field]) for field in fields] for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    text = printable(" ".join(value) if isinstance(value, list) else str(value or ""))
    return f"'{text}" if _NOT_TEXT.match(text) else text
