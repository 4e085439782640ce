"""What the filters of all questions share.

Each field of a filter becomes an option of the command line, a field of the API and an input of the panel's form. Its
`Meta` gives the help text (`description`), the form's placeholder (`examples`), and the option that sets a flag to
false (`extra={"opposite": ...}`).
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import Annotated, Any, Final, Generic, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta

from eventlog.batches import batches
from eventlog.instants import Instant, instant
from eventlog.places import matches
from eventlog.policy import fold_case, fold_place
from eventlog.untrusted import BadInput
from projections.queries.lists import Span, Window, seen_places, sender_names
from projections.snapshot import Snapshot
from projections.thread_keys import names_today

F = TypeVar("F", bound="Filter")
R = TypeVar("R")

SourceName = Annotated[str | None, Meta(description="A Source's name.")]
Sender = Annotated[str | None, Meta(description="A sender's name or account id.")]
ThreadKey = Annotated[str | None, Meta(description="A Thread, such as inbox:12.")]
Place = Annotated[str | None, Meta(description="In this repository, chat or inbox.", examples=["acme/shop"])]
PolicyHash = Annotated[
    str | None, Meta(description="A policy version's hash, or its first digits.", examples=["first digits"])
]
Backfilled = Annotated[
    bool | None, Meta(description="Only backfilled messages, or only live ones.", extra={"opposite": "live"})
]
Latest = Annotated[Annotated[int, Meta(gt=0, le=2**62)] | None, Meta(description="Use only the latest N Decisions.")]

TIME_FIELDS: Final = ("since", "until", "sent_since", "sent_until")

_WHOLE_LIST: Final = Window()
_ROWS_IN_MEMORY: Final = 5_000
_EVENTS_SEARCHED: Final = 125_000
_DAYS_BACK: Final = {"today": 0, "yesterday": 1}
_DAY_FORMATS: Final = ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d %B %Y")
_MONTH_FORMATS: Final = ("%Y-%m", "%Y/%m", "%b %Y", "%B %Y")
_UNITS: Final = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    """Takes times as people type them, and keeps them in the log's format. Raises BadInput for any other text."""

    since: Annotated[
        str | None,
        Meta(
            description="From this time on: 2026-03, 2026-03-01, 2026-03-01T09:30Z, yesterday, or an age like 7d.",
            examples=["7d", "2026-03"],
        ),
    ] = None
    until: Annotated[str | None, Meta(description="Before this time.")] = None

    def __post_init__(self) -> None:
        for name in TIME_FIELDS:
            if (text := getattr(self, name, None)) is not None:
                msgspec.structs.force_setattr(self, name, parse_time(text))

    @property
    def span(self) -> Span:
        return self.since, self.until

    def covers(self, at: Instant) -> bool:
        return _in_span(self.span, at)


class MessageFilter(Filter, frozen=True, kw_only=True):
    """A backfilled message is judged long after it was sent, so the two times have separate filters."""

    sent_since: Annotated[
        str | None, Meta(description="Whose message was sent from this time on.", examples=["2026-03"])
    ] = None
    sent_until: Annotated[str | None, Meta(description="Whose message was sent before this time.")] = None

    @property
    def sent_span(self) -> Span:
        return self.sent_since, self.sent_until

    def covers_sent(self, at: Instant) -> bool:
        return _in_span(self.sent_span, at)


def _in_span(span: Span, at: Instant) -> bool:
    since, until = span
    return (since is None or at >= since) and (until is None or at < until)


class Reach(NamedTuple):
    """Where a filter's rows can be, and how much of that one request may search."""

    numbers: range
    stretch: int | None
    """None if an index finds the rows."""
    total: int | None = None
    """The number of rows, if a running count has it."""

    def window(self, limit: int | None = None, before: int | None = None) -> Window:
        end = min(before or self.numbers.stop, self.numbers.stop)
        return Window(limit, end, max(self.numbers.start, end - (self.stretch or end)) - 1)

    def ends_in(self, window: Window) -> bool:
        return (window.after or 0) < self.numbers.start


class RowCount(NamedTuple):
    rows: int
    exact: bool
    """Otherwise the older rows were not searched, and there may be more."""


class ListQuery(msgspec.Struct, Generic[F, R], frozen=True):
    """All that is needed to make a list's command and its API route."""

    noun: str
    """Plural. In lower case it names the command and the route."""
    filter: type[F]
    row: type[R]
    scan: Callable[[Snapshot, F, Window], Iterator[R]]
    """Yields every matching row in the window, the newest first if the window has a limit."""
    place: Callable[[Snapshot, R], int]
    """The number or position of a row, as a `Window` counts it."""
    reach: Callable[[Snapshot, F], Reach]
    count_in: Callable[[Snapshot, F, Window], int]

    def count(self, state: Snapshot, wanted: F, reach: Reach | None = None) -> RowCount:
        """At a cost that does not grow with the log."""
        reach = reach or self.reach(state, wanted)
        if reach.total is not None:
            return RowCount(reach.total, exact=True)
        return RowCount(self.count_in(state, wanted, window := reach.window()), reach.ends_in(window))

    def find(self, state: Snapshot, wanted: F, window: Window = _WHOLE_LIST) -> Iterator[R]:
        """Oldest first."""
        if any(getattr(wanted, name, None) for name in TIME_FIELDS):
            window = window.within(self.reach(state, wanted).numbers)
        rows = self.scan(state, wanted, window)
        if window.limit is None:
            return rows
        # These come newest first. Only the oldest page is kept, and the others are read again when their turn comes.
        pages, before, later = batches(islice(rows, window.limit), _ROWS_IN_MEMORY), window.before, []
        page = next(pages, [])
        for earlier in pages:
            later.append(window._replace(limit=len(page), before=before))
            before, page = self.place(state, page[-1]), earlier
        return chain(reversed(page), chain.from_iterable(self.find(state, wanted, each) for each in reversed(later)))


def by_position(state: Snapshot, wanted: Filter) -> Reach:
    """For rows that are numbered by their position in the log."""
    return Reach(range(1, (state.through or state.log.head().position) + 1), _EVENTS_SEARCHED)


def by_time_of_event(state: Snapshot, wanted: Filter) -> Reach:
    """For such rows if their time is their event's, since times in the log never go backwards."""

    def time_of(position: int) -> Instant:
        return state.log.row(position)[3]

    reach, (since, until) = by_position(state, wanted), wanted.span
    earlier = bisect_left(reach.numbers, since, key=time_of) if since else 0
    end = bisect_left(reach.numbers, until, key=time_of) if until else None
    return reach._replace(numbers=reach.numbers[earlier:end])


def stretch_of(state: Snapshot, total: int) -> int:
    """How many of `total` rows one search reads: as many as a fixed number of events has brought, on average."""
    return max(1, total * _EVENTS_SEARCHED // max(1, state.through or state.log.head().position))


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
    for field in sorted(msgspec.structs.fields(kind), key=lambda field: field.name in TIME_FIELDS):
        type, meta = get_args(field.type)
        yield FilterField(field.name, field.encode_name, type, meta, field.default)


def parse_time(text: str, *, future: bool = False) -> Instant:
    """A time, the start of a day or month, or a span such as `7d` before or after now.

    Without a zone it is UTC, like every time that is shown.
    """
    try:
        if found := re.fullmatch(r"([0-9]+)([smhdw])", text.strip()):
            span = timedelta(**{_UNITS[found[2]]: int(found[1])})
            return instant(datetime.now(UTC) + (span if future else -span))
        moment = period[0] if (period := _period(text)) else datetime.fromisoformat(text.strip())
        return instant(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        span_is = "a duration" if future else "an age"
        examples = f"2026-03, 2026-03-01, 2026-03-01T09:30Z or {span_is} such as 7d"
        raise BadInput(f"`{text}` is not a time; write {examples}") from None


def parse_end(text: str) -> Instant:
    """Like `parse_time`, but a day or a month gives its end."""
    period = _period(text)
    return instant(period[1]) if period else parse_time(text)


def _period(text: str) -> tuple[datetime, datetime] | None:
    """The start and the end, if the text names a day or a month."""
    text = text.strip().lower()
    if text in _DAYS_BACK:
        text = (datetime.now(UTC).date() - timedelta(days=_DAYS_BACK[text])).isoformat()
    for format in (*_DAY_FORMATS, *_MONTH_FORMATS):
        with suppress(ValueError, OverflowError):
            start = datetime.strptime(text, format).replace(tzinfo=UTC)
            end = start + timedelta(days=1) if format in _DAY_FORMATS else (start + timedelta(days=31)).replace(day=1)
            return start, end
    return None


def parse_moment(text: str) -> int | Instant:
    """A position in the log, or a time."""
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text.strip()) else parse_time(text)


def is_in_place(state: Snapshot, wanted: str | None, place: str) -> bool:
    """`wanted` is a Source, or a place with or without its Source. It may end in `*`, and may be an old name.

    A Source's name with a colon, such as `inbox:`, stands for its messages that name no place. `place` is a spelling.
    """
    source, newest = place.partition(":")[0], state.global_state.newest_name
    return (
        not wanted
        or wanted in (source, f"{place}:")
        or any(
            matches(fold_place(pattern), name)
            for typed in (wanted, f"{source}:{wanted}")
            for pattern in (typed, newest(typed))
            for name in (*names_today(state, place), *([place] if "~" in place else []))
        )
    )


def places_named(state: Snapshot, wanted: str | None) -> list[str] | None:
    """Of those that messages came from. None stands for all."""
    return [each for each in seen_places(state) if is_in_place(state, wanted, each)] if wanted else None


def is_sender(wanted: str | None, name: str | None, account: str | None) -> bool:
    return wanted is None or wanted == account or fold_case(name or "") in sender_names(wanted)
