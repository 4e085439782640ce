"""Changing the policy and the prompts, and recording the configuration."""

from collections.abc import Generator
from hashlib import sha256
from typing import Any

import msgspec

from eventlog import events
from eventlog.policy import Policy, SourcePolicy, canonical, policy_hash
from eventlog.vocabulary import PolicyReason
from mandated.engine.authority.revalidation import policy_reasons
from mandated.engine.authority.senders import LIST_OF
from mandated.engine.state import Events, Person, Readable, Refused, State, actor_for, current_policy
from mandated.engine.work.approvals import inspect_again
from projections.records import binding_key


def affected_tickets(state: Readable, new: Policy) -> dict[str, list[PolicyReason]]:
    """The live Tickets whose Mandate is affected by changing to this policy, and why."""
    old = current_policy(state)
    reasons = {each.id: list(policy_reasons(state, state.mandate(each), old, new)) for each in state.live_tickets()}
    return {id: found for id, found in reasons.items() if found}


def apply_policy(
    state: State, draft: Policy, origin: str, person: Person
) -> Generator[events.Event, None, dict[str, list[PolicyReason]] | None]:
    """Returns the Tickets that were told, and why; or None if this is the version in force.

    The answers to model calls that are still running will be discarded, because they were asked under the old policy.
    """
    new, hash = canonical(draft), policy_hash(draft)
    if hash == state.global_state.policy:
        return None
    old, told = current_policy(state), affected_tickets(state, new)
    previous = state.global_state.policy
    yield events.PolicyChanged(hash=hash, previous=previous, policy=new, origin=origin, by=actor_for(state, person))
    yield from _release_names(state, old, new)
    for ticket, reasons in told.items():
        for reason in reasons:
            yield events.InputAdded(ticket=ticket, kind="policy", reason=reason)
    yield from inspect_again(state, old, new)
    return told


def _release_names(state: State, old: Policy, new: Policy) -> Events:
    for source, before in old.sources.items():
        after = new.sources.get(source, SourcePolicy())
        for list in LIST_OF.values():
            for name in sorted(set(getattr(before, list)) - set(getattr(after, list))):
                if state.bindings.get(binding_key(source, list, name)):
                    yield events.NameReleased(source=source, list=list, name=name)


def record_configuration(state: State, release: str, settings: dict[str, Any]) -> Events:
    hash = sha256(msgspec.json.encode({"release": release, "settings": settings}, order="sorted")).hexdigest()
    if hash != (previous := state.global_state.configuration):
        yield events.ConfigurationChanged(hash=hash, previous=previous, release=release, settings=settings)


def save_prompt(
    state: State, name: str, text: str | None, default: str | None, base: int, origin: str, person: Person
) -> Events:
    """Save a revision on top of `base`. No text removes the override. `default` is the built-in text's digest."""
    saved = state.prompts.get(name)
    revision = saved.revision if saved else 0
    if base != revision:
        raise Refused(f"{name} is at revision {revision}, not {base}; look at what changed and save again")
    in_force = state.text(saved.text) if saved and saved.text else None
    # Saving the same override again is how a team keeps it after its default was updated.
    if text == in_force and (saved is None or text is None or saved.default == default):
        return
    yield events.PromptSaved(
        name=name,
        revision=revision + 1,
        previous=revision,
        text=None if text is None else state.keep(text),
        default=default,
        origin=origin,
        by=actor_for(state, person),
    )
