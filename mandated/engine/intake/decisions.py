"""A candidate is a Trigger with its result at the Gate. This module records the Decision on it."""

from typing import NamedTuple

from eventlog.events import DecisionMade, GateInputs, GateResult, Mandate, ModelRecord
from eventlog.places import settings_at
from eventlog.policy import Policy, Rule
from eventlog.vocabulary import DecisionOutcome, DecisionReason, Strength
from mandated.engine.authority.gate import acting_rules, gate, only_observed
from mandated.engine.authority.places import other_workplace
from mandated.engine.authority.senders import gate_inputs, written_before_stop
from mandated.engine.state import Events, State, current_policy
from mandated.engine.work.tickets import open_ticket
from projections.records import Trigger


class Candidate(NamedTuple):
    trigger: Trigger
    policy: Policy
    inputs: GateInputs
    gate: GateResult
    model: ModelRecord | None = None
    before_stop: bool = False

    @property
    def enabled_rules(self) -> dict[str, Rule]:
        """Those that apply in its place."""
        return self.flat_policy.enabled_rules

    @property
    def flat_policy(self) -> Policy:
        return settings_at(self.policy, self.inputs.policy_place).policy

    @property
    def from_stranger(self) -> bool:
        return not self.inputs.listed and self.inputs.sender_kind != "ci"

    @property
    def card_strength(self) -> Strength:
        """The model sees an owned message only to check whether it means a stop, which needs `explicit` strength."""
        return (self.gate.strength if self.trigger.waiting else None) or "explicit"


def through_gate(state: State, trigger: Trigger) -> Candidate:
    policy = current_policy(state)
    # A message that a Ticket owns starts no work, and is judged only to see whether it may stop some.
    works_in = other_workplace(state, trigger) if trigger.waiting else None
    inputs = gate_inputs(state, policy, trigger, works_in)
    return Candidate(trigger, policy, inputs, gate(inputs, policy), before_stop=written_before_stop(state, trigger))


def settled_by_host(candidate: Candidate) -> DecisionReason | None:
    """The reason to ignore it without asking a router, if there is one."""
    if candidate.trigger.recalled:
        return "withdrawn"
    if candidate.gate.strength is None:
        return "not_admitted"
    if candidate.before_stop:
        return "withdrawn"
    if candidate.trigger.text_dropped:
        return "text_dropped"
    if candidate.gate.strength == "inferred" and not candidate.enabled_rules:
        return "no_rule_matched"
    return None


def is_for_the_model(candidate: Candidate) -> bool:
    return not (candidate.trigger.waiting and settled_by_host(candidate))


def decide(
    state: State,
    candidate: Candidate,
    outcome: DecisionOutcome,
    reason: DecisionReason | None = None,
    *,
    rules: tuple[str, ...] = (),
    tickets: tuple[str, ...] = (),
) -> DecisionMade:
    return DecisionMade(
        trigger=candidate.trigger.key,
        decision=f"D-{state.global_state.decisions + 1}",
        outcome=outcome,
        reason=reason,
        policy=state.global_state.policy,
        inputs=candidate.inputs,
        gate=candidate.gate,
        rules=rules,
        would_accept=reason == "observed",
        tickets=tickets,
        model=candidate.model,
    )


def decide_pass(state: State, candidate: Candidate, matched: tuple[str, ...] = (), note: str | None = None) -> Events:
    """The candidate passed its Eval. Accept it, or record that it would have been accepted."""
    trigger, policy, inputs, result = candidate[:4]
    if only_observed(inputs, result, policy, matched):
        yield decide(state, candidate, "ignore", "observed", rules=matched)
        return
    ticket = f"T-{state.global_state.tickets + 1}"
    decision = decide(state, candidate, "accept", rules=matched, tickets=(ticket,))
    if not (decision.policy and result.strength and result.via):
        raise ValueError(f"{trigger.key} was never admitted, so it cannot be accepted")
    yield decision
    mandate = Mandate(
        policy=decision.policy,
        decision=decision.decision,
        trigger=trigger.key,
        strength=result.strength,
        via=result.via,
        rules=acting_rules(inputs, policy, matched),
        source=inputs.source,
        scope=inputs.scope,
        row=result.row,
        sender=trigger.sender,
        sender_id=trigger.sender_id,
        sender_kind=trigger.sender_kind,
        listed=inputs.listed,
        team=inputs.team,
        place=inputs.place,
        works_in=inputs.works_in,
        table=result.table,
    )
    yield from open_ticket(state, ticket, mandate, note)
