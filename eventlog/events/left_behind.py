"""What a restore keeps of a Ticket that the backup lacks."""

from typing import ClassVar

from eventlog.events.agents import Agent
from eventlog.events.base import Value
from eventlog.events.tickets import Mandate
from eventlog.events.triggers import TriggerEvent
from eventlog.instants import Instant
from eventlog.vocabulary import TicketOutcome, TurnOutcome


class LeftTurn(Value, frozen=True, kw_only=True):
    turn: int
    at: Instant
    executor: str | None = None
    agent: Agent | None = None
    outcome: TurnOutcome = "interrupted"


class LeftWork(Value, frozen=True, kw_only=True):
    """Enough to show its transcripts, and to judge a merge that comes after the restore."""

    mandate: Mandate
    turns: tuple[LeftTurn, ...] = ()
    directed_by: tuple[str, ...] = ()
    """The owned messages that the agent read."""
    read_unlisted: bool = False
    commits: tuple[str, ...] = ()


class LeftStop(Value, frozen=True, kw_only=True):
    """Enough to keep what was written before the stop from starting work."""

    threads: tuple[str, ...]
    """The Ticket's own."""
    trigger: str | None = None
    source_time: Instant | None = None
    """These two are as in `ticket.ended`."""
    after: str | None = None
    """The last message that had arrived by then."""


class TicketLeftBehind(TriggerEvent, frozen=True, kw_only=True):
    """This request had a Ticket in the log that a restore replaced. The Ticket's events were not copied."""

    type: ClassVar = "ticket.left_behind"

    was: str
    """Its id there, which this log may give to another Ticket."""
    outcome: TicketOutcome | None = None
    turns: int = 0
    pull_request: str | None = None
    url: str | None = None
    owned: tuple[str, ...] = ()
    served: tuple[str, ...] = ()
    """The messages that were in a turn which finished."""
    work: LeftWork | None = None
    """None if some of its events were damaged."""
    stop: LeftStop | None = None
