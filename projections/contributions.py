"""What the records say about a Ticket's part in a merge. None of it needs the policy."""

from collections.abc import Iterator
from typing import Protocol

from eventlog.arrivals import source_of
from eventlog.events import Contribution
from eventlog.vocabulary import Flag
from projections.records import Ticket, Trigger


class _Triggers(Protocol):
    def __getitem__(self, key: str, /) -> Trigger: ...


def contribution_of(ticket: Ticket, triggers: _Triggers) -> Contribution:
    agents = ticket.agents_used
    return Contribution(
        ticket=ticket.id,
        request=ticket.mandate.trigger,
        requester=ticket.mandate.sender,
        policy=ticket.mandate.policy,
        directed_by=tuple(triggers[key].sender or account for account, key in ticket.directors.items()),
        executors=ticket.executors_used,
        agents=tuple(dict.fromkeys(agent.name for agent in agents if agent.name)),
        models=tuple(dict.fromkeys(model for agent in agents for model in agent.models)),
    )


def flags_of(ticket: Ticket, notice: Trigger) -> Iterator[Flag]:
    if ticket.withdrawn and not _stopped_after(ticket, notice):
        yield "after_stop"
    if ticket.mandate.source != notice.source:
        yield "requester_unmatched"
    if ticket.read_unlisted:
        yield "unlisted_input"
    if any(agent.unsandboxed or agent.open_network for agent in ticket.agents_used):
        yield "unsandboxed"


def _stopped_after(ticket: Ticket, notice: Trigger) -> bool:
    """A merge can be reported late. Only one Source's own clock can show that it came first."""
    if ticket.stop_written is None or not notice.dated:
        return False
    thread, written_at = ticket.stop_written
    return source_of(thread) == notice.source and written_at > notice.sent_at
