"""The words for how a turn was run."""

from eventlog import events
from mandated.audit.why.wording import listed, name


def turn_started(event: events.TurnStarted) -> str:
    executor = f", on the executor {name(event.executor)}" if event.executor else ""
    configuration = f", with configuration {name(event.configuration[:12])}" if event.configuration else ""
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
    return f"Configuration {name(event.hash[:12])} came into use, with release {name(event.release)}."
