"""The pages that show one turn, and a pushed diff, in full."""

from typing import Final

from starlette.responses import Response

from mandated.engine.commands import ticket_named
from mandated.queries.transcripts import pushed_diff, transcript_of, turns_of
from mandated.web.api.transcripts import OneTurn, PushedCommit
from mandated.web.panel.rendering import page
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot

_CALLS_SHOWN: Final = 1_000


def transcript(call: HttpCall, state: Snapshot, given: OneTurn) -> Response:
    ticket = ticket_named(state, given.id)
    turns = turns_of(state, ticket, given.turn)
    view = transcript_of(state, ticket.id, turns[-1]) if turns else None
    return page("transcript.html", call, state, id=ticket.id, turns=ticket.usage.turns, view=view, most=_CALLS_SHOWN)


def pushed(call: HttpCall, state: Snapshot, given: PushedCommit) -> Response:
    ticket = ticket_named(state, given.id)
    return page("pushed.html", call, state, id=ticket.id, pushed=pushed_diff(state, ticket, given.commit))
