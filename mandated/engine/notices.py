"""Tells live Tickets when a change of the policy, or of a forge's team, affects their Mandates."""

from collections.abc import Callable, Mapping, Sequence

from eventlog.events import Event, InputAdded
from eventlog.policy import Policy
from eventlog.vocabulary import PolicyReason
from mandated.engine.authority.revalidation import basis_may_hold, policy_reasons
from mandated.engine.authority.second_person import skips_approval
from mandated.engine.state import Events, Readable, State, current_policy

Affected = dict[str, list[PolicyReason]]


def affected_tickets(state: Readable, new: Policy) -> Affected:
    """The live Tickets whose Mandate is affected by applying this policy, and why."""
    old = current_policy(state)
    renames = bool(state.global_state.old_names) and not skips_approval(old, new)
    reasons = {
        each.id: list(policy_reasons(state, state.mandate(each), old, new, accepts_renames=renames))
        for each in state.live_tickets()
    }
    return {id: found for id, found in reasons.items() if found}


def tell(affected: Mapping[str, Sequence[PolicyReason]]) -> Events:
    for ticket, reasons in affected.items():
        for reason in reasons:
            yield InputAdded(ticket=ticket, kind="policy", reason=reason)


def with_notices(state: State, change: Event, concerns: Callable[[str | None], bool]) -> Events:
    """Append a change of a team. `concerns` says whether it can matter to the requester with this account id."""
    policy = current_policy(state)
    tickets = [each for each in state.live_tickets() if each.mandate.listed and concerns(each.mandate.sender_id)]
    admitted = [each for each in tickets if basis_may_hold(state, policy, each.mandate)]
    yield change
    yield from tell({t.id: ["requester_removed"] for t in admitted if not basis_may_hold(state, policy, t.mandate)})
