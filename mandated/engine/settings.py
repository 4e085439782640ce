"""Changing the policy and the prompts, and recording the configuration."""

from collections.abc import Generator
from hashlib import sha256
from typing import Any

import msgspec

from eventlog import events
from eventlog.places import bound_names
from eventlog.policy import Policy, canonical, policy_hash
from eventlog.vocabulary import PolicyReason
from mandated.engine.authority.second_person import skips_approval
from mandated.engine.authority.senders import LIST_OF
from mandated.engine.notices import affected_tickets, tell
from mandated.engine.state import Events, Person, Refused, State, actor_for, current_policy
from mandated.engine.work.approvals import inspect_again
from mandated.engine.work.spending import review_spending
from projections.records import binding_key


def apply_policy(
    state: State, draft: Policy, origin: str, person: Person, approver: Person | None = None
) -> Generator[events.Event, None, dict[str, list[PolicyReason]] | None]:
    """Returns the Tickets that were told, and why; or None if this is the version in force and no rename waits.

    It does not check `second_person`: for a person's command, ask `proposals.must_propose` first.
    The answers to model calls that are still running will be discarded, because they were asked under the old policy.
    """
    new, hash = canonical(draft), policy_hash(draft)
    same = hash == state.global_state.policy
    if same and not state.global_state.old_names:
        return None
    old, told = current_policy(state), affected_tickets(state, new)
    by, approved_by = actor_for(state, person), actor_for(state, approver) if approver else None
    if same:
        yield events.RenamesAccepted(by=by, approved_by=approved_by)
    else:
        yield events.PolicyChanged(
            hash=hash,
            previous=state.global_state.policy,
            policy=new,
            origin=origin,
            by=by,
            approved_by=approved_by,
            only_revokes=skips_approval(old, new),
        )
    yield from _release_names(state, old, new)
    yield from tell(told)
    yield from inspect_again(state, old, new)
    yield from review_spending(state)
    return told


def _release_names(state: State, old: Policy, new: Policy) -> Events:
    for source in old.sources:
        before, after = bound_names(old, source), bound_names(new, source)
        for list in LIST_OF.values():
            for name in sorted(before[list] - after[list]):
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
