"""What the filters of all questions share.

Each field of a filter becomes an option of the command line, a field of the API and an input of the panel's form. Its
`Meta` gives the help text (`description`), the form's placeholder (`examples`), and the option that sets a flag to
false (`extra={"opposite": ...}`).
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Annotated, Any, Final, Generic, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta

from eventlog.instants import Instant
from eventlog.policy import fold_case
from mandated.queries.times import parse_time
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

WHOLE_LIST: Final = Window()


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
    find: Callable[[Snapshot, F, Window], Iterator[R]]
    place: Callable[[Snapshot, R], int]
    """The number or position of a row, as a `Window` counts it."""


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


def oldest_first(pages: Iterable[Iterable[R]], window: Window) -> Iterator[R]:
    """The rows of pages that were read through `window`, cut to its limit."""
    rows = chain.from_iterable(pages)
    return rows if window.limit is None else reversed(list(islice(rows, window.limit)))


def is_sender(wanted: str | None, name: str | None, account: str | None) -> bool:
    return wanted is None or wanted == account or fold_case(wanted) == fold_case(name or "")
