"""Stores the messages that a Source has read as Triggers, and routes them to Tickets."""

from collections.abc import Callable, Generator, Iterable
from functools import cache

from msgspec.structs import replace

from eventlog import events
from eventlog.arrivals import UNVERIFIED_AUTHOR, Arrival, Receipt, backfill_key
from eventlog.instants import instant
from eventlog.texts import REDACTED
from mandated.engine.authority.bots import with_sender_kind
from mandated.engine.authority.names import unknown_teams
from mandated.engine.authority.places import names_another_place, place_of_arrival
from mandated.engine.authority.senders import bind_name, is_listed, strength_at_gate
from mandated.engine.intake.decisions import decide, through_gate
from mandated.engine.intake.renames import note_names, on_known_thread, overdue_move, with_log_keys
from mandated.engine.intake.restore_gap import hold, in_gap
from mandated.engine.intake.stop_message import StopMessage, read_stop
from mandated.engine.intake.stops import decide_stops
from mandated.engine.intake.strangers import charge_for_text
from mandated.engine.intake.unverified import ask_to_repeat
from mandated.engine.intake.verdicts import is_approver, take_verdict, verdict_in
from mandated.engine.state import Events, Person, State, actor_for, current_policy
from mandated.engine.work.merges import closed_tickets, merged_work, take_closing
from mandated.engine.work.publishing import confirm_pushes
from mandated.engine.work.routing import offer, route
from mandated.engine.work.visibility import as_trigger
from projections.records import Thread, Trigger


def receive(
    state: State, arrivals: Iterable[Arrival], by: Person | None = None
) -> Generator[events.Event, None, Receipt]:
    """`by` is the person who ingested them from a file. No Source has confirmed such Triggers."""
    receipt, policy, actor = Receipt(), current_policy(state), _lazy_actor(state, by)
    for arrival in arrivals:
        arrival = with_sender_kind(policy, arrival)
        if arrival.former_place or arrival.is_sighting:
            receipt.dropped += 1
            yield from note_names(state, arrival)
            continue
        if state.triggers.get(arrival.key):
            receipt.duplicates += 1
            continue
        if arrival.place and _rejected(receipt, state.thread(arrival.thread), arrival):
            continue
        if arrival.place_id or arrival.target_place_id:
            yield from note_names(state, arrival)
            if move := overdue_move(state, arrival):
                yield from receive(state, [move], by)
        arrival = on_known_thread(state, arrival)
        if arrival.notice == "recalled" and (recalled := state.triggers.get(arrival.target or "")):
            arrival = replace(arrival, thread=recalled.thread)
        thread = state.thread(arrival.thread)
        if arrival.only_if_watched and not _wanted(state, arrival):
            receipt.dropped += 1
            continue
        receipt.stored += 1
        # It may have been written before a stop that arrived earlier, so that stop must take effect first.
        if thread.any_stop_written_at and arrival.sent_at and instant(arrival.sent_at) <= thread.any_stop_written_at:
            yield from decide_stops(state)
        yield _received(state, arrival, actor(), thread)
        trigger = state.triggers[arrival.key]
        if trigger.notice:
            yield from _take_notice(state, trigger)
            continue
        if trigger.sender_id:
            yield from bind_name(state, policy, trigger)
        elif trigger.sender is None and UNVERIFIED_AUTHOR in arrival.facts and not in_gap(state, trigger):
            yield from ask_to_repeat(state, arrival, trigger)
        if trigger.verdict:
            yield from take_verdict(state, trigger)
        elif in_gap(state, trigger):
            if not trigger.stop:
                yield hold(state, trigger)
        elif thread.subscribers or thread.owners or trigger.also:
            yield from route(state, trigger)
    return receipt


def _rejected(receipt: Receipt, thread: Thread, arrival: Arrival) -> bool:
    """Otherwise a line could choose a laxer table for a Thread that is under a strict one."""
    if rejected := names_another_place(thread, arrival):
        has = f"is in the place `{thread.place.partition(':')[2]}`" if thread.place else "began without a `place`"
        receipt.rejected += 1
        receipt.problems.append(
            f"{arrival.line or arrival.key}: {arrival.thread} {has}, and a later line cannot name another"
        )
    return rejected


def _wanted(state: State, arrival: Arrival) -> bool:
    if any(_watched(state, name) for name in (arrival.thread, *arrival.also)):
        return True
    if arrival.notice == "merged":
        return bool(merged_work(state, arrival))
    # The request that a stop is about may still be on its way.
    if stop_in(arrival) is None:
        return False
    policy, stop = current_policy(state), as_trigger(state, arrival)
    return is_listed(state, policy, stop) or bool(unknown_teams(state, policy, stop.source))


def _watched(state: State, name: str) -> bool:
    thread = state.thread(name)
    return bool(thread.subscribers or thread.owners or (thread.latest and state.queued(thread, limit=1)))


def receive_history(
    state: State, arrivals: Iterable[Arrival], by: Person | None = None
) -> Generator[events.Event, None, Receipt]:
    """Store backfilled messages, each to be judged on its own in observe mode. They touch no Thread and no Ticket."""
    receipt, actor = Receipt(), _lazy_actor(state, by)
    for arrival in arrivals:
        arrival = with_log_keys(state, with_sender_kind(current_policy(state), arrival))
        key, live = backfill_key(arrival.key), state.triggers.get(arrival.key)
        is_message = not (arrival.notice or arrival.former_place or arrival.is_sighting)
        # What was recalled or redacted must not come back as history.
        if not is_message or arrival.only_if_watched or (live and live.recalled):
            receipt.dropped += 1
        elif state.triggers.get(key):
            receipt.duplicates += 1
        elif not _rejected(receipt, earlier := _history_thread(state, arrival), arrival):
            receipt.stored += 1
            place = place_of_arrival(state.installation, earlier, arrival)
            yield replace(_received(state, arrival, actor(), None), trigger=key, backfilled=True, place=place)
            if (trigger := state.triggers[key]).verdict:
                yield from take_verdict(state, trigger)
    return receipt


def _history_thread(state: State, arrival: Arrival) -> Thread:
    return Thread(key=arrival.thread, place=state.thread(backfill_key(arrival.thread)).place)


def _lazy_actor(state: State, by: Person | None) -> Callable[[], events.Actor | None]:
    """Stores the person's reason once for a batch, and not at all if the batch stores nothing."""
    return cache(lambda: actor_for(state, by) if by else None)


def stop_in(arrival: Arrival) -> StopMessage | None:
    may_stop = arrival.sender_kind == "person" and not (arrival.opening or arrival.notice)
    return read_stop(arrival.text, plain=arrival.plain) if may_stop else None


def _received(state: State, arrival: Arrival, by: events.Actor | None, thread: Thread | None) -> events.TriggerReceived:
    """`thread` is None for backfilled history."""
    stop, charge = stop_in(arrival), charge_for_text(state, arrival) if thread else 0
    verdict = None if stop else verdict_in(state, arrival, thread)
    if verdict and charge != 0 and is_approver(state, current_policy(state), as_trigger(state, arrival)):
        charge = 0
    copy = _new_opening_post(state, arrival, thread) if thread and charge is not None else None
    if charge and copy:
        charge += len(copy.text.encode(errors="replace"))
    return events.TriggerReceived(
        trigger=arrival.key,
        thread=arrival.thread,
        scope=arrival.scope,
        sender_kind=arrival.sender_kind,
        text=state.keep("" if charge is None else arrival.text),
        sender=arrival.sender,
        sender_id=arrival.sender_id,
        addressed=arrival.addressed,
        stop=stop is not None,
        stop_tickets=stop.tickets if stop else (),
        opening=bool(thread and thread.since is None) if arrival.opening is None else arrival.opening,
        sent_at=instant(arrival.sent_at) if arrival.sent_at else None,
        sequence=arrival.sequence,
        url=arrival.url,
        also=arrival.also,
        labels=arrival.labels,
        settle=arrival.settle,
        notice=arrival.notice,
        target=arrival.target,
        facts=arrival.facts or None,
        by=by,
        public=arrival.public,
        plain=arrival.plain,
        opening_post=_store_opening_post(state, copy) if copy else None,
        stranger_bytes=charge or 0,
        text_dropped=charge is None,
        place=place_of_arrival(state.installation, thread, arrival) if thread else None,
        place_id=arrival.place_id,
        verdict=verdict,
        merge=(arrival.merge or events.Merge.from_facts(arrival.facts)) if arrival.notice == "merged" else None,
    )


def _new_opening_post(state: State, arrival: Arrival, thread: Thread) -> Arrival | None:
    """The opening post that came with the message, if the message might start work and the log lacks that version."""
    post = arrival.opening_post
    if post is None or arrival.notice:
        return None
    policy = current_policy(state)
    if not strength_at_gate(state, policy, as_trigger(state, arrival)):
        return None
    if (original := state.triggers.get(post.key)) and original.recalled:
        return None
    known = state.triggers[thread.opening] if thread.opening else None
    if known is None:
        return post
    # An erased copy stays erased: the Source would bring the same words again.
    text = state.text(known.opening_post.text.id if known.opening_post else known.text)
    return None if text in (post.text, REDACTED) else post


def _store_opening_post(state: State, post: Arrival) -> events.OpeningPost:
    return events.OpeningPost(
        key=post.key,
        text=state.keep(post.text),
        sender_kind=post.sender_kind,
        sender=post.sender,
        sender_id=post.sender_id,
        sent_at=instant(post.sent_at) if post.sent_at else None,
        url=post.url,
    )


def _take_notice(state: State, notice: Trigger) -> Events:
    thread = state.thread(notice.thread)
    listeners = [state.tickets[id] for name in (thread.key, *notice.also) for id in state.thread(name).subscribers]
    if notice.notice == "moved" and notice.target and notice.target != thread.key:
        place = state.installation.place(notice.target)
        place = place if place and ":" in place else None
        yield events.ThreadMoved(trigger=notice.key, thread=thread.key, to=notice.target, place=place)
    elif notice.notice == "recalled" and notice.target:
        yield from _recall(state, notice, notice.target)
    elif notice.notice == "merged" or notice.notice == "closed":
        if notice.merge:
            yield from confirm_pushes(state, notice.merge)
        work = merged_work(state, notice) if notice.notice == "merged" else []
        if work or closed_tickets(state, notice):
            # "Stop" and then closing the pull request must not leave a Mandate that a later message resumes.
            yield from decide_stops(state)
            yield from take_closing(state, notice, work)
    for ticket in listeners:
        if ticket.live and not in_gap(state, notice):
            yield from offer(state, ticket, notice)


def _recall(state: State, notice: Trigger, key: str) -> Events:
    yield events.TriggerRecalled(trigger=key, notice=notice.key)
    recalled = state.triggers.get(key)
    if recalled and recalled.waiting:
        yield decide(state, through_gate(state, recalled), "ignore", "withdrawn")
