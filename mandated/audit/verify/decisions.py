"""`verify --decisions`: replays the log, and checks each event that grants or removes authority against the rules."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any, Final

import msgspec

from eventlog import events
from eventlog.batches import batches
from eventlog.places import settings_at
from eventlog.policy import Policy, canonical, policy_hash
from mandated.audit.verify import policy_changes
from mandated.audit.verify.approvals import push_problem, verdict_problem
from mandated.audit.verify.chain_check import VerifyFailure, VerifyResult
from mandated.audit.verify.merges import MERGE_EVENTS, MergeCheck
from mandated.engine.authority.versions import AUTHORITY_RULES
from mandated.queries.printable import one_line
from projections.folds import Page, read_ahead
from projections.folds.registry import FOLDS
from projections.records import number_of
from projections.replay import FOLD_ERRORS
from projections.scratch_log import scratch_log
from projections.snapshot import Snapshot

_WITHOUT_ADMISSION = ("not_admitted", "withdrawn", "already_handled")
_NAME_THEIR_RULES: Final = {events.DecisionMade, events.MandateRevalidated, events.TriggerReceived}
_AT_ONCE: Final = 500
"""So many events and their records fit into the processor's cache."""


@contextmanager
def check_decisions(result: VerifyResult) -> Iterator["DecisionCheck"]:
    with scratch_log() as state:
        yield DecisionCheck(state, result)


class DecisionCheck:
    """Needs no configuration and reads no text. It trusts what the log says a router answered."""

    def __init__(self, state: Snapshot, result: VerifyResult) -> None:
        self._state = state
        self._result = result
        self._policy = Policy()
        self._rules = AUTHORITY_RULES[min(AUTHORITY_RULES)]
        self._previous: events.Event | None = None
        self._position = 0
        self._second_person = policy_changes.SecondPersonCheck()
        self._merges = MergeCheck(state)
        self._accept: events.DecisionMade | None = None
        """The previous event, if it is an accept. Its Mandate must come next."""
        self._checks: dict[type[events.Event], Callable[[Any], str | None]] = {
            events.DecisionMade: self._decision,
            events.DecisionDismissed: self._named_decision,
            events.DecisionLabelled: self._named_decision,
            events.MandateIssued: self._mandate,
            events.PolicyChanged: self._policy_change,
            events.MandateRevalidated: self._revalidation,
            events.TicketResumed: self._resumption,
            events.AssignmentMade: self._assignment,
            events.ApprovalGiven: self._verdict,
            events.ApprovalRejected: self._verdict,
            events.PushStarted: partial(push_problem, state),
            events.CommitsPushed: partial(push_problem, state),
        }
        result.decisions = 0

    def check(self, page: Page) -> None:
        for part in batches(page, _AT_ONCE):
            self._check(part)

    def _check(self, page: Page) -> None:
        state, start, checks, merges = self._state, self._position, self._checks, self._merges
        try:
            decoded = read_ahead(state, page)
            self._read_threads_ahead(decoded)
            for row, event in zip(page, decoded, strict=True):
                position, version, at, kind = row[0], row[2], row[3], type(event)
                self._position = position
                if kind in policy_changes.EVENTS:
                    self._second_person.check(event, position, self._policy, state.global_state.policy)
                if at != merges.at:
                    _require_a_time(at, position)
                if at != merges.at or kind in MERGE_EVENTS:
                    merges.check(event, position, at)
                if kind in _NAME_THEIR_RULES and (problem := self._change_rules(event, version)):
                    raise VerifyFailure(position, problem)
                if self._accept and kind is not events.MandateIssued:
                    raise VerifyFailure(position, _without_mandate(self._accept))
                if kind in checks and (problem := checks[kind](event)):
                    raise VerifyFailure(position, problem)
                FOLDS[kind](state, event, position, at)
                self._previous = event
            state.flush()
        except FOLD_ERRORS as error:
            cause = str(error).partition(";")[0].partition("\n")[0]
            position = max(self._position, start + 1)
            raise VerifyFailure(
                position, f"this event, or one soon after it, refers to nothing in the log: {cause}"
            ) from None

    def end(self) -> None:
        self._second_person.end()
        self._merges.end()
        if self._accept:
            raise VerifyFailure(self._position + 1, _without_mandate(self._accept))

    def _read_threads_ahead(self, page: Iterable[events.Event]) -> None:
        """The Gate looks at the Thread of each message that is decided."""
        keys = [event.trigger for event in page if type(event) is events.DecisionMade]
        self._state.threads.prefetch([trigger.thread for trigger in self._state.triggers.loaded(keys)])

    def _change_rules(self, event: events.Event, stored_version: int) -> str | None:
        """Switch to the version that the event names. It may never go down, or a forger could pick laxer rules."""
        if type(event) is events.DecisionMade:
            version = event.gate.version
        elif type(event) is events.MandateRevalidated:
            version = event.rules_version
        elif type(event) is events.TriggerReceived and stored_version > 1:
            version = max(self._rules.version, 2)
        else:
            return None
        if version not in AUTHORITY_RULES:
            return f"it uses version {version} of the rules of authority, which this release does not know"
        if version < self._rules.version:
            return f"it uses version {version} of the rules of authority, after version {self._rules.version} began"
        self._rules = AUTHORITY_RULES[version]
        return None

    def _decision(self, event: events.DecisionMade) -> str | None:
        self._result.decisions = (self._result.decisions or 0) + 1
        self._accept = event if event.outcome == "accept" else None
        problem = self._gate(event) or self._outcome(event)
        return problem and f"{event.decision} {problem}"

    def _named_decision(self, event: events.DecisionDismissed | events.DecisionLabelled) -> str | None:
        made = 0 < number_of(event.decision) <= self._state.global_state.decisions
        return None if made else f"it refers to nothing in the log: {one_line(event.decision)} had not been made"

    def _assignment(self, event: events.AssignmentMade) -> str | None:
        live = self._state.tickets[event.ticket].live
        return None if live else f"{event.ticket} got an Assignment after it had ended"

    def _verdict(self, event: events.ApprovalGiven | events.ApprovalRejected) -> str | None:
        return verdict_problem(self._state, self._policy, event)

    def _policy_change(self, event: events.PolicyChanged) -> str | None:
        if event.policy != canonical(event.policy) or policy_hash(event.policy) != event.hash:
            return f"the policy does not match its hash, {event.hash}"
        if event.previous != self._state.global_state.policy:
            return "the policy that it names as the previous one was not in force"
        self._policy = event.policy
        self._state.remember_policy(event)
        return None

    def _gate(self, decision: events.DecisionMade) -> str | None:
        state = self._state
        if decision.decision != f"D-{state.global_state.decisions + 1}":
            return f"is out of sequence: D-{state.global_state.decisions + 1} was expected"
        if decision.policy != state.global_state.policy:
            return f"names the policy {decision.policy}, but {state.global_state.policy} was in force"
        inputs = self._rules.gate_inputs(
            state, self._policy, state.triggers[decision.trigger], decision.inputs.works_in
        )
        if inputs != decision.inputs:
            return (
                f"records inputs to the Gate that do not follow from the log: {_differences(decision.inputs, inputs)}"
            )
        expected = self._rules.gate(inputs, self._policy)
        if expected != decision.gate:
            return f"records a result that the Gate does not give: {_differences(decision.gate, expected)}"
        return None

    def _outcome(self, decision: events.DecisionMade) -> str | None:
        strength, policy = decision.gate.strength, self._policy
        if decision.would_accept != (decision.reason == "observed"):
            return "has a would-have-accepted mark that contradicts its reason"
        if strength is None:
            ignored = decision.outcome == "ignore" and decision.reason in _WITHOUT_ADMISSION
            # The sender of an owned message can leave the list before a model reads it as a stop.
            if (decision.outcome, decision.reason) == ("ignore", "stop_not_explicit") and decision.model:
                ignored = not self._state.triggers[decision.trigger].waiting
            # A message that the Gate does not admit can still reach a Ticket, so a restore may hold it.
            refused = ignored or (decision.outcome, decision.reason) == ("unavailable", "restored")
            return None if refused else "acted on a Trigger that the Gate did not admit"
        if decision.reason == "not_admitted":
            return "says not admitted, but the Gate admitted the Trigger"
        if decision.outcome == "stop":
            return self._stop(decision)
        if decision.outcome != "accept" and not decision.would_accept:
            return None
        rules = settings_at(policy, decision.inputs.policy_place).policy.rules
        if not all(name in rules and rules[name].enabled for name in decision.rules):
            return "used a rule that was not enabled"
        if strength == "inferred" and not decision.rules:
            return "passed an inferred Trigger that matched no rule"
        if self._rules.only_observed(decision.inputs, decision.gate, policy, decision.rules) != decision.would_accept:
            observed = "only observed a Trigger that the mode and its rules let start work"
            return observed if decision.would_accept else "accepted a Trigger that could only be observed"
        trigger = self._state.triggers[decision.trigger]
        if not trigger.waiting or trigger.stop or trigger.recalled:
            return "passed a Trigger that was not a request waiting for an Eval"
        if self._rules.written_before_stop(self._state, trigger):
            return "passed a Trigger that was written before a stop"
        return None

    def _stop(self, decision: events.DecisionMade) -> str | None:
        if decision.gate.strength != "explicit" or decision.inputs.backfilled:
            return "stopped work for a Trigger that was not explicit"
        thread = self._state.thread(self._state.triggers[decision.trigger].thread).key
        stopped = [self._state.tickets[id] for id in decision.tickets]
        if not stopped or not all(ticket.live and ticket.owns_thread(thread) for ticket in stopped):
            return "stopped something other than the live Tickets of its own Thread"
        return None

    def _mandate(self, issued: events.MandateIssued) -> str | None:
        accept, self._accept = self._accept, None
        if accept is None:
            return f"the Mandate of {issued.ticket} follows no accept"
        if (issued.ticket,) != accept.tickets or issued.ticket != f"T-{self._state.global_state.tickets + 1}":
            return f"{issued.ticket} is not the new Ticket that {accept.decision} made"
        trigger, inputs, gate = self._state.triggers[accept.trigger], accept.inputs, accept.gate
        # Deliberately not the Engine's own code, so that a bug there shows here.
        expected = {
            "policy": accept.policy,
            "decision": accept.decision,
            "trigger": trigger.key,
            "strength": gate.strength,
            "via": gate.via,
            "row": gate.row,
            "rules": self._rules.acting_rules(inputs, self._policy, accept.rules),
            "source": inputs.source,
            "scope": inputs.scope,
            "listed": inputs.listed,
            "team": inputs.team,
            "place": inputs.place,
            "works_in": inputs.works_in,
            "table": gate.table,
            "sender": trigger.sender,
            "sender_id": trigger.sender_id,
            "sender_kind": trigger.sender_kind,
        }
        wrong = [name for name, value in expected.items() if getattr(issued.mandate, name) != value]
        return (
            f"the Mandate of {issued.ticket} differs from {accept.decision} in: {', '.join(wrong)}" if wrong else None
        )

    def _revalidation(self, event: events.MandateRevalidated) -> str | None:
        state, mandate = self._state, self._state.tickets[event.ticket].mandate
        if (event.issued_under, event.checked_against) != (mandate.policy, state.global_state.policy):
            return f"the revalidation of {event.ticket} compared other policies than its Mandate's and the one in force"
        failure = self._rules.revalidation_failure(state, mandate, self._policy, event.source_listens)
        if failure != event.failure:
            return f"the revalidation of {event.ticket} records {event.failure or 'ok'}, not {failure or 'ok'}"
        return None

    def _resumption(self, event: events.TicketResumed) -> str | None:
        check, ticket, trigger = self._previous, self._state.tickets[event.ticket], self._state.triggers[event.trigger]
        if type(check) is not events.MandateRevalidated or check.ticket != ticket.id or check.failure:
            return f"{ticket.id} resumed without a revalidation that passed"
        if ticket.live or ticket.withdrawn or ticket.outcome == "stopped":
            return f"{ticket.id} resumed although it was live or had been stopped"
        if self._rules.written_before_stop(self._state, trigger):
            return f"{ticket.id} resumed for a message that was written before a stop"
        entitled = self._rules.may_resume(self._state, self._policy, ticket, trigger)
        return None if entitled else f"{ticket.id} resumed for a sender who may not resume it"


def _require_a_time(at: str, position: int) -> None:
    try:
        datetime.fromisoformat(at)
    except ValueError:
        raise VerifyFailure(position, f"its time is not a time: {one_line(at)}") from None


def _without_mandate(accept: events.DecisionMade) -> str:
    return f"{accept.decision} accepted a request, and no Mandate follows"


def _differences(recorded: msgspec.Struct, expected: msgspec.Struct) -> str:
    pairs = ((name, getattr(recorded, name), getattr(expected, name)) for name in expected.__struct_fields__)
    return ", ".join(f"{name} is {was} and should be {right}" for name, was, right in pairs if was != right)
