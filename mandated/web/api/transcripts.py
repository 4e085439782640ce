"""What the agent did, and the diff that it pushed."""

from typing import Annotated

from msgspec import Meta
from starlette.responses import Response

from eventlog.untrusted import BadInput
from mandated.engine.commands import ticket_named
from mandated.queries.transcripts import PushedDiff, TranscriptView, require_pushed_diff, transcripts
from mandated.web.arguments import ById, Number
from mandated.web.responses import long_json_response
from mandated.web.route import HttpCall
from projections.snapshot import Snapshot


class OneTurn(ById, frozen=True):
    turn: Annotated[Number | None, Meta(description="Only this turn. The first is 1.")] = None


class TurnPart(OneTurn, frozen=True):
    after: Annotated[Number, Meta(description="With `turn`: only what follows the `end` of an earlier answer.")] = 0


class PushedCommit(ById, frozen=True):
    commit: Annotated[str | None, Meta(description="The last commit of an earlier push, or its start.")] = None


def transcript(call: HttpCall, state: Snapshot, given: TurnPart) -> Annotated[Response, list[TranscriptView]]:
    """Show what the agent did in each turn: its transcript, its tool calls, and the hosts that it asked for."""
    if given.after and given.turn is None:
        raise BadInput("`after` needs `turn`")
    return long_json_response(transcripts(state, given.id, given.turn, given.after), call.app.home.path)


def pushed(state: Snapshot, given: PushedCommit) -> PushedDiff:
    """Show a Ticket's branch after its latest push, compared with its base."""
    return require_pushed_diff(state, ticket_named(state, given.id), given.commit)
