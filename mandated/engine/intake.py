"""From what a Source read to Triggers."""

from collections.abc import Callable, Generator, Iterable
from functools import cache

from msgspec.structs import replace

from eventlog import events
from eventlog.arrivals import Arrival, Receipt
from eventlog.instants import instant
from mandated.engine.decisions import decide, through_gate
from mandated.engine.routing import offer, route
from mandated.engine.standing import bind_name
from mandated.engine.state import Events, Person, State, current_policy, signed
from mandated.engine.stop_message import read_stop
from mandated.engine.stops import decide_stops
from mandated.engine.tickets import end_ticket
from projections.records import Trigger


def receive(
    state: State, arrivals: Iterable[Arrival], by: Person | None = None
) -> Generator[events.Event, None, Receipt]:
    """`by` is whoever fed them in from a file: such Triggers bear no signature but that person's word."""
    receipt, policy, signature = Receipt(), current_policy(state), _once(state, by)
    for arrival in arrivals:
        if state.triggers.get(arrival.key):
            receipt.duplicates += 1
            continue
        if arrival.notice == "recalled" and (recalled := state.triggers.get(arrival.target or "")):
            arrival = replace(arrival, thread=recalled.thread)
        thread = state.thread(arrival.thread)
        if arrival.only_if_watched and not any(_watched(state, name) for name in (arrival.thread, *arrival.also)):
            receipt.dropped += 1
            continue
        receipt.stored += 1
        yield _received(state, arrival, signature(), first=thread.since is None)
        trigger = state.triggers[arrival.key]
        if trigger.notice:
            yield from _take_notice(state, trigger)
            continue
        if trigger.sender_id:
            yield from bind_name(state, policy, trigger)
        if thread.subscribers or thread.owners or trigger.also:
            yield from route(state, trigger)
    return receipt


def _watched(state: State, name: str) -> bool:
    thread = state.thread(name)
    return bool(thread.subscribers or thread.owners or (thread.latest and state.queued(thread, limit=1)))


def backfill_key(key: str) -> str:
    """No Source's name holds a `~`, so history never takes the key of a live message."""
    return key.replace(":", "~backfill:", 1)


def receive_history(
    state: State, arrivals: Iterable[Arrival], by: Person | None = None
) -> Generator[events.Event, None, Receipt]:
    """Store messages to be judged each alone, as in observe mode. They touch no Thread and no Ticket."""
    receipt, signature = Receipt(), _once(state, by)
    for arrival in arrivals:
        key, live = backfill_key(arrival.key), state.triggers.get(arrival.key)
        # What was recalled or redacted must not come back as history.
        if arrival.notice or arrival.only_if_watched or (live and live.recalled):
            receipt.dropped += 1
        elif state.triggers.get(key):
            receipt.duplicates += 1
        else:
            receipt.stored += 1
            yield replace(_received(state, arrival, signature(), first=False), trigger=key, backfilled=True)
    return receipt


def _once(state: State, by: Person | None) -> Callable[[], events.Actor | None]:
    """The reason is kept once for a batch, and not at all if the batch stores nothing."""
    return cache(lambda: signed(state, by) if by else None)


def _received(state: State, arrival: Arrival, by: events.Actor | None, *, first: bool) -> events.TriggerReceived:
    may_stop = arrival.sender_kind == "person" and not (arrival.opening or arrival.notice)
    stop = read_stop(arrival.text) if may_stop else None
    return events.TriggerReceived(
        trigger=arrival.key,
        thread=arrival.thread,
        scope=arrival.scope,
        sender_kind=arrival.sender_kind,
        text=state.keep(arrival.text),
        sender=arrival.sender,
        sender_id=arrival.sender_id,
        addressed=arrival.addressed,
        stop=stop is not None,
        stop_tickets=stop.tickets if stop else (),
        opening=first if arrival.opening is None else arrival.opening,
        sent_at=instant(arrival.sent_at) if arrival.sent_at else None,
        url=arrival.url,
        also=arrival.also,
        labels=arrival.labels,
        settle=arrival.settle,
        notice=arrival.notice,
        target=arrival.target,
        facts=arrival.facts or None,
        by=by,
    )


def _take_notice(state: State, notice: Trigger) -> Events:
    thread = state.thread(notice.thread)
    listeners = [state.tickets[id] for name in (thread.key, *notice.also) for id in state.thread(name).subscribers]
    if notice.notice == "moved" and notice.target and notice.target != thread.key:
        yield events.ThreadMoved(trigger=notice.key, thread=thread.key, to=notice.target)
    elif notice.notice == "recalled" and notice.target:
        yield from _recall(state, notice, notice.target)
    elif notice.notice == "merged" or notice.notice == "closed":
        for ticket in [state.tickets[id] for id in thread.owners]:
            if ticket.pull_request == thread.key:
                # "Stop" and then closing the pull request must not leave a Mandate that a later word resumes.
                yield from decide_stops(state)
                yield events.PullRequestClosed(
                    ticket=ticket.id,
                    thread=thread.key,
                    trigger=notice.key,
                    merged=notice.notice == "merged",
                    merge_commit=(notice.facts or {}).get("merge_commit"),
                )
                if ticket.live:
                    yield from end_ticket(state, ticket, notice.notice, notice)
    for ticket in listeners:
        if ticket.live:
            yield from offer(state, ticket, notice)


def _recall(state: State, notice: Trigger, key: str) -> Events:
    yield events.TriggerRecalled(trigger=key, notice=notice.key)
    recalled = state.triggers.get(key)
    if recalled and recalled.waiting:
        yield decide(state, through_gate(state, recalled), "ignore", "withdrawn")
