"""What a person can say about a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Literal

DateOrder = Literal["day-first", "month-first"]


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    name: str = ""
    encoding: str | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a field, the headers that the file has for it."""
    dates: DateOrder | None = None
    zone: tzinfo | None = None
    """For times that have none."""
    history: bool = False
    """It is read for `backfill`."""
    note: Callable[[str], None] = lambda _: None
    """Tells the person what was assumed."""
