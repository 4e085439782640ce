"""`verify --decisions`: replays the log, and checks each event that grants or removes authority against the rules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec

from eventlog import events
from eventlog.places import settings_at
from eventlog.policy import Policy, canonical, policy_hash
from eventlog.store import Log, StoredEvent
from mandated.audit.verify import policy_changes
from mandated.audit.verify.approvals import push_problem, verdict_problem
from mandated.audit.verify.chain_check import VerifyFailure, VerifyResult
from mandated.audit.verify.merges import MergeCheck
from mandated.engine.authority.versions import AUTHORITY_RULES
from projections.folds import fold, read_ahead
from projections.replay import FOLD_ERRORS, scratch_state
from projections.snapshot import Snapshot

_WITHOUT_ADMISSION = ("not_admitted", "withdrawn", "already_handled")


@contextmanager
def check_decisions(log: Log | None, result: VerifyResult) -> Iterator["DecisionCheck"]:
    with scratch_state(log) as state:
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
        result.decisions = 0

    def check(self, page: Sequence[StoredEvent]) -> None:
        state, start = self._state, self._position
        try:
            for row, event in read_ahead(state, page):
                self._position = row[0]
                if type(event) in policy_changes.EVENTS:
                    self._second_person.check(event, row[0], self._policy, state.global_state.policy)
                self._merges.check(event, row[0], row[3])
                if problem := self._change_rules(event, row[2]) or self._problem(event):
                    raise VerifyFailure(row[0], problem)
                fold(state, event, row[0], row[3])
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
        if accept := self._accept_without_mandate():
            raise VerifyFailure(self._position + 1, f"{accept.decision} accepted a request, and no Mandate follows")

    def _accept_without_mandate(self) -> events.DecisionMade | None:
        previous = self._previous
        return previous if type(previous) is events.DecisionMade and previous.outcome == "accept" else None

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

    def _problem(self, event: events.Event) -> str | None:
        accept = self._accept_without_mandate()
        if type(event) is events.MandateIssued:
            return self._mandate(event, accept) if accept else f"the Mandate of {event.ticket} follows no accept"
        if accept:
            return f"{accept.decision} accepted a request, and no Mandate follows"
        if type(event) is events.DecisionMade:
            self._result.decisions = (self._result.decisions or 0) + 1
            problem = self._gate(event) or self._outcome(event)
            return problem and f"{event.decision} {problem}"
        if type(event) is events.PolicyChanged:
            return self._policy_change(event)
        if type(event) is events.MandateRevalidated:
            return self._revalidation(event)
        if type(event) is events.TicketResumed:
            return self._resumption(event)
        if type(event) is events.ApprovalGiven or type(event) is events.ApprovalRejected:
            return verdict_problem(self._state, self._policy, event)
        if type(event) is events.PushStarted or type(event) is events.CommitsPushed:
            return push_problem(self._state, event)
        if type(event) is events.AssignmentMade and not self._state.tickets[event.ticket].live:
            return f"{event.ticket} got an Assignment after it had ended"
        return None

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
        rules = settings_at(policy, decision.inputs.policy_place).policy.rules
        if decision.would_accept != (decision.reason == "observed"):
            return "has a would-have-accepted mark that contradicts its reason"
        if strength is None:
            ignored = decision.outcome == "ignore" and decision.reason in _WITHOUT_ADMISSION
            # A message that the Gate does not admit can still reach a Ticket, so a restore may hold it.
            refused = ignored or (decision.outcome, decision.reason) == ("unavailable", "restored")
            return None if refused else "acted on a Trigger that the Gate did not admit"
        if decision.reason == "not_admitted":
            return "says not admitted, but the Gate admitted the Trigger"
        if decision.outcome == "stop":
            return self._stop(decision)
        if decision.outcome != "accept" and not decision.would_accept:
            return None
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

    def _mandate(self, issued: events.MandateIssued, accept: events.DecisionMade) -> str | None:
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


def _differences(recorded: msgspec.Struct, expected: msgspec.Struct) -> str:
    pairs = ((name, getattr(recorded, name), getattr(expected, name)) for name in expected.__struct_fields__)
    return ", ".join(f"{name} is {was} and should be {right}" for name, was, right in pairs if was != right)
