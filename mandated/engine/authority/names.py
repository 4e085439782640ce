"""Whether an account is on a list of names and teams."""

from collections.abc import Collection, Container, Sequence
from typing import Protocol

from eventlog.places import forge_teams, index_of
from eventlog.policy import Policy, as_listed, is_forge_team
from eventlog.vocabulary import ListName
from mandated.engine.state import Bindings, Projected
from projections.records import ForgeTeam, Trigger, binding_key


class Sender(Protocol):
    """A Trigger or a Mandate."""

    @property
    def source(self) -> str: ...

    @property
    def sender(self) -> str | None: ...

    @property
    def sender_id(self) -> str | None: ...


def entry_for(
    state: Projected, policy: Policy, entries: Container[str], trigger: Trigger, list: ListName = "allow"
) -> str | None:
    """The entry, a name or a team, through which the sender is on a list of the Trigger's Source. None if none is."""
    entry = entry_by_name(policy, entries, trigger, list)
    if entry and owns_name(state, trigger, list):
        return entry
    for team in forge_teams_of(state, trigger):
        if team in entries and not state.teams[trigger.source].teams[team].expired:
            return team
    return None


def counts_against(state: Projected, policy: Policy, entries: Container[str], sender: Sender) -> bool:
    """Whether a spending limit's `who` covers the sender.

    Being covered grants nothing, so the name is enough, and an unreadable team keeps its last known members.
    """
    by_name = entry_by_name(policy, entries, sender, "allow") or entry_by_name(policy, entries, sender, "bots")
    return bool(by_name) or any(team in entries for team in forge_teams_of(state, sender))


def forge_teams_of(state: Projected, sender: Sender) -> Sequence[str]:
    """As they were last read, even if that was long ago. Only the account id counts, never the login."""
    if sender.sender and sender.sender_id and sender.source in state.global_state.sources_with_teams:
        return state.teams[sender.source].of_account.get(sender.sender_id, ())
    return ()


def forge_team(state: Projected, source: str, team: str) -> ForgeTeam | None:
    """None if the service has not tried to read it yet."""
    return state.teams[source].teams.get(team) if source in state.global_state.sources_with_teams else None


def unknown_teams(state: Projected, policy: Policy, source: str) -> set[str]:
    """The forge teams that count as empty only because they could not be read, or have not been yet."""
    teams = ((name, forge_team(state, source, name)) for name in forge_teams(policy, source))
    return {
        name for name, team in teams if team is None or team.expired or (team.unreadable_since and not team.members)
    }


def names_in(state: Projected, policy: Policy, source: str, entries: Collection[str], list: ListName) -> set[str]:
    """Every name that the list may admit. For a query that skips the messages of everyone else."""
    index = index_of(policy, source)
    teams = filter(None, (forge_team(state, source, entry) for entry in entries if is_forge_team(entry)))
    logins = {as_listed(login, list) for team in teams for login in team.members.values()}
    return logins | index.people_in(entries, list) if index else set()


def owns_name(state: Bindings, trigger: Trigger, list: ListName) -> bool:
    """False if the sender's name is bound to another account."""
    binding = state.bindings.get(binding_key(trigger.source, list, as_listed(trigger.sender or "", list)))
    if binding is None:
        return True
    # A message that came before the binding gets the same answer, whenever it is judged.
    return trigger.sender_id == binding.account or (trigger.sender_id is None and trigger.position < binding.since)


def entry_by_name(policy: Policy, entries: Container[str], sender: Sender, list: ListName) -> str | None:
    """The sender's name, or a team in the policy that has it. It does not check whose account the name is."""
    index = index_of(policy, sender.source)
    if index is None or sender.sender is None:
        return None
    name = as_listed(sender.sender, list)
    # Someone who calls themselves `team:red` is not that team.
    if name in entries and not index.is_team(name):
        return name
    return next(filter(entries.__contains__, index.teams_of(name, list)), None)
