"""Brings a restored log up to date with the log that it replaces.

No request may be worked on twice, and nothing that was stopped, revoked or redacted may come back.
"""

from collections.abc import Iterable
from typing import Final, NamedTuple

import msgspec
from msgspec.structs import replace

from eventlog import events
from eventlog.instants import after, seconds_between
from eventlog.store import LoggedEvent
from eventlog.vocabulary import DecisionOutcome, DecisionReason
from mandated.audit.redaction.search import RedactionSearch
from mandated.commands import tokens
from mandated.engine import proposals
from mandated.engine.authority.gate import only_observed
from mandated.engine.authority.senders import bind_name
from mandated.engine.intake.decisions import decide, through_gate
from mandated.engine.intake.restore_gap import hold
from mandated.engine.intake.stops import decide_stops
from mandated.engine.notices import affected_tickets
from mandated.engine.settings import apply_policy, record_configuration
from mandated.engine.state import Events, Person, actor_for, current_policy, person_of
from mandated.home.clock import wall_clock
from mandated.maintenance.redact.erasing import erase
from mandated.maintenance.restore.carried_records import carry_records
from mandated.maintenance.restore.event_copies import EventCopies
from mandated.maintenance.restore.first_times import first_times
from mandated.maintenance.restore.merges import copy_merge, copy_old_merge
from mandated.maintenance.restore.on_disk import DictOnDisk, flushing, ticket_of
from mandated.maintenance.restore.replaced_log import ReplacedLog
from mandated.maintenance.restore.replaced_tickets import (
    OldTicket,
    catch_up,
    hold_unfinished_work,
    left_behind,
    old_tickets,
    same_ticket,
)
from mandated.maintenance.restore.spent_tokens import carry_tokens
from mandated.service.transaction import Transaction
from projections.queries.backlog import waiting_after
from projections.queries.effect_queue import delete_all_tries
from projections.queries.source_progress import all_cursors, earliest_caught_up, replace_cursor
from projections.records import Decision, Trigger

# A message takes a while to arrive, and its Source's clock is not ours.
_MARGIN_SECONDS: Final = 600
_LARGEST_SKEW_SECONDS: Final = 60


class Carried(msgspec.Struct, kw_only=True):
    stopped_since: list[str] = []
    tickets_left_behind: list[events.TicketLeftBehind] = []
    held: list[str] = []
    """The messages that wait for a person."""
    redacted_again: list[str] = []
    withdrawn_again: list[int] = []


def carry_over(state: Transaction, old: ReplacedLog, person: Person) -> Carried:
    """`state` is the copy of the backup, with its projections. The last event appended pauses the service."""
    head, restore = state.position, _restore_record(state, old)
    delete_all_tries(state)
    carried = Carried()
    if old.related:
        state.run(_EventCarrier(state, old, person, carried).run())
        state.run(carry_tokens(state, old))
    if old.complete:
        _add_missing_cursors(state, old)
    else:
        state.run(_hold_waiting_work(state, carried))
        for hash in list(state.global_state.proposals):
            state.run(proposals.withdraw(state, hash, person.because("It may have been withdrawn since the backup.")))
    tokens.keep_only(state, old.tokens, person.because("A restore leaves the tokens as they were before it."))
    state.flush()
    carried.redacted_again = _redact_again(state, old, person)
    by = actor_for(state, person)
    times = first_times(state, old, head)
    state.append(
        events.LogRestored(
            position=head, replaced_head=old.head or None, complete=old.complete, first_recorded=times, by=by
        )
    )
    reason = " ".join(filter(None, (f"Restored from a backup that ends at position {head}.", person.reason)))
    state.append(events.ServicePaused(by=actor_for(state, person.because(reason)), restore=restore))
    state.flush()
    return carried


def _hold_waiting_work(state: Transaction, carried: Carried) -> Events:
    """Work that was waiting when the backup was made may have been done since, so a person has to decide."""
    yield from decide_stops(state)
    if state.installation.has_executor:
        yield from hold_unfinished_work(state)
    yield from _hold_messages(state, waiting_after(state, 0, state.position), carried)


def _hold_messages(state: Transaction, triggers: Iterable[Trigger], carried: Carried) -> Events:
    for trigger in triggers:
        if trigger.waiting and not trigger.backfilled:
            yield (decision := hold(state, trigger))
            if decision.outcome == "unavailable":
                carried.held.append(trigger.key)


def _add_missing_cursors(state: Transaction, old: ReplacedLog) -> None:
    """A Source that was first read after the backup would start over, and miss messages sent during the restore."""
    for source in old.cursors.keys() - all_cursors(state.connection).keys():
        replace_cursor(state.connection, source, old.cursors[source])


def _restore_record(state: Transaction, old: ReplacedLog) -> events.Restore:
    """The gap is the time whose events are lost. It includes the gaps of earlier restores."""
    gaps = [pause.restore.gap for pause in old.events_of(events.ServicePaused) if pause.restore and pause.restore.gap]
    if not old.complete:
        read_until = earliest_caught_up(state.connection)
        ends = state.position and state.log.read(state.position).at
        since = after(min(ends, read_until or ends), -_MARGIN_SECONDS) if ends else ""
        # Either the log's time or this machine's clock is wrong, so the gap is widened at both ends.
        if (skew := seconds_between(wall_clock(), state.now)) > _LARGEST_SKEW_SECONDS:
            gaps.append(events.Gap(since="", until=after(state.now, skew)))
        gaps.append(events.Gap(since=since, until=state.now))
    gap = events.Gap(since=min(each.since for each in gaps), until=max(each.until for each in gaps)) if gaps else None
    return events.Restore(position=state.position, gap=gap)


class _LastRouting(NamedTuple):
    position: int
    to_a_ticket: bool


class _EventCarrier:
    """Goes through the replaced log in order, so that each event is copied under the policy that was then in force."""

    def __init__(self, state: Transaction, old: ReplacedLog, person: Person, carried: Carried) -> None:
        self._state, self._old, self._person, self._carried = state, old, person, carried
        self._copies, self._tickets = EventCopies(state, old), old_tickets(state, old)
        self._last_routing = DictOnDisk[str, _LastRouting]()
        for position, _, event in old.since:
            if key := _routed_trigger(event):
                self._last_routing[key] = _LastRouting(position, _gives_to_ticket(event))
        changed = old.last_policy()
        self._policy_notices = affected_tickets(state, changed.policy) if changed else {}

    def run(self) -> Events:
        state, carried = self._state, self._carried
        same: list[str | None] = []
        unstopped: dict[str, None] = {}
        for old in flushing(state, self._tickets):
            same.append(ticket.id if (ticket := same_ticket(state, old)) else None)
            if ticket and ticket.outcome != "stopped":
                unstopped[ticket.id] = None
        for each in flushing(state, self._old.since):
            yield from self._copy(each)
        left = [old for old, id in zip(self._tickets, same, strict=True) if not (id or old.is_summary)]
        # Without a summary of its turns, a redaction would not find the transcripts.
        requests = {old.id: old.request for old in left if old.request and old.has_story}
        yield from carry_records(state, self._old, self._copies, requests)
        yield from self._copy_prompts()
        rest, brought_back = [], []
        for old, id in flushing(state, zip(self._tickets, same, strict=True)):
            copied = id in self._copies.in_sync
            # Always copy a summary, since a later restore may go back to before the Ticket existed.
            if (old.is_summary or not copied) and (event := left_behind(state, self._old, old)):
                if id is None and not old.is_summary:
                    carried.tickets_left_behind.append(event)
                if id and old.is_summary and old.outcome != "stopped":
                    brought_back.append(event)
                else:
                    yield event
            if not copied:
                rest.append(old)
                if id:
                    yield from catch_up(state, state.tickets[id], old, self._person)
        # Last, so that each takes note of every stop that came while it was left behind.
        yield from brought_back
        yield from self._decide_messages_of(rest)
        for id, reasons in self._policy_notices.items():
            if state.tickets[id].live:
                yield from (events.InputAdded(ticket=id, kind="policy", reason=reason) for reason in reasons)
        carried.stopped_since = [id for id in flushing(state, unstopped) if state.tickets[id].outcome == "stopped"]

    def _copy(self, each: LoggedEvent) -> Events:
        state, event = self._state, each.event
        if isinstance(event, events.ReplySent | events.ReplyWithdrawn):
            yield from self._copy_reply_outcome(each, event)
        elif ticket := ticket_of(event):
            yield from self._copies.copy_ticket_event(ticket, each)
            if isinstance(event, events.InputAdded) and event.kind == "policy" and ticket in self._copies.in_sync:
                self._policy_notices.pop(ticket, None)
            if isinstance(event, events.PullRequestClosed):
                yield from copy_old_merge(state, event, each.at, self._tickets)
        elif isinstance(event, events.MergeRecorded):
            yield from copy_merge(state, event)
        elif isinstance(event, events.PolicyChanged):
            yield from self._copy_policy(event)
        elif isinstance(event, events.PolicyProposed) and event.base == state.global_state.policy:
            yield from proposals.propose(state, event.policy, event.origin, self._person_of(event.by))
        elif isinstance(event, events.ProposalWithdrawn):
            yield from proposals.withdraw(state, event.hash, self._person_of(event.by))
        elif isinstance(event, events.ConfigurationChanged):
            # The turns that are copied name it.
            yield from record_configuration(state, event.release, event.settings)
        elif isinstance(event, events.TriggerReceived):
            # A message with a damaged text has to be received again. A stop and a merge need no text.
            usable = event.stop or event.notice == "merged" or not self._old.is_damaged(event.text)
            if usable and not state.triggers.get(event.trigger):
                yield self._copies.with_texts(event)
        elif isinstance(event, events.TeamUnreadable):
            yield replace(event, since=event.since or each.at)
        elif isinstance(event, events.TriggerRecalled | events.TeamEvent | events.PlaceEvent):
            yield event
        elif isinstance(event, events.RenamesAccepted) and self._may_accept_renames(event):
            yield self._copies.with_texts(event)
        elif isinstance(event, events.TriggerEvent) and (trigger := state.triggers.get(event.trigger)):
            last = self._last_routing.get(trigger.key)
            yield from self._copy_trigger_event(trigger, event, last=bool(last and last.position == each.position))

    def _copy_policy(self, event: events.PolicyChanged) -> Events:
        if event.hash == self._state.global_state.policy:
            return
        approver = self._person_of(event.approved_by) if event.approved_by else None
        made_from = event.previous or "" if event.made_from is None else event.made_from
        for change in apply_policy(self._state, event.policy, event.origin, self._person_of(event.by), approver):
            if isinstance(change, events.PolicyChanged):
                yield replace(change, made_from=made_from)
            # What it caused for Tickets is copied from the replaced log.
            elif not isinstance(change, events.TicketEvent | events.ReplyEvent):
                yield change

    def _may_accept_renames(self, event: events.RenamesAccepted) -> bool:
        """If its proposal was not copied, the old names hold and `status` asks for a person again."""
        proposed = self._state.global_state.policy in self._state.global_state.proposals
        return not current_policy(self._state).changes.second_person or bool(proposed and event.approved_by)

    def _person_of(self, actor: events.Actor) -> Person:
        return person_of(actor, self._old.texts.get(actor.reason.id) if actor.reason else None)

    def _copy_reply_outcome(self, each: LoggedEvent, event: events.ReplySent | events.ReplyWithdrawn) -> Events:
        id = self._copies.position(event.reply)
        reply = self._state.replies.get(id) if id else None
        waited = reply is not None and reply.state == "waiting"
        if event.ticket:
            yield from self._copies.copy_ticket_event(event.ticket, each)
        if reply and reply.state == "waiting":
            yield self._copies.with_texts(replace(event, reply=reply.id))
        if reply and waited and isinstance(event, events.ReplyWithdrawn) and event.by:
            self._carried.withdrawn_again.append(reply.id)

    def _copy_trigger_event(self, trigger: Trigger, event: events.TriggerEvent, *, last: bool) -> Events:
        state = self._state
        decision = state.decisions[trigger.decision] if trigger.decision else None
        match event:
            case events.NameBound():
                yield from bind_name(state, current_policy(state), trigger)
            case events.ThreadMoved() if state.thread(event.thread).key == event.thread:
                yield event
            case events.ApprovalIgnored() if event.type not in {
                each.event.type for each in state.log.about(trigger.key)
            }:
                yield replace(event, tickets=())
            case events.TriggerScreened() if trigger.unscreened:
                yield event
            case events.TriggerRequeued() if last and not trigger.waiting and self._may_decide(trigger):
                yield self._copies.with_texts(event)
            case events.DecisionMade() if last and event.outcome != "accept":
                yield from self._decide_again(trigger, event.outcome, event.reason, event.rules)
            case events.DecisionDismissed() if decision and decision.unhandled:
                yield self._copies.with_texts(replace(event, decision=decision.id))
            case events.DecisionLabelled() if decision and decision.label != event.label:
                yield self._copies.with_texts(replace(event, decision=decision.id))

    def _may_decide(self, trigger: Trigger) -> bool:
        if trigger.waiting:
            return True
        decision = self._state.decisions[trigger.decision] if trigger.decision else None
        acted_on = decision and decision.outcome in ("accept", "stop")
        return not (acted_on or trigger.owners or trigger.stop or trigger.notice or trigger.verdict)

    def _decision_in_force(self, trigger: Trigger) -> Decision | None:
        """A message that was queued again has none, even if a Ticket took it before it was judged."""
        decision = self._state.decisions[trigger.decision] if trigger.decision else None
        return None if trigger.waiting or decision is None or decision.superseded else decision

    def _decide_again(
        self, trigger: Trigger, outcome: DecisionOutcome, reason: DecisionReason | None, rules: tuple[str, ...] = ()
    ) -> Events:
        """Record the Decision again, as closely as the Gate allows. Tickets that it depended on may be gone."""
        state, candidate = self._state, through_gate(self._state, trigger)
        if candidate.gate.strength is None and reason not in ("withdrawn", "restored", "already_handled"):
            outcome, reason = "ignore", "not_admitted"
        elif outcome == "stop" or reason == "not_admitted":
            outcome, reason = "ignore", "already_handled"
        elif reason == "observed":
            enabled = rules and candidate.enabled_rules.keys() >= set(rules)
            observed = enabled and only_observed(candidate.inputs, candidate.gate, candidate.policy, rules)
            if not observed or candidate.before_stop or trigger.recalled:
                reason = "already_handled"
        in_force = self._decision_in_force(trigger)
        if (in_force and in_force.reason == reason) or not self._may_decide(trigger):
            return
        if not trigger.waiting:
            yield events.TriggerRequeued(trigger=trigger.key)
        yield decide(state, candidate, outcome, reason, rules=rules)

    def _decide_messages_of(self, tickets: list[OldTicket]) -> Events:
        """Messages that these Tickets handled are ignored from here on. The others wait for a person."""
        state = self._state
        served = {key for old in self._tickets for key in old.served}
        unserved = []
        for old in flushing(state, tickets):
            for trigger in filter(None, map(state.triggers.get, filter(None, [old.request, *sorted(old.owned)]))):
                last = self._last_routing.get(trigger.key)
                # A Decision is not copied while a Ticket owns its message, and that Ticket may have let go since.
                has_a_place = self._decision_in_force(trigger) or trigger.waiting or trigger.owners
                if last and not last.to_a_ticket and has_a_place:
                    continue
                if old.outcome == "stopped":
                    yield from self._decide_again(trigger, "ignore", "withdrawn")
                elif trigger.key in served:
                    yield from self._decide_again(trigger, "ignore", "already_handled")
                elif self._may_decide(trigger):
                    if not trigger.waiting:
                        yield events.TriggerRequeued(trigger=trigger.key)
                    unserved.append(trigger.key)
        yield from decide_stops(state)
        yield from _hold_messages(state, [state.triggers[key] for key in unserved], self._carried)

    def _copy_prompts(self) -> Events:
        state, old = self._state, self._old
        latest = {event.name: event for event in old.events_of(events.PromptSaved)}
        for name, event in latest.items():
            saved = state.prompts.get(name)
            revision, text = (saved.revision, saved.text and state.text(saved.text)) if saved else (0, None)
            if event.text and event.text.id not in old.texts:
                continue
            if (event.text and old.texts.get(event.text.id)) != text:
                yield self._copies.with_texts(replace(event, revision=revision + 1, previous=revision))


def _routed_trigger(event: events.Event) -> str | None:
    """The message that this event decided, gave to a Ticket or put back in the queue."""
    if isinstance(event, events.DecisionMade | events.TriggerRequeued):
        return event.trigger
    return event.trigger if isinstance(event, events.InputAdded) and event.owned else None


def _gives_to_ticket(event: events.Event) -> bool:
    return event.outcome == "accept" if isinstance(event, events.DecisionMade) else isinstance(event, events.InputAdded)


def _redact_again(state: Transaction, old: ReplacedLog, person: Person) -> list[str]:
    """Erase the texts that were redacted after the backup was made. Returns their Triggers."""
    keys = {key for event in old.events_of(events.TextsRedacted) for key in event.triggers}
    known = sorted(filter(state.triggers.get, keys))
    if not (known or old.redacted_in_backup):
        return []
    search = RedactionSearch(state, known)
    why = person.because("They had been redacted in the log that a restore replaced.")
    return known if erase(state, search, {*search.texts, *old.redacted_in_backup}, sorted(search.readers), why) else []
