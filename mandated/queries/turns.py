"""A Ticket's turns: under which configuration each one ran, and with which agent."""

from collections.abc import Iterable

from msgspec import Struct

from eventlog import events
from eventlog.instants import Instant
from eventlog.store import LoggedEvent
from eventlog.vocabulary import TurnOutcome


class TurnView(Struct, kw_only=True):
    """None: it was not recorded."""

    turn: int
    assignment: str
    started_at: Instant
    outcome: TurnOutcome | None = None
    configuration: str | None
    executor: str | None
    worker: str | None = None
    agent: str | None = None
    agent_version: str | None = None
    model: str | None = None
    unsandboxed: bool | None = None
    open_network: bool | None = None
    tokens: int = 0

    @property
    def sandbox(self) -> str | None:
        """In words."""
        if self.agent is None:
            return None
        return "none" if self.unsandboxed else "open network" if self.open_network else "yes"

    def describe(self, agent: events.Agent) -> None:
        self.worker, self.agent, self.agent_version, self.model = agent.worker, agent.name, agent.version, agent.model
        self.unsandboxed, self.open_network = agent.unsandboxed, agent.open_network


def turn_views(story: Iterable[LoggedEvent]) -> list[TurnView]:
    """`story` holds the events of one Ticket."""
    turns: list[TurnView] = []
    for _, at, event in story:
        match event:
            case events.TurnStarted():
                view = TurnView(
                    turn=event.turn,
                    assignment=event.assignment,
                    started_at=at,
                    configuration=event.configuration,
                    executor=event.executor,
                )
                turns.append(view)
                if event.agent:
                    view.describe(event.agent)
            case events.AgentIdentified() if turns:
                turns[-1].describe(event.agent)
            case events.TokensSpent() if turns:
                turns[-1].tokens += event.tokens
            case events.TurnEnded() if turns:
                turns[-1].outcome = event.outcome
    return turns
