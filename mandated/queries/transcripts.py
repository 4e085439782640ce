"""`transcript ID`: what the agent did in each turn. Also the diff that it pushed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from msgspec import Struct

from eventlog import events
from eventlog.agent_actions import HostContact, ToolCall, decoded_lines
from eventlog.instants import Instant
from eventlog.store import LoggedEvent
from eventlog.texts import REDACTED, Text
from eventlog.vocabulary import TurnOutcome
from eventlog.work_records import transcript_parts
from mandated.engine.commands import ticket_named
from mandated.engine.state import Refused, Unknown
from mandated.queries.printable import counted
from mandated.queries.turns import TurnView, turn_views
from projections.records import Ticket
from projections.snapshot import Snapshot

_FAILURES: Final = ("failed", "timed_out", "not_started")
_LAST_LINES: Final = 20
_LAST_LINE_CHARACTERS: Final = 500


class TranscriptView(Struct):
    ticket: str
    turn: int
    started_at: Instant
    outcome: TurnOutcome | None
    """None while it runs."""
    text: str
    tool_calls: list[ToolCall] | None
    """None: they were not recorded."""
    hosts: list[HostContact] | None
    open_network: bool | None
    """The agent could reach hosts that are not listed."""
    redacted: bool
    imported: bool
    end: int
    """Give it as `after` to get only what follows."""


class PushedDiff(Struct):
    ticket: str
    commit: str
    pushed_at: Instant
    diff: str


def turns_of(state: Snapshot, ticket: Ticket, turn: int | None = None) -> list[TurnView]:
    """All of them, or only the one with this number."""
    turns = turn_views(state.events_about(ticket.id))
    if turn is not None and not 0 < turn <= ticket.usage.turns:
        raise Unknown(f"{ticket.id} has no turn {turn}; it has had {counted(ticket.usage.turns, 'turn')}")
    return [each for each in turns if turn in (None, each.turn)]


def left_turns(state: Snapshot, request: str) -> list[TurnView]:
    """Those of a Ticket that a restore left behind. It goes by its request, since its id is used again."""
    summary = trigger.left_behind if ":" in request and (trigger := state.triggers.get(request)) else None
    turns = []
    for each in summary.work.turns if summary and summary.work else ():
        view = TurnView(
            turn=each.turn,
            assignment="",
            started_at=each.at,
            outcome=each.outcome,
            configuration=None,
            executor=each.executor,
        )
        if each.agent:
            view.describe(each.agent)
        turns.append(view)
    return turns


def transcripts(state: Snapshot, id: str, turn: int | None, after: int = 0) -> Iterator[TranscriptView]:
    if turns := left_turns(state, id):
        if turn is not None and not (turns := [each for each in turns if each.turn == turn]):
            raise Unknown(f"{id} has no turn {turn}")
    else:
        ticket = ticket_named(state, id)
        id, turns = ticket.id, turns_of(state, ticket, turn)
    return (transcript_of(state, id, each, after) for each in turns)


def transcript_of(state: Snapshot, ticket: str, turn: TurnView, after: int = 0) -> TranscriptView:
    every_part = _parts(state, ticket, turn.turn)
    parts = [part for part in every_part if part.end > after]
    imported = any(part.imported for part in every_part)
    # Release 0.1 recorded neither tool calls and hosts, nor a turn's configuration.
    is_whole = not imported and bool(every_part or turn.configuration)
    text, calls, hosts = (
        _bodies(state, (getattr(part, field) for part in parts)) for field in ("lines", "tool_calls", "hosts")
    )
    latest = {call.number: call for call in decoded_lines(_lines(calls), ToolCall)}
    return TranscriptView(
        ticket=ticket,
        turn=turn.turn,
        started_at=turn.started_at,
        outcome=turn.outcome,
        text="".join(f"{line}\n" for line in _lines(text)),
        tool_calls=list(latest.values()) if is_whole else None,
        hosts=list(decoded_lines(_lines(hosts), HostContact)) if is_whole else None,
        open_network=turn.open_network,
        redacted=any(part.is_copy for part in parts) or REDACTED in (*text, *calls, *hosts),
        imported=imported,
        end=every_part[-1].end if every_part else 0,
    )


def last_lines(state: Snapshot, ticket: str, turn: int, count: int = _LAST_LINES) -> list[str]:
    """It reads only the texts at the end, and shortens long lines."""
    lines: list[str] = []
    for part in reversed(_parts(state, ticket, turn)):
        if len(lines) >= count:
            break
        earlier = list(filter(str.strip, _lines(_bodies(state, [part.lines]))))
        if not earlier == lines[:1] == [REDACTED]:
            lines = earlier + lines
    return [line[:_LAST_LINE_CHARACTERS] + "…" * (len(line) > _LAST_LINE_CHARACTERS) for line in lines[-count:]]


def failure_lines(state: Snapshot, ticket: str, turns: Sequence[TurnView]) -> list[str]:
    """The end of the latest turn's transcript, if that turn failed."""
    return last_lines(state, ticket, turns[-1].turn) if turns and turns[-1].outcome in _FAILURES else []


def recorded_turns(state: Snapshot, ticket: str, turns: Sequence[TurnView]) -> list[int]:
    before = (state.log.head().position if state.through is None else state.through) + 1
    return [each.turn for each in turns if state.log.last_about(events.turn_subject(ticket, each.turn), before)]


def pushed_diff(state: Snapshot, ticket: Ticket, commit: str | None = None) -> PushedDiff | None:
    """For the latest push, or the one whose last commit starts like this. None if no diff was recorded."""
    digits = (commit or "").strip().lower()
    pushes = {
        event.commits[-1]: at
        for _, at, event in state.events_about(ticket.id)
        if isinstance(event, events.CommitsPushed) and event.commits and event.commits[-1].startswith(digits)
    }
    if digits and len(pushes) > 1:
        raise Refused(f"{commit} fits more than one commit: {', '.join(pushes)}")
    if not pushes:
        return None
    tip = max(pushes, key=pushes.__getitem__)
    match state.events_about(events.diff_subject(ticket.id, tip)):
        case [*_, LoggedEvent(event=events.DiffRecorded(diff=diff))]:
            return PushedDiff(ticket.id, tip, pushes[tip], state.text(diff.id))
    return None


def require_pushed_diff(state: Snapshot, ticket: Ticket, commit: str | None) -> PushedDiff:
    if found := pushed_diff(state, ticket, commit):
        return found
    raise Unknown(f"the log has no diff of a push by {ticket.id}" + (f" that ends at {commit}" if commit else ""))


def _parts(state: Snapshot, ticket: str, turn: int) -> list[events.TranscriptRecorded]:
    # A copy counts even in a view of the past, since the text that it replaces is gone.
    about = state.log.about(events.turn_subject(ticket, turn))
    past = (each for each in about if state.through is None or each.position <= state.through)
    ends = {part.end for part in transcript_parts(past)}
    return [part for part in transcript_parts(about) if part.end in ends]


def _bodies(state: Snapshot, texts: Iterable[Text | None]) -> list[str]:
    """A run of erased texts reads as one. The snapshot's cache is not used, because they can be large."""
    ids = [text.id for text in texts if text]
    stored, bodies = state.log.texts(ids), list[str]()
    for body in (stored.get(id, REDACTED) for id in ids):
        if body != REDACTED or bodies[-1:] != [REDACTED]:
            bodies.append(body)
    return bodies


def _lines(bodies: Iterable[str]) -> Iterator[str]:
    return (line for body in bodies for line in body.removesuffix("\n").split("\n"))
