"""Copies events of a replaced log into the restored one, where texts, positions and Assignments have other ids."""

from typing import Any, TypeVar

from msgspec.structs import replace

from eventlog import events
from eventlog.references import trigger_named
from eventlog.store import LoggedEvent
from eventlog.texts import REDACTED, Text
from mandated.audit.verify.approvals import verdict_problem
from mandated.engine.authority.revalidation import revalidate, revalidation_failure
from mandated.engine.authority.senders import may_resume, written_before_stop
from mandated.engine.state import Events, current_policy
from mandated.maintenance.restore.on_disk import DictOnDisk, flushing
from mandated.maintenance.restore.replaced_log import ReplacedLog
from mandated.service.transaction import Transaction

V = TypeVar("V")


class EventCopies:
    """Copies the later events of each Ticket that both logs have, in order, until one cannot be copied."""

    def __init__(self, state: Transaction, old: ReplacedLog) -> None:
        self._state, self._old = state, old
        self._texts = DictOnDisk[int, Text]()
        self._positions: dict[int, int] = {}
        self._assignments: dict[str, str] = {}
        self.in_sync: set[str] = set()
        """The Tickets whose events have all been copied so far."""
        for id in flushing(state, old.since.tickets()):
            if (ticket := state.tickets.get(id)) and ticket.mandate_position <= old.shared:
                self._pair_existing(id, old.since.of_ticket(id))

    def _pair_existing(self, ticket: str, history: list[LoggedEvent]) -> None:
        """Pair up events that the backup already has. That happens when an older backup was restored before it."""
        known = [each for each in self._state.log.about(ticket) if each.position > self._old.shared]
        pairs = list(zip(history, known, strict=False))
        if all((a.event.type, trigger_named(a.event)) == (b.event.type, trigger_named(b.event)) for a, b in pairs):
            self.in_sync.add(ticket)
            for old, new in pairs:
                self._pair(old, new.event, new.position)

    def _pair(self, old: LoggedEvent, new: events.Event, position: int) -> None:
        self._positions[old.position] = position
        if isinstance(old.event, events.AssignmentMade) and isinstance(new, events.AssignmentMade):
            self._assignments[old.event.assignment] = new.assignment

    def position(self, old: int) -> int | None:
        """Where an event of the replaced log is in the restored one. None if it was not copied."""
        return old if old <= self._old.shared else self._positions.get(old)

    def with_texts(self, value: V) -> V:
        """The same value, with its texts stored in the restored log."""
        copy: Any = value
        if isinstance(value, Text):
            if (copy := self._texts.get(value.id)) is None:
                text = self._old.texts.get(value.id)
                copy = self._texts[value.id] = self._state.keep(REDACTED if text is None else text)
        elif isinstance(value, events.Value):
            copy = replace(value, **{name: self.with_texts(getattr(value, name)) for name in value.__struct_fields__})
        elif isinstance(value, tuple):
            copy = tuple(map(self.with_texts, value))
        same: V = copy
        return same

    def copy_ticket_event(self, ticket: str, each: LoggedEvent) -> Events:
        if ticket not in self.in_sync or each.position in self._positions:
            return
        if not (self._old.is_intact_at(each.position) and (event := self._renumbered(each.event))):
            self.in_sync.remove(ticket)
            return
        if isinstance(event, events.ReplyQueued) and not event.first_queued:
            # The reply may have been sent just before the service ended, and not logged as sent.
            event = replace(event, first_queued=events.FirstQueued(position=each.position, at=each.at))
        if isinstance(event, events.TokensSpent):
            event = replace(event, spent_at=event.spent_at or each.at)
        yield self.with_texts(event)
        self._pair(each, event, self._state.position)

    def _renumbered(self, event: events.Event) -> events.Event | None:
        changes: dict[str, Any] = {}
        match event:
            case events.MandateRevalidated():
                return self._revalidated(event)
            case events.ApprovalGiven() | events.ApprovalRejected():
                return None if verdict_problem(self._state, current_policy(self._state), event) else event
            case events.AssignmentMade():
                return replace(event, assignment=f"A-{self._state.global_state.assignments + 1}")
            case events.SubscriptionAdded():
                changes["model"] = None
            case events.TurnStarted(inputs=inputs) | events.CommitsPushed(inputs=tuple(inputs)):
                changes["inputs"] = tuple(map(self.position, inputs))
            case events.InputReleased():
                changes["input"] = self.position(event.input)
            case events.QuestionAsked() | events.ReplySent() | events.ReplyWithdrawn():
                changes["reply"] = self.position(event.reply)
        if assignment := getattr(event, "assignment", None):
            changes["assignment"] = self._assignments.get(assignment, assignment)
        return replace(event, **changes)

    def _revalidated(self, event: events.MandateRevalidated) -> events.MandateRevalidated | None:
        """None if the result would differ in the restored log, under another policy or a newer release's rules."""
        state, policy = self._state, current_policy(self._state)
        ticket, trigger = state.tickets[event.ticket], state.triggers[event.trigger]
        failure = revalidation_failure(state, ticket.mandate, policy, event.source_listens)
        allowed = may_resume(state, policy, ticket, trigger) and not written_before_stop(state, trigger)
        if failure != event.failure or not (failure or allowed):
            return None
        return replace(revalidate(state, ticket, trigger), source_listens=event.source_listens, failure=failure)
