"""Reads a column of times, however a spreadsheet spelled them."""

import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryFile
from typing import Final

from eventlog.untrusted import BadInput
from eventlog.user_files.cells import plain
from eventlog.user_files.options import DateOrder, FileOptions
from eventlog.user_files.tables import Row

_Numbered = tuple[int, Row | BadInput]

_YEAR_LAST: Final = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)[,T ]*(.*)")
_YEAR_FIRST: Final = re.compile(r"(\d{4}) ?[/.年-] ?(\d\d?) ?[/.月-] ?(\d\d?)(?!\d)[日,T ]*(.*)")
_NUMBER: Final = re.compile(r"(\d+)([.,]\d+)?")
_DAY_ZERO: Final = datetime.fromisoformat("1899-12-30")
_MAX_CHARACTERS: Final = 100


class TimeColumn:
    def __init__(self, field: str, options: FileOptions) -> None:
        self._field, self._options, self._zone = field, options, options.zone
        self._orders: set[DateOrder] = set()

    def looking_ahead(self, rows: Iterable[_Numbered]) -> Iterator[_Numbered]:
        """The same rows. From the first date like 03/04/2026 on, they wait on disk until all dates have been seen."""
        rows = iter(rows)
        for first in rows:
            if self._observe(first[1]) and not self._options.dates:
                break
            yield first
        else:
            return
        with TemporaryFile() as waiting:
            pickle.dump(first, waiting)
            for each in rows:
                self._observe(each[1])
                pickle.dump(each, waiting)
            end = waiting.tell()
            waiting.seek(0)
            while waiting.tell() < end:
                yield pickle.load(waiting)

    def _observe(self, row: Row | BadInput) -> bool:
        """Notes which order the row's date must have. True if it could have either."""
        if isinstance(row, BadInput) or not (date := _YEAR_LAST.match(plain(row.get(self._field, "")))):
            return False
        one, other = int(date[1]), int(date[3])
        if min(one, other) <= 12 < max(one, other) <= 31:
            self._orders.add("day-first" if one > 12 else "month-first")
        return one != other and max(one, other) <= 12

    def read(self, cell: str) -> datetime | None:
        if not (text := plain(cell)):
            return None
        try:
            moment = self._parse(text)
            return (moment if moment.tzinfo else self._in_zone(moment, text)).astimezone(UTC)
        except BadInput:
            raise
        except (ValueError, ArithmeticError, OSError):
            raise BadInput(f"is not a time such as 2026-03-01T09:30:00Z: {text[:40]!r}") from None

    def _in_zone(self, moment: datetime, text: str) -> datetime:
        if self._zone is None:
            self._zone = UTC
            self._options.note(f"times without a zone, such as {text!r}, are read as UTC; --timezone names another")
        return moment.replace(tzinfo=self._zone)

    def _parse(self, text: str) -> datetime:
        if len(text) > _MAX_CHARACTERS:
            raise ValueError(text)
        if number := _NUMBER.fullmatch(text):
            return _from_number(number[1], float(text.replace(",", ".")))
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        if date := _YEAR_FIRST.fullmatch(text):
            year, month, day, time = int(date[1]), int(date[2]), int(date[3]), date[4]
        elif date := _YEAR_LAST.fullmatch(text):
            day, month, year, time = int(date[1]), int(date[3]), int(date[4]), date[5]
            if year < 100 and date[2] == "-" and not self._options.dates:
                raise BadInput(f"is {text!r}, which may begin or end with the year; write the year in full")
            year += 0 if year >= 100 else 2000 if year < 69 else 1900
            if self._order(day, month, date[2], text) == "month-first":
                day, month = month, day
        else:
            return _from_words(text)
        text = f"{year:04}-{month:02}-{day:02} {time}".strip()
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        datetime.fromisoformat(text[:10])  # dateutil would swap an impossible month with the day.
        return _from_words(text)

    def _order(self, one: int, other: int, separator: str, text: str) -> DateOrder:
        if self._options.dates:
            return self._options.dates
        if one == other or max(one, other) > 12:
            return "month-first" if other > 12 else "day-first"
        if len(self._orders) == 1:
            return next(iter(self._orders))
        if separator == "." and not self._orders:
            return "day-first"
        raise BadInput(f"is {text!r}, which is ambiguous; add --dates day-first or --dates month-first")


def _from_number(whole: str, number: float) -> datetime:
    match len(whole):
        case 5:  # A spreadsheet's count of days.
            return _DAY_ZERO + timedelta(seconds=round(number * 86_400))
        case 8:
            return datetime.fromisoformat(whole)
        case 9 | 10:
            return datetime.fromtimestamp(number, UTC)
        case 13:
            return datetime.fromtimestamp(number / 1000, UTC)
    raise ValueError(whole)


def _from_words(text: str) -> datetime:
    from dateutil.parser import parse

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise BadInput(f"has the zone {name}, which may mean several; write an offset such as +08:00 instead")
        return offset

    # dateutil reads GMT+8 as POSIX does, as eight hours behind.
    text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)", "", text)
    # It also fills in what is missing, which two different defaults reveal.
    defaults = map(datetime.fromisoformat, ("2000-01-01", "2004-03-03"))
    one, other = (parse(text, default=default, tzinfos=zone) for default in defaults)
    if one != other or not re.search(r"\d{4}-\d\d-\d\d|[A-Za-z]{3}", text):
        raise ValueError(text)
    return one
