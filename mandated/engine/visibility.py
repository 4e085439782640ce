"""What a Ticket's Executor may read."""

from collections.abc import Iterable

from eventlog.arrivals import Arrival
from eventlog.instants import instant
from mandated.engine.standing import may_reach
from mandated.engine.state import Refused, State, current_policy
from projections.records import Thread, Ticket, Trigger


def may_read(state: State, ticket: Ticket | None, trigger: Trigger) -> bool:
    """Without a Ticket it is the router that reads, whose note reaches an Executor."""
    if trigger.recalled:
        return False
    given = ticket is not None and ticket.id in trigger.inputs
    return given or trigger.opening or may_reach(state, current_policy(state), ticket, trigger)


def history(
    state: State, ticket: Ticket | None, thread: Thread, limit: int = 200, before: int | None = None
) -> tuple[list[Trigger], int]:
    """The opening post and the latest messages, and how many are left out between them."""
    latest, omitted = state.latest_triggers(thread, limit, before=before)
    if omitted and thread.opening and (opening := state.triggers[thread.opening]) not in latest:
        latest, omitted = [opening, *latest], omitted - 1
    return [trigger for trigger in latest if may_read(state, ticket, trigger)], omitted


def subscribed(state: State, ticket: Ticket, name: str) -> Thread:
    thread = state.thread(name) if name.isprintable() else None
    if thread is None or thread.key not in ticket.threads:
        raise Refused(f"{ticket.id} does not subscribe to {name}")
    return thread


def readable_backstory(state: State, ticket: Ticket, arrivals: Iterable[Arrival]) -> list[tuple[Trigger, str]]:
    """Of what a Source found on a Thread, the part that is not in the log and may be read, with its texts."""
    unlogged = [(_as_trigger(state, each), each.text) for each in arrivals if not state.triggers.get(each.key)]
    return [(trigger, text) for trigger, text in unlogged if may_read(state, ticket, trigger)]


def _as_trigger(state: State, arrival: Arrival) -> Trigger:
    return Trigger(
        position=state.position + 1,
        key=arrival.key,
        thread=arrival.thread,
        scope=arrival.scope,
        sender_kind=arrival.sender_kind,
        text=0,
        sent_at=instant(arrival.sent_at) if arrival.sent_at else state.now,
        sender=arrival.sender,
        sender_id=arrival.sender_id,
        addressed=arrival.addressed,
        opening=bool(arrival.opening),
        url=arrival.url,
        labels=arrival.labels,
        facts=arrival.facts or None,
    )
