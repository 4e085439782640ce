"""The activities that the service starts on workers."""

from typing import Annotated, Final

import msgspec

from executors.port import TurnResult
from executors.remote.temporal import ActivityKind

# A worker uses it as the name of a folder.
TicketId = Annotated[str, msgspec.Meta(pattern=r"\AT-[0-9]{1,18}\Z")]


class Offer(msgspec.Struct, frozen=True):
    ticket: TicketId
    queue: str
    """The task queue on which the service answers the worker's calls during this turn."""


RUN_TURN: Final = ActivityKind("run-turn", Offer, TurnResult)
LAST_TURN: Final = ActivityKind("last-turn", TicketId, int)
"""The Ticket's last turn on one worker, or 0."""

WORKER_FULL: Final = "WorkerFull"
