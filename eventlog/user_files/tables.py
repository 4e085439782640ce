"""Reads CSV as spreadsheets save it, one row at a time."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, product
from typing import BinaryIO, Final

from eventlog.untrusted import MAX_RECORD_BYTES, BadInput
from eventlog.user_files.opening import ENCODING_ADVICE, MAX_TITLE_LINES
from eventlog.user_files.options import FileOptions

Row = dict[str, str]
"""The cells that are not empty, by field."""

_DELIMITERS: Final = ",;\t|"
_MAX_HEADER_CHARACTERS: Final = 100_000
_UNDECODED: Final = re.compile("[\udc80-\udcff]")


def folded(header: str) -> str:
    """`Sender ID` and `sender_id` are the same header."""
    return re.sub(r"[\s_-]+", "_", header.strip().strip("\ufeff").strip().casefold())


class Table:
    """Its header is the first row that has every required column. That also tells the delimiter."""

    def __init__(self, file: BinaryIO, fields: Collection[str], required: Sequence[str], options: FileOptions) -> None:
        if unknown := [name for name in options.columns if name not in fields]:
            given = options.column_option.format(field=unknown[0], header=options.columns[unknown[0]][0])
            raise BadInput(f"{given}: there is no field `{unknown[0]}`; the fields are {', '.join(fields)}")
        csv.field_size_limit(MAX_RECORD_BYTES)
        self._number, self._row_size, self._is_undecoded = 0, 0, False
        self._lines = self._read_lines(io.TextIOWrapper(file, "utf-8-sig", "surrogateescape"))
        headers = {name: list(map(folded, options.columns.get(name, [name]))) for name in fields}
        self._header, delimiter = self._find_header(
            {name: headers[name] for name in (*required, *options.columns)}, options
        )
        is_spaced = all(cell.startswith(" ") for cell in self._header[1:])
        self._reader = csv.reader(self._lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
        names = list(map(folded, self._header))
        found = [(name, header) for name in fields for header in headers[name] if header in names]
        if twice := [header for _, header in found if names.count(header) > 1]:
            raise BadInput(f"line {self._number}: two columns are called `{twice[0]}`; rename or remove one")
        self._columns = [(name, names.index(header)) for name, header in found]
        self.fields = {name for name, _ in found}

    def __iter__(self) -> Iterator[tuple[int, Row | BadInput]]:
        """Each row with its first line. Several columns for one field are joined as paragraphs."""
        width = len(self._header)
        while True:
            number, self._row_size, self._is_undecoded = self._number + 1, 0, False
            try:
                cells = next(self._reader, None)
            except csv.Error as error:
                # To go on would read the rest of a cell as rows, and so let its author choose their sender.
                advice = "close the quotation marks, and double those inside a cell"
                raise BadInput(f"line {number}: not valid CSV ({error}), so reading stopped; {advice}") from None
            if cells is None:
                return
            if not any(map(str.strip, cells)) or cells[1:] == self._header[1:]:
                continue
            if self._is_undecoded:
                yield number, BadInput(f"not UTF-8; {ENCODING_ADVICE}")
            elif len(cells) > width and any(map(str.strip, cells[width:])):
                yield number, BadInput("more cells than the header has; quote any cell that contains the delimiter")
            else:
                cells += [""] * (width - len(cells))
                row: Row = {}
                for name, index in self._columns:
                    if cell := cells[index]:
                        row[name] = f"{row[name]}\n\n{cell}" if name in row else cell
                yield number, row

    def _read_lines(self, text: io.TextIOWrapper) -> Iterator[str]:
        while line := text.readline(MAX_RECORD_BYTES + 1):
            self._number += 1
            self._row_size += len(line)
            if self._row_size > MAX_RECORD_BYTES:
                size = MAX_RECORD_BYTES // 1024**2
                raise BadInput(f"line {self._number}: a row is larger than {size} MB; is a quotation mark not closed?")
            if not line.isascii() and _UNDECODED.search(line):
                self._is_undecoded = True
            yield line

    def _find_header(self, needed: dict[str, list[str]], options: FileOptions) -> tuple[list[str], str]:
        def lacking(cells: list[str]) -> list[str]:
            names = set(map(folded, cells))
            return [name for name, headers in needed.items() if not names.issuperset(headers)]

        delimiters, unclosed, rows = _DELIMITERS, "", list[list[str]]([[]])
        for line in islice(self._lines, MAX_TITLE_LINES):
            if declared := re.match(r'"?sep=([^"\n])', line, re.IGNORECASE):
                delimiters = declared[1] + _DELIMITERS
                continue
            # A header's cell can have a line break, and a title can have a stray quotation mark.
            texts = [text for text in {line, unclosed + line} if len(text) < _MAX_HEADER_CHARACTERS]
            for text, delimiter in product(sorted(texts, key=len, reverse=True), delimiters):
                if text.count('"') % 2 == 0 and (cells := _cells(text, delimiter)):
                    if not lacking(cells):
                        return cells, delimiter
                    rows.append(cells)
            unclosed = unclosed + line if (unclosed + line).count('"') % 2 else ""
        if self._is_undecoded:
            raise BadInput(f"the file is not UTF-8; {ENCODING_ADVICE}")
        likeliest = min(rows, key=lambda cells: (len(lacking(cells)), -sum(map(bool, cells))))
        missing, seen = lacking(likeliest), [cell.strip()[:40] for cell in likeliest if cell.strip()][:30]
        for name in missing:
            for typed in options.columns.get(name, ()):
                if folded(typed) not in map(folded, likeliest):
                    given = options.column_option.format(field=name, header=typed)
                    raise BadInput(f"{given}: there is no column `{typed}` among {seen}")
        raise BadInput(
            f"no column for {', '.join(f'`{name}`' for name in missing)} among {seen}; "
            f"add a header, or name the column with {options.column_option.format(field=missing[0], header='HEADER')}"
        )


def _cells(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([text], delimiter=delimiter), [])
    except csv.Error:
        return []
    return [cell.replace('"', "") for cell in cells]
