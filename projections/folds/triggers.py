"""Triggers, Threads and Decisions."""

from collections.abc import Iterable, Iterator
from typing import Final

from eventlog import events
from eventlog.arrivals import backfill_key, source_of
from eventlog.instants import Instant, day_of
from projections.folds.counts import count_decision, count_message, judgments_of
from projections.folds.merges import note_left_behind, note_old_merge
from projections.folds.places import note_place, note_thread, note_use
from projections.folds.registry import folds
from projections.folds.schedule import end_screening
from projections.folds.weeks import count_request
from projections.records import (
    ALL_STRANGERS,
    Binding,
    Cutoff,
    Decision,
    StrangerUsage,
    Thread,
    Ticket,
    Trigger,
    binding_key,
    number_of,
)
from projections.thread_keys import spelled_for
from projections.working_set import WorkingSet

_EARLY_RECALLS_KEPT: Final = 50


def set_waiting(state: WorkingSet, trigger: Trigger, waiting: bool) -> None:
    if trigger.waiting != waiting:
        trigger.waiting = waiting
        trigger.failures, trigger.last_problem = 0, None
        if trigger.stop and not trigger.backfilled:
            state.edit_global_state().waiting_stops += 1 if waiting else -1


def note_stop(thread: Thread, message: Trigger) -> None:
    thread.last_stop = max(thread.last_stop, message.position)
    # Two Sources' clocks cannot be compared.
    if message.dated and message.source == source_of(thread.key):
        thread.cutoff = Cutoff.of(message).joined(thread.cutoff)


def note_stopped_ticket(thread: Thread, message: Trigger | None, source_time: Instant | None, source: str) -> None:
    """On one of the Ticket's own Threads. A command has no message, but may have a time by its Source's clock."""
    if message:
        note_stop(thread, message)
    if source_time and source_of(thread.key) == source:
        thread.cutoff = Cutoff(source_time, by_command=True).joined(thread.cutoff)


def note_earlier_stop(ticket: Ticket, thread: Thread) -> None:
    if thread.cutoff:
        ticket.stopped_before[thread.key] = thread.cutoff


def _usage_of(state: WorkingSet, accounts: Iterable[str]) -> Iterator[StrangerUsage]:
    """The records of these strangers, and the one with the totals, ready to be changed."""
    for account in (*accounts, ALL_STRANGERS):
        yield state.strangers.edit_or_add(account)


@folds(events.TriggerReceived)
def _received(state: WorkingSet, event: events.TriggerReceived, position: int, at: Instant) -> None:
    trigger = Trigger.received(event, position, at)
    trigger.recalled = event.trigger in state.global_state.early_recalls
    if event.place and "~" in (present := state.thread(event.thread).key):
        trigger.spelling = spelled_for(state, event.place, present)
    state.triggers.add(trigger.key, trigger)
    if state.keeps_all:
        note_use(state, trigger.folded_place)
        if "#" in event.thread:
            note_thread(state, event.thread)
    if event.backfilled:
        state.edit_global_state().has_history = True
        # History touches no live Thread, but its later lines need the place of its first one too.
        if event.place and state.threads.get(key := backfill_key(event.thread)) is None:
            state.threads.put(key, Thread(key=key, place=event.place))
    else:
        thread = state.edit_thread(event.thread)
        thread.since = thread.since or at
        thread.latest = position
        thread.place = thread.place or event.place
        if event.place_id and event.place and event.thread == thread.key:
            note_place(state, event.place, event.place_id, event.sent_at or at)
        thread.public |= event.public
        if event.sent_at:
            thread.last_dated = event.sent_at, at
        if event.opening or event.opening_post:
            thread.opening = trigger.key
        if event.notice == "merged":
            thread.merged = trigger.key
            if event.merge is None:
                note_old_merge(state, trigger)
        if event.stop:
            state.edit_global_state().waiting_stops += 1
            thread.any_stop_written_at = max(thread.any_stop_written_at, event.sent_at or "")
    if event.stranger_bytes:
        for usage in _usage_of(state, [trigger.account]):
            usage.text_bytes = usage.text_bytes.plus(day_of(at), event.stranger_bytes)
    if event.text_dropped:
        global_state = state.edit_global_state()
        global_state.dropped_texts = global_state.dropped_texts.plus(day_of(at), 1)


@folds(events.TriggerRequeued)
def _requeued(state: WorkingSet, event: events.TriggerRequeued, position: int, at: Instant) -> None:
    trigger = state.triggers.edit(event.trigger)
    trigger.requeued = True
    end_screening(state, trigger, position)
    state.edit_global_state().releases += 1
    set_waiting(state, trigger, True)
    if trigger.decision and state.keeps_all:
        decision = state.decisions.edit(trigger.decision)
        decision.superseded, decision.label_queue = True, None


@folds(events.TriggerRecalled)
def _recalled(state: WorkingSet, event: events.TriggerRecalled, position: int, at: Instant) -> None:
    if state.triggers.get(event.trigger):
        trigger = state.triggers.edit(event.trigger)
        trigger.recalled = True
        end_screening(state, trigger, position)
    else:
        global_state = state.edit_global_state()
        global_state.early_recalls = (*global_state.early_recalls, event.trigger)[-_EARLY_RECALLS_KEPT:]


@folds(events.TriggerScreened)
def _screened(state: WorkingSet, event: events.TriggerScreened, position: int, at: Instant) -> None:
    trigger = state.triggers.edit(event.trigger)
    end_screening(state, trigger, position)
    for id in trigger.owners:
        # A later message that was read replaces an earlier one that was not: it says what people want now.
        ticket = state.tickets.edit(id)
        ticket.unscreened = trigger.key if event.failure else None
        if event.failure:
            ticket.last_trouble = position


@folds(events.ThreadMoved)
def _moved(state: WorkingSet, event: events.ThreadMoved, position: int, at: Instant) -> None:
    old = state.thread(event.thread)
    there = state.threads.get(event.to) or Thread(key=event.to)
    new = Thread(
        key=event.to,
        since=old.since,
        place=event.place or old.place,
        opening=old.opening or there.opening,
        latest=max(old.latest, there.latest),
        subscribers=tuple(dict.fromkeys(old.subscribers + there.subscribers)),
        owners=tuple(sorted({*old.owners, *there.owners}, key=number_of)),
        owned_since=min(filter(None, (old.owned_since, there.owned_since)), default=None),
        public=old.public or there.public,
        last_ticket=max(old.last_ticket, there.last_ticket),
        last_stop=max(old.last_stop, there.last_stop),
        cutoff=old.cutoff.joined(there.cutoff) if old.cutoff else there.cutoff,
        last_dated=old.last_dated or there.last_dated,
        any_stop_written_at=max(old.any_stop_written_at, there.any_stop_written_at),
        former_names=tuple(name for name in old.names + there.former_names if name != event.to),
        moves=old.moves + 1,
    )
    state.threads.put(old.key, Thread(key=old.key, moved_to=new.key))
    state.threads.put(new.key, new)
    note_thread(state, new.key)
    for id in dict.fromkeys(old.owners + old.subscribers):
        ticket = state.tickets.edit(id)
        role = ticket.threads.pop(old.key)
        if not ticket.owns_thread(new.key):
            ticket.threads[new.key] = role
        if ticket.thread == old.key:
            ticket.thread = new.key
        if ticket.pull_request == old.key:
            ticket.pull_request = ticket.last_pull_request = new.key


@folds(events.NameBound)
def _bound(state: WorkingSet, event: events.NameBound, position: int, at: Instant) -> None:
    key = binding_key(event.source, event.list, event.name)
    state.bindings.put(key, Binding(key=key, account=event.account, since=state.triggers[event.trigger].position))


@folds(events.ModelCalled)
def _model_called(state: WorkingSet, event: events.ModelCalled, position: int, at: Instant) -> None:
    global_state, day = state.edit_global_state(), day_of(at)
    global_state.model_requests = global_state.model_requests.plus(day, event.requests)
    global_state.model_problem = (
        (event.problem or event.failure) if event.failure in ("model_error", "timeout") else None
    )
    for usage in _usage_of(state, event.strangers) if event.strangers else ():
        usage.model_requests = usage.model_requests.plus(day, event.requests)


@folds(events.EvalFailed)
def _eval_failed(state: WorkingSet, event: events.EvalFailed, position: int, at: Instant) -> None:
    trigger = state.triggers.edit(event.trigger)
    trigger.failures += 1
    trigger.last_problem = event.problem


@folds(events.DecisionMade)
def _decided(state: WorkingSet, event: events.DecisionMade, position: int, at: Instant) -> None:
    number = state.edit_global_state().decisions = number_of(event.decision)
    trigger = state.triggers.edit(event.trigger)
    if state.keeps_all or event.outcome == "accept":
        decision = Decision.made(event, position, at)
        decision.previous = trigger.decision
        state.decisions.add(number, decision)
        if state.keeps_all:
            _count(state, decision, trigger)
    trigger.decision = number
    set_waiting(state, trigger, False)
    is_stop = trigger.stop or event.reason == "nothing_to_stop"
    if is_stop and event.gate.strength == "explicit" and not trigger.backfilled:
        thread = state.edit_thread(trigger.thread)
        thread.last_stop = max(thread.last_stop, trigger.position)
        # One that names Tickets has an effect only if it stops them, or a message before it could have resumed one.
        if not trigger.recalled and (not trigger.stop_tickets or _resumable(state, thread) in trigger.stop_tickets):
            note_stop(thread, trigger)


def _count(state: WorkingSet, decision: Decision, trigger: Trigger) -> None:
    if trigger.decision:
        _tally(state, trigger, state.decisions[trigger.decision], -1)
    if decision.would_accept:
        _tally(state, trigger, decision, +1)
    earlier = judgments_of(state, trigger)
    count_request(state, decision, trigger, earlier)
    count_decision(state, decision, trigger, earlier)


def _resumable(state: WorkingSet, thread: Thread) -> str | None:
    newest = state.tickets[thread.owners[-1]] if thread.owners else None
    return newest.id if newest and newest.outcome not in (None, "stopped") else None


def _tally(state: WorkingSet, trigger: Trigger, decision: Decision, sign: int) -> None:
    if decision.would_accept and decision.rules:
        tally = state.would_accepts.edit_or_add(day_of(trigger.sent_at))
        counts = (tally.backfilled if trigger.backfilled else tally.live).setdefault(trigger.source, {})
        for rule in decision.rules:
            counts[rule] = counts.get(rule, 0) + sign


@folds(events.TicketLeftBehind)
def _left_behind(state: WorkingSet, event: events.TicketLeftBehind, position: int, at: Instant) -> None:
    """The Thread remembers it, so that `reevaluate` does not start what it did or what was stopped."""
    request = state.triggers[event.trigger]
    for trigger in (request, *(state.triggers[key] for key in event.owned)):
        thread = state.edit_thread(trigger.thread)
        thread.last_ticket = max(thread.last_ticket, request.position)
        if event.outcome == "stopped":
            thread.last_stop = max(thread.last_stop, trigger.position + 1)
    if stop := event.stop:
        message, last = (state.triggers.get(key) if key else None for key in (stop.trigger, stop.after))
        for thread in map(state.edit_thread, stop.threads):
            note_stopped_ticket(thread, message, stop.source_time, request.source)
            if last and not message:
                thread.last_stop = max(thread.last_stop, last.position + 1)
    decision = state.decisions.get(request.decision) if request.decision else None
    if decision is None or decision.outcome != "accept":
        note_left_behind(state, event, position)
    # A later restore has brought it back. It was on no Thread meanwhile, so no stop has spared it.
    elif state.tickets.get(decision.tickets[0]):  # The replay of another Ticket's past does not have it.
        ticket = state.tickets.edit(decision.tickets[0])
        for name in ticket.threads:
            note_earlier_stop(ticket, state.thread(name))


@folds(events.DecisionDismissed)
def _dismissed(state: WorkingSet, event: events.DecisionDismissed, position: int, at: Instant) -> None:
    if state.keeps_all:
        state.decisions.edit(number_of(event.decision)).dismissed = True


@folds(events.DecisionLabelled)
def _labelled(state: WorkingSet, event: events.DecisionLabelled, position: int, at: Instant) -> None:
    trigger = state.triggers[event.trigger]
    if state.keeps_all:
        judgments = judgments_of(state, trigger)
        count_message(state, judgments, -1)
        state.decisions.edit(number_of(event.decision)).label = event.label
        count_message(state, judgments, +1)
