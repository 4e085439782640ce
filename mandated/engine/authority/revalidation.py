"""Checks whether a Mandate is still valid under another version of the policy."""

from collections.abc import Iterator

from msgspec.structs import replace

from eventlog.events import Mandate, MandateRevalidated
from eventlog.policy import Policy
from eventlog.vocabulary import PolicyReason, RevalidationReason
from mandated.engine.authority.gate import VERSION
from mandated.engine.authority.senders import basis_holds
from mandated.engine.state import Projected, Readable, State, current_policy
from projections.records import Ticket, Trigger


def revalidate(state: State, ticket: Ticket, trigger: Trigger) -> MandateRevalidated:
    mandate, listens = state.mandate(ticket), state.installation.listens(ticket.thread)
    return MandateRevalidated(
        ticket=ticket.id,
        rules_version=VERSION,
        trigger=trigger.key,
        issued_under=mandate.policy,
        checked_against=state.global_state.policy or mandate.policy,
        source_listens=listens,
        failure=revalidation_failure(state, mandate, current_policy(state), listens),
    )


def revalidation_failure(
    state: Projected, mandate: Mandate, policy: Policy, source_listens: bool
) -> RevalidationReason | None:
    if mandate.source not in policy.sources or not source_listens:
        return "source_gone"
    if mandate.strength == "inferred" and (policy.mode != "auto" or _on_trial(mandate, policy)):
        return "auto_off"
    if not policy.enabled_rules.keys() >= set(mandate.rules):
        return "rule_disabled"
    return None if basis_holds(state, policy, mandate) else "requester_removed"


def policy_reasons(state: Readable, mandate: Mandate, old: Policy, new: Policy) -> Iterator[PolicyReason]:
    """How the change from the old policy to the new one affects this Mandate."""
    before = {name: rule for name in mandate.rules if (rule := old.enabled_rules.get(name))}
    after = {name: rule for name in mandate.rules if (rule := new.enabled_rules.get(name))}
    # A rule that comes back is compared with what the Mandate was issued under.
    known = state.policy(mandate.policy).rules | before
    if any(replace(rule, trial=False) != replace(known[name], trial=False) for name, rule in after.items()):
        yield "rule_changed"
    if before.keys() - after.keys():
        yield "rule_disabled"
    left_auto = old.mode == "auto" and new.mode != "auto"
    if mandate.strength == "inferred" and (left_auto or _on_trial(mandate, new) - _on_trial(mandate, old)):
        yield "auto_off"
    if basis_holds(state, old, mandate) and not basis_holds(state, new, mandate):
        yield "requester_removed"


def _on_trial(mandate: Mandate, policy: Policy) -> set[str]:
    return {name for name in mandate.rules if name in policy.rules and policy.rules[name].trial}
