"""What the filters of all questions share.

Each field of a filter becomes an option of the command line, a field of the API and an input of the panel's form. Its
`Meta` gives the help text (`description`), the form's placeholder (`examples`), and the option that sets a flag to
false (`extra={"opposite": ...}`).
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated, Any, Final, Generic, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta

from eventlog.instants import Instant, instant
from eventlog.policy import fold_case
from eventlog.untrusted import BadInput
from projections.queries.lists import Span, Window
from projections.snapshot import Snapshot

F = TypeVar("F", bound="Filter")
R = TypeVar("R")

SourceName = Annotated[str | None, Meta(description="A Source's name.")]
Sender = Annotated[str | None, Meta(description="A sender's name or account id.")]
ThreadKey = Annotated[str | None, Meta(description="A Thread, such as inbox:12.")]
PolicyHash = Annotated[
    str | None, Meta(description="A policy version's hash, or its first digits.", examples=["first digits"])
]
Backfilled = Annotated[
    bool | None, Meta(description="Only backfilled messages, or only live ones.", extra={"opposite": "live"})
]
Latest = Annotated[Annotated[int, Meta(gt=0, le=2**62)] | None, Meta(description="Use only the latest N Decisions.")]

_WHOLE_LIST: Final = Window()
_UNITS: Final = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    """Takes times as people type them, and keeps them in the log's format. Raises BadInput for any other text."""

    since: Annotated[
        str | None,
        Meta(
            description="From this time on: 2026-03-01, 2026-03-01T09:30Z, or an age like 7d.",
            examples=["7d", "2026-03-01"],
        ),
    ] = None
    until: Annotated[str | None, Meta(description="Before this time.")] = None

    def __post_init__(self) -> None:
        for name in ("since", "until"):
            if (text := getattr(self, name)) is not None:
                msgspec.structs.force_setattr(self, name, parse_time(text))

    @property
    def span(self) -> Span:
        return self.since, self.until

    def covers(self, at: Instant) -> bool:
        return (self.since is None or at >= self.since) and (self.until is None or at < self.until)


@dataclass(frozen=True)
class ListQuery(Generic[F, R]):
    """All that is needed to make a list's command and its API route."""

    noun: str
    """Plural. In lower case it names the command and the route."""
    filter: type[F]
    row: type[R]
    scan: Callable[[Snapshot, F, Window], Iterator[R]]
    """Yields every matching row in the window, the newest first if the window has a limit."""
    place: Callable[[Snapshot, R], int]
    """The number or position of a row, as a `Window` counts it."""

    def find(self, state: Snapshot, wanted: F, window: Window = _WHOLE_LIST) -> Iterator[R]:
        """Oldest first."""
        rows = self.scan(state, wanted, window)
        return rows if window.limit is None else reversed(list(islice(rows, window.limit)))


class FilterField(NamedTuple):
    attribute: str
    name: str
    """What users call it."""
    type: Any
    meta: Meta
    default: Any

    @property
    def choices(self) -> tuple[str, ...]:
        """The allowed values. Empty for free text, numbers and flags."""
        return next((get_args(each) for each in get_args(self.type) if get_origin(each) is Literal), ())


def fields_of(kind: type[Filter]) -> Iterator[FilterField]:
    """The filter's own fields, then the times."""
    for field in sorted(msgspec.structs.fields(kind), key=lambda field: field.name in Filter.__struct_fields__):
        type, meta = get_args(field.type)
        yield FilterField(field.name, field.encode_name, type, meta, field.default)


def parse_time(text: str, *, future: bool = False) -> Instant:
    """A date, a time, or a span such as `7d` before or after now. Without a zone it is UTC, like every time shown."""
    try:
        if found := re.fullmatch(r"([0-9]+)([smhdw])", text.strip()):
            span = timedelta(**{_UNITS[found[2]]: int(found[1])})
            return instant(datetime.now(UTC) + (span if future else -span))
        moment = datetime.fromisoformat(text.strip())
        return instant(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        span_is = "a duration" if future else "an age"
        raise BadInput(f"`{text}` is not a time; write 2026-03-01, 2026-03-01T09:30Z or {span_is} such as 7d") from None


def parse_moment(text: str) -> int | Instant:
    """A position in the log, or a time."""
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text.strip()) else parse_time(text)


def is_sender(wanted: str | None, name: str | None, account: str | None) -> bool:
    return wanted is None or wanted == account or fold_case(wanted) == fold_case(name or "")
