"""Who gave a command first. Someone who repeats it is told, since their own reason is not recorded."""

from typing import NamedTuple

from eventlog import events
from eventlog.codec import UnreadableEvent
from eventlog.inspection import driver_errors
from eventlog.instants import Instant
from eventlog.store import LoggedEvent
from mandated.queries.actors import actor_words
from mandated.queries.printable import one_line, short_time
from projections.snapshot import Snapshot


class EarlierCommand(NamedTuple):
    by: str
    at: Instant
    reason: str | None

    def __str__(self) -> str:
        return f"by {self.by} at {short_time(self.at)} UTC" + (f" ({one_line(self.reason)})" if self.reason else "")


def _command(state: Snapshot, logged: LoggedEvent) -> EarlierCommand:
    by: events.Actor | None = getattr(logged.event, "by", None)
    if by:
        return EarlierCommand(actor_words(by), logged.at, state.text(by.reason.id) if by.reason else None)
    key = logged.event.trigger if isinstance(logged.event, events.TicketEnded) else None
    return EarlierCommand(f"{state.triggers[key].sender} in {key}" if key else "the service", logged.at, None)


def pause_or_resume(state: Snapshot) -> EarlierCommand | None:
    position = state.global_state.pause_position
    return _command(state, state.log.read(position)) if position else None


def current_pause(state: Snapshot) -> EarlierCommand | None:
    if not state.global_state.paused:
        return None
    unreadable: tuple[type[Exception], ...] = (UnreadableEvent, TypeError, *driver_errors(state.log))
    try:
        return pause_or_resume(state)
    except unreadable:
        # The pages that examine a damaged log must still open.
        return EarlierCommand("someone", "", "its event cannot be read")


def latest(state: Snapshot, subject: str, kind: type[events.Event], **fields: object) -> EarlierCommand | None:
    for each in reversed(state.events_about(subject)):
        if isinstance(each.event, kind) and all(getattr(each.event, name) == value for name, value in fields.items()):
            return _command(state, each)
    return None


def already(sentence: str, earlier: EarlierCommand | None, reason: str | None) -> str:
    return f"{sentence}{f', {earlier}' if earlier else ''}.{' Your reason was not recorded.' if reason else ''}"
