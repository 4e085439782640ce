"""Finding a Ticket's transcripts and diffs in the log."""

from collections.abc import Iterable

from eventlog import events
from eventlog.store import LoggedEvent


def record_subjects(story: Iterable[LoggedEvent]) -> list[str]:
    """Where the transcripts and diffs of these events of a Ticket are filed."""
    subjects = []
    for *_, event in story:
        if isinstance(event, events.TurnStarted):
            subjects.append(events.turn_subject(event.ticket, event.turn))
        elif isinstance(event, events.CommitsPushed) and event.commits:
            subjects.append(events.diff_subject(event.ticket, event.commits[-1]))
        elif isinstance(event, events.TicketLeftBehind) and event.work:
            subjects += [events.turn_subject(event.trigger, each.turn) for each in event.work.turns]
    return list(dict.fromkeys(subjects))


def current_records(about_one_subject: Iterable[LoggedEvent]) -> list[LoggedEvent]:
    """In their order, and without those that a copy has replaced."""
    latest = {each.event.part: each for each in about_one_subject if isinstance(each.event, events.WorkRecord)}
    return [latest[part] for part in sorted(latest)]


def transcript_parts(about_one_turn: Iterable[LoggedEvent]) -> list[events.TranscriptRecorded]:
    return [event for *_, event in current_records(about_one_turn) if isinstance(event, events.TranscriptRecorded)]
