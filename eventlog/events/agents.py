"""Which agent ran a turn, and how it was confined."""

from typing import Annotated, ClassVar

from msgspec import Meta

from eventlog.events.base import Value
from eventlog.events.tickets import TicketEvent

_Amount = Annotated[float, Meta(ge=0, le=1e9)]


class Price(Value, frozen=True, kw_only=True):
    """For a million tokens, in whatever currency the team uses."""

    input: _Amount
    output: _Amount

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1_000_000


class Agent(Value, frozen=True, kw_only=True):
    """What is known about the agent of one turn."""

    name: str | None = None
    version: str | None = None
    models: tuple[str, ...] = ()
    unsandboxed: bool = False
    open_network: bool = False
    worker: str | None = None
    price: Price | None = None

    @property
    def model(self) -> str | None:
        return ", ".join(self.models) or None


class AgentIdentified(TicketEvent, frozen=True, kw_only=True):
    """More became known during the turn: from the worker that took it, the agent, or its requests to the model."""

    type: ClassVar = "agent.identified"

    turn: int
    agent: Agent
    """All that is known by now."""
