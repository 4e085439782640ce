"""Checks whether a Mandate is still valid under another version of the policy."""

from collections.abc import Iterator
from typing import cast

from msgspec.structs import replace

from eventlog.events import Mandate, MandateRevalidated
from eventlog.places import PlaceSettings, forge_teams, may_work_in
from eventlog.policy import Policy
from eventlog.vocabulary import PolicyReason, RevalidationReason
from mandated.engine.authority.gate import VERSION
from mandated.engine.authority.names import forge_team
from mandated.engine.authority.places import (
    other_workplace,
    policy_name,
    request_place,
    same_place,
    settings_for,
    workplace,
)
from mandated.engine.authority.senders import basis_holds, settings_admit
from mandated.engine.state import Projected, Readable, State, current_policy
from projections.records import Ticket, Trigger


def revalidate(state: State, ticket: Ticket, trigger: Trigger) -> MandateRevalidated:
    mandate, listens = (
        state.mandate(ticket),
        state.installation.listens(ticket.thread) and not _redirected(state, ticket),
    )
    return MandateRevalidated(
        ticket=ticket.id,
        rules_version=VERSION,
        trigger=trigger.key,
        issued_under=mandate.policy,
        checked_against=state.global_state.policy or mandate.policy,
        source_listens=listens,
        failure=revalidation_failure(state, mandate, current_policy(state), listens),
    )


def _redirected(state: State, ticket: Ticket) -> bool:
    """Whether the configuration has since sent this place's work to a repository that is closed to it."""
    place = request_place(state, ticket.mandate)
    repository = other_workplace(state, state.triggers[ticket.mandate.trigger])
    if repository is None or same_place(repository, workplace(state, ticket.mandate)):
        return False
    return not may_work_in(current_policy(state), policy_name(state, place), policy_name(state, repository))


def revalidation_failure(
    state: Projected, mandate: Mandate, policy: Policy, source_listens: bool
) -> RevalidationReason | None:
    if mandate.source not in policy.sources or not source_listens:
        return "source_gone"
    there = _settings(state, policy, mandate).policy
    if mandate.strength == "inferred" and (there.mode != "auto" or _on_trial(mandate, there)):
        return "auto_off"
    if not there.enabled_rules.keys() >= set(mandate.rules):
        return "rule_disabled"
    return None if basis_holds(state, policy, mandate) else "requester_removed"


def policy_reasons(
    state: Readable, mandate: Mandate, old: Policy, new: Policy, *, accepts_renames: bool
) -> Iterator[PolicyReason]:
    """How the change from the old policy to the new one affects this Mandate."""
    afterwards = cast(Readable, _AfterApply(state)) if accepts_renames else state
    admitted = basis_may_hold(state, old, mandate)
    removed = admitted and not basis_may_hold(afterwards, new, mandate)
    lapsed = not admitted or revalidation_failure(state, mandate, old, True) in ("auto_off", "rule_disabled")
    if lapsed and revalidation_failure(afterwards, mandate, new, True) is None:
        yield "restored"
    old, new = _settings(state, old, mandate).policy, _settings(afterwards, new, mandate).policy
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
    if removed:
        yield "requester_removed"


def basis_may_hold(state: Projected, policy: Policy, mandate: Mandate) -> bool:
    """For notices. A team that has not been read yet may have the sender, so the notice waits for that read."""
    if basis_holds(state, policy, mandate):
        return True
    settings = _settings(state, policy, mandate)
    entries = settings.bots if mandate.sender_kind == "bot" else settings.allow
    unread = any(not forge_team(state, mandate.source, team) for team in forge_teams(policy, mandate.source) & entries)
    return unread and mandate.listed and settings_admit(state, policy, mandate)


class _AfterApply:
    """The state as an `apply` leaves it: renamed repositories have the settings of their new names."""

    def __init__(self, state: Readable) -> None:
        self._state, self.global_state = state, replace(state.global_state, old_names={})

    def __getattr__(self, name: str) -> object:
        return getattr(self._state, name)


def _settings(state: Projected, policy: Policy, mandate: Mandate) -> PlaceSettings:
    return settings_for(state, policy, state.triggers[mandate.trigger])


def _on_trial(mandate: Mandate, policy: Policy) -> set[str]:
    return {name for name in mandate.rules if name in policy.rules and policy.rules[name].trial}
