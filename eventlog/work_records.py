"""The tool calls and hosts in a turn's record, and finding a Ticket's records in the log."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, TypeVar

import msgspec

from eventlog import events
from eventlog.store import LoggedEvent

S = TypeVar("S", bound=msgspec.Struct)

HostResult = Literal["reached", "refused", "unreachable"]


class ToolCall(msgspec.Struct, frozen=True, kw_only=True):
    """A call is written when it starts and when it changes. The last line with its number counts."""

    number: int
    kind: str
    """One of ACP's kinds, or `mandated` for a call to the host."""
    title: str | None = None
    command: str | None = None
    files: tuple[str, ...] = ()
    result: Literal["unfinished", "completed", "failed", "refused"] = "unfinished"
    output: str | None = None
    """Its beginning. The transcript has more."""


class HostContact(msgspec.Struct, frozen=True):
    host: str
    """With its port."""
    result: HostResult


def decoded_lines(lines: Iterable[str], kind: type[S]) -> Iterator[S]:
    """Skips the lines that were redacted."""
    decode = msgspec.json.Decoder(kind).decode
    for line in lines:
        with suppress(msgspec.DecodeError):
            yield decode(line)


def record_subjects(story: Iterable[LoggedEvent]) -> list[str]:
    """Where the transcripts and diffs of these events of a Ticket are filed."""
    subjects = []
    for *_, event in story:
        if isinstance(event, events.TurnStarted):
            subjects.append(events.turn_subject(event.ticket, event.turn))
        elif isinstance(event, events.CommitsPushed) and event.commits:
            subjects.append(events.diff_subject(event.ticket, event.commits[-1]))
    return list(dict.fromkeys(subjects))


def current_records(about_one_subject: Iterable[LoggedEvent]) -> list[LoggedEvent]:
    """In their order, and without those that a copy has replaced."""
    latest = {each.event.part: each for each in about_one_subject if isinstance(each.event, events.WorkRecord)}
    return [latest[part] for part in sorted(latest)]


def transcript_parts(about_one_turn: Iterable[LoggedEvent]) -> list[events.TranscriptRecorded]:
    return [event for *_, event in current_records(about_one_turn) if isinstance(event, events.TranscriptRecorded)]
