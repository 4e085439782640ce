"""`transcript ID`."""

import sys
import time
from collections.abc import Iterator
from typing import Annotated, Final

from cyclopts import Parameter

from eventlog.agent_actions import ToolCall
from eventlog.recording_file import OLD_TRANSCRIPTS, recording_path
from mandated.cli.options import AsJson, Home, TicketId
from mandated.cli.terminal import print_json, say
from mandated.engine.commands import ticket_named
from mandated.queries.printable import one_line, short_time
from mandated.queries.transcripts import TranscriptView, transcript_of, transcripts, turns_of

_POLL_SECONDS: Final = 0.5
_POLLS_FOR_LAST_LINES: Final = 60
"""A stopped turn ends in the log before its agent has exited."""
# No line that an agent wrote can pass for one of the command's own.
_MARGIN: Final = "  | "


def transcript(
    id: TicketId,
    /,
    *,
    turn: Annotated[int | None, Parameter(help="Only this turn. The first is 1.")] = None,
    follow: Annotated[bool, Parameter(name=("--follow", "-f"), help="Go on until the agent stops working.")] = False,
    as_json: AsJson = False,
    home: Home,
) -> None:
    shown = None
    for view in _follow(home, id, turn) if follow else _read(home, id, turn):
        if as_json:
            print_json(view)
        else:
            _show(home, view, with_heading=view.turn != shown)
        shown = view.turn
        sys.stdout.flush()
    if shown is None and not as_json:
        say("The agent has not run yet.")


def _read(home: Home, id: str, turn: int | None) -> Iterator[TranscriptView]:
    with home.snapshot() as state:
        yield from transcripts(state, id, turn)


def _follow(home: Home, id: str, only: int | None) -> Iterator[TranscriptView]:
    """Yields what is new. It holds no snapshot while it waits, since that would keep `redact` from finishing."""
    with home.snapshot() as state:
        id = ticket_named(state, id).id
    number, end, told, polls_left = only or 1, 0, False, _POLLS_FOR_LAST_LINES
    while True:
        is_stored = not recording_path(home.path, id, number).exists()
        with home.snapshot() as state:
            ticket = state.tickets[id]
            turn = next((each for each in turns_of(state, ticket, only) if each.turn == number), None)
            view = transcript_of(state, id, turn, end) if turn else None
        if view is None:
            if ticket.phase != "queued":
                return
        elif view.outcome and (is_stored or not polls_left):
            yield view
            if only:
                return
            number, end, told, polls_left = number + 1, 0, False, _POLLS_FOR_LAST_LINES
            continue
        else:
            polls_left -= view.outcome is not None
            if view.end > end or not told:
                view.outcome, end, told = None, view.end, True
                yield view
        time.sleep(_POLL_SECONDS)


def _show(home: Home, view: TranscriptView, *, with_heading: bool) -> None:
    if with_heading:
        say(f"{view.ticket}, turn {view.turn}, started {short_time(view.started_at)} UTC")
        if view.imported:
            say("Release 0.1 wrote this to a file, so the log proves it only from the upgrade on.")
        elif view.tool_calls is None and (home.path / OLD_TRANSCRIPTS / view.ticket).exists():
            say(f"The service has yet to store this Ticket's files from {OLD_TRANSCRIPTS}/ in the log.")
        elif view.tool_calls is None:
            say("Nothing was recorded.")
    if view.text:
        say("\n".join(_MARGIN + line for line in view.text.removesuffix("\n").split("\n")))
    if view.tool_calls:
        say("\n".join(map(_tool_call, view.tool_calls)))
    for each in view.hosts or ():
        say(f"Host {one_line(each.host, 300)}: {each.result}")
    if view.outcome:
        if view.open_network:
            say("Its network was open, so it may have reached hosts that are not listed.")
        say(f"Turn {view.turn} ended: {view.outcome.replace('_', ' ')}\n")


def _tool_call(call: ToolCall) -> str:
    what = call.command or ", ".join(call.files) or call.title or ""
    return f"Call {call.number} ({call.kind}, {call.result}): {one_line(what, len(what) + 1)}"
