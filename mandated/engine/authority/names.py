"""Whether an account is on a list of names and teams."""

from collections.abc import Container
from typing import Protocol

from eventlog.places import index_of
from eventlog.policy import Policy, as_listed
from eventlog.vocabulary import ListName
from mandated.engine.state import Bindings
from projections.records import Trigger, binding_key


class Sender(Protocol):
    """A Trigger or a Mandate."""

    @property
    def source(self) -> str: ...

    @property
    def sender(self) -> str | None: ...

    @property
    def sender_id(self) -> str | None: ...


def entry_for(
    state: Bindings, policy: Policy, entries: Container[str], trigger: Trigger, list: ListName = "allow"
) -> str | None:
    """The entry, a name or a team, through which the sender is on a list of the Trigger's Source. None if none is."""
    entry = _entry_by_name(policy, entries, trigger, list)
    return entry if entry and owns_name(state, trigger, list) else None


def counts_against(state: Bindings, policy: Policy, entries: Container[str], sender: Sender) -> bool:
    """Whether a spending limit's `who` covers the sender. Being covered grants nothing, so the name is enough."""
    return bool(_entry_by_name(policy, entries, sender, "allow") or _entry_by_name(policy, entries, sender, "bots"))


def owns_name(state: Bindings, trigger: Trigger, list: ListName) -> bool:
    """False if the sender's name is bound to another account."""
    binding = state.bindings.get(binding_key(trigger.source, list, as_listed(trigger.sender or "", list)))
    if binding is None:
        return True
    # A message that came before the binding gets the same answer, whenever it is judged.
    return trigger.sender_id == binding.account or (trigger.sender_id is None and trigger.position < binding.since)


def _entry_by_name(policy: Policy, entries: Container[str], sender: Sender, list: ListName) -> str | None:
    index = index_of(policy, sender.source)
    if index is None or sender.sender is None:
        return None
    name = as_listed(sender.sender, list)
    # Someone who calls themselves `team:red` is not that team.
    if name in entries and not index.is_team(name):
        return name
    return next((team for team in index.teams_of[list].get(name, ()) if team in entries), None)
