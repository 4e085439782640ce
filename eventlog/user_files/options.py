"""What a person can say about a file."""

from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from typing import Literal

import msgspec

DateOrder = Literal["day-first", "month-first"]


class FileOptions(msgspec.Struct, frozen=True, kw_only=True):
    name: str = ""
    encoding: str | None = None
    columns: Mapping[str, Sequence[str]] = {}
    """For a field, the headers that the file has for it."""
    column_option: str = "--column {field}={header}"
    """How the person gives one of `columns`."""
    dates: DateOrder | None = None
    zone: tzinfo | None = None
    """For times that have none."""
    history: bool = False
    """It is read for `backfill`."""
    note: Callable[[str], None] = lambda _: None
    """Tells the person what was assumed."""
