"""Reads one line of an inbox into an Arrival."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Final, Literal, get_args

import msgspec

from eventlog.arrivals import Arrival
from eventlog.events import Merge, Review
from eventlog.untrusted import MAX_NAME_CHARACTERS, MAX_TEXT_CHARACTERS, BadInput, parse
from eventlog.vocabulary import Addressed, SenderKind

Closed = Literal["merged", "closed"]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_CHARACTERS)]
OptionalName = Annotated[str, msgspec.Meta(max_length=MAX_NAME_CHARACTERS)] | None
Names = Annotated[tuple[Name | int, ...], msgspec.Meta(max_length=100)] | None


class _Review(msgspec.Struct):
    by: Name
    commit: OptionalName = None
    by_id: OptionalName | int = None
    by_kind: SenderKind | None = None
    state: Literal["approved", "changes_requested", "dismissed"] | None = None
    can_write: bool | None = None


class _Line(msgspec.Struct):
    id: Name | int
    thread: Name | int
    sender: OptionalName = None
    text: Annotated[str, msgspec.Meta(max_length=MAX_TEXT_CHARACTERS)] | None = None
    sender_id: OptionalName | int = None
    sender_kind: SenderKind | None = None
    addressed: Addressed | None = None
    scope: OptionalName = None
    at: str | float | None = None
    also: Names = None
    labels: Names = None
    url: str | None = None
    closed: Closed | None = None
    public: bool | None = None
    place: OptionalName | int = None
    merged_by: OptionalName = None
    merge_commit: OptionalName = None
    head: OptionalName = None
    reviews: Annotated[tuple[_Review, ...], msgspec.Meta(max_length=1_000)] | None = None
    commits: Annotated[tuple[Name, ...], msgspec.Meta(max_length=1_000)] | None = None


FIELDS: Final = _Line.__struct_fields__
_MAX_URL_BYTES: Final = 2_000
_CHOICES: Final = {"sender_kind": SenderKind, "addressed": Addressed, "closed": Closed}


def read_line(source: str, record: bytes) -> Arrival:
    try:
        line = parse(record, _Line)
    except BadInput as error:
        raise _with_choices(error) from None
    return _arrival(source, line)


def read_fields(source: str, fields: Mapping[str, object]) -> Arrival:
    try:
        line = msgspec.convert(fields, _Line)
    except msgspec.ValidationError as error:
        raise _with_choices(error) from None
    return _arrival(source, line)


def _with_choices(error: Exception) -> BadInput:
    choices = _CHOICES.get(str(error).rpartition("$.")[2].rstrip("`"))
    return BadInput(f"{error}; it may be {' or '.join(get_args(choices))}" if choices else str(error))


def _arrival(source: str, line: _Line) -> Arrival:
    if not line.closed and (not line.sender or line.text is None):
        raise BadInput(f"`{'text' if line.sender else 'sender'}` is required unless `closed` is given")
    if line.url and len(_name(line.url).encode()) > _MAX_URL_BYTES:
        raise BadInput(f"`url` is longer than {_MAX_URL_BYTES:,} bytes")
    return Arrival(
        key=f"{source}:{_name(line.id)}",
        thread=f"{source}:{_name(line.thread)}",
        scope=_name(line.scope) if line.scope else "messages",
        text=f"This Thread was {line.closed}." if line.text is None else line.text,
        sender=_name(line.sender) if line.sender else None,
        sender_id=None if line.sender_id is None else _name(line.sender_id) or None,
        sender_kind=line.sender_kind or "person",
        addressed=line.addressed,
        sent_at=None if line.at is None else _time(line.at),
        url=_name(line.url) if line.url else None,
        also=tuple(f"{source}:{_name(thread)}" for thread in line.also) if line.also else (),
        labels=tuple(map(_name, line.labels)) if line.labels else (),
        opening=False if line.closed else None,
        notice=line.closed,
        merge=_merge(line) if line.closed == "merged" else None,
        public=bool(line.public),
        place=f"{source}:{place}" if line.place is not None and (place := _name(line.place).strip()) else None,
    )


def _merge(line: _Line) -> Merge:
    return Merge(
        by=_name(line.merged_by) if line.merged_by else None,
        commit=_commit(line.merge_commit),
        head=_commit(line.head),
        reviews=tuple(map(_review, line.reviews or ())),
        commits=None if line.commits is None else tuple(filter(None, map(_commit, line.commits))),
    )


def _review(review: _Review) -> Review:
    return Review(
        by=_name(review.by),
        by_id=None if review.by_id is None else _name(review.by_id) or None,
        commit=_commit(review.commit),
        against=None if review.state == "approved" else review.state,
        bot=review.by_kind not in (None, "person"),
        can_write=bool(review.can_write),
    )


def _commit(id: str | None) -> str | None:
    return _name(id or "").strip().lower() or None


def _name(value: str | int) -> str:
    # Names go into columns, and PostgreSQL's text cannot hold NUL.
    return str(value).replace("\0", "␀")


def _time(value: str | float) -> datetime:
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)
        if moment.tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise BadInput(f"`at` is not a time such as 2026-03-01T09:30:00Z: {str(value)[:40]!r}") from None
    raise BadInput(f"`at` has no time zone; add Z or an offset such as +08:00: {value!r}")
