"""The words for how a turn was run, and for what keeps the next one from starting."""

from collections.abc import Iterator, Sequence

from eventlog import events
from eventlog.store import LoggedEvent
from mandated.audit.why.wording import listed, name, short_id
from mandated.queries.usage import HOW_A_HOLD_ENDS, limit_reached


def turn_started(event: events.TurnStarted) -> str:
    executor = f", on the executor {name(event.executor)}" if event.executor else ""
    configuration = f", with configuration {short_id(event.configuration)}" if event.configuration else ""
    started = f"Turn {event.turn} started, under {event.assignment}{executor}{configuration}."
    return f"{started} {agent_ran('It', event.agent)}" if event.agent and event.agent.name else started


def agent_ran(subject: str, agent: events.Agent) -> str:
    words = [f"{subject} ran", f"the agent {name(agent.name)}" if agent.name else "an agent"]
    if agent.version:
        words.append(name(agent.version))
    if agent.models:
        words.append(f"with the model {listed(map(name, agent.models))}")
    if agent.worker:
        words.append(f"on the worker {name(agent.worker)}")
    risk = ", without the sandbox" if agent.unsandboxed else ", with an open network" if agent.open_network else ""
    return f"{' '.join(words)}{risk}."


def configuration_changed(event: events.ConfigurationChanged) -> str:
    return f"Configuration {short_id(event.hash)} came into use, with release {name(event.release)}."


def spending_hold(story: Sequence[LoggedEvent]) -> Iterator[str]:
    changes = (events.SpendingHeld, events.SpendingReleased, events.TicketEnded)
    latest = next((event for *_, event in reversed(story) if isinstance(event, changes)), None)
    if isinstance(latest, events.SpendingHeld):
        yield f"It is on hold as over_budget: {limit_reached(latest)}. {HOW_A_HOLD_ENDS}"


def spending_changed(event: events.SpendingHeld | events.SpendingReleased) -> str:
    if isinstance(event, events.SpendingHeld):
        return f"{event.ticket} was held: {limit_reached(event)}."
    because = "a new month had begun" if event.new_month else "the policy or a team had changed"
    return f"No spending limit held {event.ticket} any more, because {because}."
