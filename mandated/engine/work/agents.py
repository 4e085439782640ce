"""Which executor gets an Assignment, and what the log says about a turn's agent."""

import re
from typing import Final

from msgspec.structs import replace

from eventlog.events import Agent, AgentIdentified
from eventlog.vocabulary import DEFAULT_EXECUTOR
from mandated.engine.authority.places import executor_of
from mandated.engine.state import Events, State, current_policy
from projections.records import Ticket

_MAX_MODELS: Final = 5


def executor_for(state: State, ticket: Ticket) -> str:
    return executor_of(state, current_policy(state), ticket.mandate) or DEFAULT_EXECUTOR


def identify(state: State, id: str, turn: int, news: Agent) -> Events:
    """Add to what is known about the turn's agent. Nothing can take back that it ran without the sandbox."""
    ticket = state.tickets[id]
    if ticket.usage.turns != turn:
        return
    known = ticket.agent or Agent()
    agent = replace(
        known,
        name=_as_name(news.name) or known.name,
        version=_as_name(news.version) or known.version,
        models=tuple(dict.fromkeys(filter(None, (*known.models, *map(_as_name, news.models)))))[:_MAX_MODELS],
        unsandboxed=known.unsandboxed or news.unsandboxed,
        open_network=known.open_network or news.open_network,
        worker=news.worker or known.worker,
        price=news.price or known.price,
    )
    if agent != known:
        yield AgentIdentified(ticket=id, turn=turn, agent=agent)


def _as_name(text: str | None) -> str | None:
    """The agent chooses these words and `redact` cannot erase them, so only a short name gets through."""
    return text and re.sub(r"[^\w.@/:+()\[\] -]", "?", text[:80]).strip()
