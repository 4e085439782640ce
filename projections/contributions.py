"""What the records say about a Ticket's part in a merge. None of it needs the policy."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec.structs import replace

from eventlog.arrivals import source_of
from eventlog.events import Agent, Contribution, LeftWork, Mandate
from eventlog.instants import at_latest
from eventlog.vocabulary import Flag
from projections.records import Ticket, Trigger


class _Triggers(Protocol):
    def __getitem__(self, key: str, /) -> Trigger: ...


def contribution_of(ticket: Ticket, triggers: _Triggers) -> Contribution:
    directors = [triggers[key] for key in ticket.directors.values()]
    return _contribution(ticket.id, ticket.mandate, directors, ticket.executors_used, ticket.agents_used)


def left_contribution(ticket: str, work: LeftWork, triggers: _Triggers) -> Contribution:
    directors = [triggers[key] for key in work.directed_by]
    executors = tuple(dict.fromkeys(turn.executor for turn in work.turns if turn.executor))
    return replace(_contribution(ticket, work.mandate, directors, executors, _agents(work)), left_behind=True)


def _contribution(
    ticket: str, mandate: Mandate, directors: Sequence[Trigger], executors: tuple[str, ...], agents: Sequence[Agent]
) -> Contribution:
    return Contribution(
        ticket=ticket,
        request=mandate.trigger,
        requester=mandate.sender,
        policy=mandate.policy,
        directed_by=tuple(message.sender or message.account for message in directors),
        executors=executors,
        agents=tuple(dict.fromkeys(agent.name for agent in agents if agent.name)),
        models=tuple(dict.fromkeys(model for agent in agents for model in agent.models)),
    )


def flags_of(ticket: Ticket, notice: Trigger) -> Iterator[Flag]:
    if ticket.withdrawn and not _stopped_after(ticket, notice):
        yield "after_stop"
    if ticket.mandate.source != notice.source:
        yield "requester_unmatched"
    yield from _turn_flags(ticket.read_unlisted, ticket.agents_used)


def left_flags(work: LeftWork) -> Iterator[Flag]:
    return _turn_flags(work.read_unlisted, _agents(work))


def _turn_flags(read_unlisted: bool, agents: Sequence[Agent]) -> Iterator[Flag]:
    if read_unlisted:
        yield "unlisted_input"
    if any(agent.unsandboxed or agent.open_network for agent in agents):
        yield "unsandboxed"


def _agents(work: LeftWork) -> list[Agent]:
    return [turn.agent for turn in work.turns if turn.agent]


def _stopped_after(ticket: Ticket, notice: Trigger) -> bool:
    """A merge can be reported late. Only one Source's own clock can show that it came first."""
    if ticket.stop_written is None or not notice.dated:
        return False
    thread, written_at = ticket.stop_written
    return (
        source_of(thread) == notice.source and written_at != notice.sent_at and written_at >= at_latest(notice.sent_at)
    )
