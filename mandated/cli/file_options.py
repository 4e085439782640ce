"""The options that say how to read a file."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Annotated, Final
from zoneinfo import ZoneInfo

from cyclopts import Parameter

from eventlog.user_files.options import DateOrder, FileOptions
from eventlog.user_files.tables import folded
from mandated.cli.terminal import UsageError, warn

Columns = Annotated[
    tuple[str, ...], Parameter(help="FIELD=HEADER, if CSV has another name for a field. May be repeated.", negative=())
]
Encoding = Annotated[str | None, Parameter(help="If it is neither UTF-8 nor UTF-16, such as cp1252 or gb18030.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FileFlags:
    column: Columns = ()
    dates: Annotated[DateOrder | None, Parameter(help="How to read 03/04/2026 in CSV.")] = None
    timezone: Annotated[
        str | None,
        Parameter(help="For times in CSV that have none: Asia/Shanghai, or +08:00.", allow_leading_hyphen=True),
    ] = None
    encoding: Encoding = None

    def options(self, path: Path, *, history: bool = False) -> FileOptions:
        name = "standard input" if str(path) == "-" else str(path)
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise UsageError(f"there is no encoding {self.encoding!r}; try cp1252 or gb18030") from None
        return FileOptions(
            name=name,
            encoding=self.encoding,
            columns=self._columns(),
            dates=self.dates,
            zone=_zone(self.timezone) if self.timezone else None,
            history=history,
            note=lambda note: warn(f"{name}: {note}"),
        )

    def _columns(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for given in self.column:
            field, _, header = given.partition("=")
            if not (field and header.strip()):
                raise UsageError(f"--column takes FIELD=HEADER, such as sender=Author, not {given!r}")
            if (field := folded(field)) in columns and field != "text":
                raise UsageError(f"--column names `{field}` twice; only `text` can have several columns")
            columns.setdefault(field, []).append(header)
        return columns


NO_FLAGS: Final = FileFlags()


def _zone(name: str) -> tzinfo | None:
    try:
        return datetime.strptime(name, "%z").tzinfo if name.startswith(("+", "-")) else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise UsageError(f"there is no time zone {name!r}; write it like Asia/Shanghai, UTC or +08:00") from None
