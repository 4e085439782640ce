"""Which messages led to a push, and what followed from a message."""

from collections.abc import Iterator, Sequence

import msgspec

from eventlog import events
from eventlog.store import LoggedEvent
from mandated.audit.why.merges import some_commits
from mandated.audit.why.wording import first_few, name, sender_of, short_id


class MessageRead(msgspec.Struct):
    trigger: str
    sender: str | None
    listed: bool
    owned: bool


class PushView(msgspec.Struct):
    """`messages` are those that the agent had read since the push before. None: that was not recorded."""

    position: int
    turn: int | None
    commits: list[str]
    """Those that no earlier push had."""
    messages: list[MessageRead] | None


def pushes_in(story: Sequence[LoggedEvent]) -> list[PushView]:
    """`story` has the events of one Ticket. A sender is None unless it also has that Trigger."""
    senders = {event.trigger: event.sender for *_, event in story if isinstance(event, events.TriggerReceived)}
    read: dict[int, MessageRead] = {}
    seen: set[str] = set()
    request, pushes = [], []
    for position, _, event in story:
        match event:
            case events.MandateIssued(mandate=mandate):
                request = [MessageRead(mandate.trigger, mandate.sender, mandate.listed, owned=True)]
            case events.InputAdded(trigger=str(key)):
                read[position] = MessageRead(key, senders.get(key), event.listed, event.owned)
            case events.CommitsPushed():
                messages = None if event.inputs is None else request + [read[id] for id in event.inputs if id in read]
                pushes.append(PushView(position, event.turn, [id for id in event.commits if id not in seen], messages))
                seen.update(event.commits)
                request = []
    return pushes


def about_commit(commit: str, ticket: str | None, push: PushView | None) -> Iterator[str]:
    if push is None:
        what = f"the merge of the work of {ticket}" if ticket else "the work of a Ticket that a restore left behind"
        yield f"The commit {short_id(commit)} is {what}."
        return
    yield f"The commit {commit[:12]} is the work of {ticket}."
    if push.messages is None:
        yield "The log does not say which messages led to its push."
    elif not push.messages:
        yield f"It was pushed after turn {push.turn}. The agent had read no new message since the push before."
    else:
        # Messages that the Ticket owned come first, since the others were only context.
        messages = sorted(push.messages, key=lambda each: not each.owned)
        named = first_few([_message(each) for each in messages])
        yield f"It was pushed after turn {push.turn}. What led to that push: {named}."


def _message(read: MessageRead) -> str:
    notes = ", ".join(["not listed"] * (not read.listed) + ["as context only"] * (not read.owned))
    sender = name(read.sender) if read.sender else "an unknown sender"
    return f"{name(read.trigger)} from {sender}" + f" ({notes})" * bool(notes)


def about_followup(message: events.TriggerReceived, ticket: str, history: Sequence[LoggedEvent]) -> Iterator[str]:
    """`history` has the events of a Ticket that got the message as an Input."""
    key = message.trigger
    inputs = {at: each for at, _, each in history if isinstance(each, events.InputAdded) and each.trigger == key}
    started = [each for *_, each in history if isinstance(each, events.TurnStarted)]
    turn = next((each for each in started if not inputs.keys().isdisjoint(each.inputs)), None)
    was = "was listed" if inputs[min(inputs)].listed else "was not listed"
    yield f"Its sender, {sender_of(message)}, {was}."
    if turn is None:
        yield "No turn has read it."
        return
    followed = [push for push in pushes_in(history) if key in (each.trigger for each in push.messages or ())]
    commits = [id for push in followed for id in push.commits]
    pushed = f", and the host then pushed {some_commits(commits)}" if commits else ""
    yield f"Turn {turn.turn} of {ticket} read it{pushed}."
    # Release 0.1's turns name no executor, and its pushes name no Inputs.
    if turn.executor and not commits:
        yield "No commit has followed."
