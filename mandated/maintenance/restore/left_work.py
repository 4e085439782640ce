"""Sums up the work of a Ticket that the backup lacks."""

from collections.abc import Sequence

from msgspec.structs import replace

from eventlog import events
from eventlog.store import LoggedEvent
from mandated.engine.state import Projected


def left_work(state: Projected, story: Sequence[LoggedEvent]) -> events.LeftWork | None:
    """`story` has the Ticket's events in the replaced log. Call it after their messages were copied."""
    mandate, commits = None, list[str]()
    inputs: dict[int, events.InputAdded] = {}
    read: list[events.InputAdded] = []
    turns: list[events.LeftTurn] = []
    for position, at, event in story:
        match event:
            case events.MandateIssued():
                mandate = event.mandate
            case events.InputAdded():
                inputs[position] = event
            case events.TurnStarted():
                turns.append(events.LeftTurn(turn=event.turn, at=at, executor=event.executor, agent=event.agent))
                read += [inputs[id] for id in event.inputs if id in inputs]
            case events.AgentIdentified() if turns:
                turns[-1] = replace(turns[-1], agent=event.agent)
            case events.TurnEnded() if turns:
                turns[-1] = replace(turns[-1], outcome=event.outcome)
            case events.PushStarted() | events.CommitsPushed():
                commits += event.commits
    if mandate is None:
        return None
    messages = [(input, message) for input in read if (message := state.triggers.get(input.trigger or ""))]
    return events.LeftWork(
        mandate=mandate,
        turns=tuple(turns),
        directed_by=tuple({message.account: message.key for input, message in messages if input.owned}.values()),
        read_unlisted=any(message.is_followup and not input.listed for input, message in messages),
        commits=tuple(dict.fromkeys(commits)),
    )
