"""Changes of the policy that wait for a second person."""

from collections.abc import Generator

from eventlog import events
from eventlog.policy import Policy, canonical, policy_hash
from mandated.engine.authority.second_person import only_revokes, same_actor
from mandated.engine.notices import Affected
from mandated.engine.settings import apply_policy
from mandated.engine.state import Events, Person, Readable, Refused, State, actor_for, current_policy, person_of


def must_propose(state: Readable, draft: Policy) -> bool:
    """Applying the policy in force again changes something only if it lets renamed repositories use their new names."""
    old, new = current_policy(state), canonical(draft)
    changes_something = new != old or bool(state.global_state.old_names)
    return old.changes.second_person and changes_something and not only_revokes(old, new)


def propose(state: State, draft: Policy, origin: str, person: Person) -> Events:
    """Proposing the same again changes nothing. It is no approval, since `apply` is often run by a script."""
    hash, base = policy_hash(draft), state.global_state.policy
    if hash not in state.global_state.proposals:
        by = actor_for(state, person)
        yield events.PolicyProposed(hash=hash, base=base, policy=canonical(draft), origin=origin, by=by)


def open_proposal(state: State, hash: str) -> events.PolicyProposed | None:
    position = state.global_state.proposals.get(hash)
    event = state.event(position) if position else None
    return event if isinstance(event, events.PolicyProposed) else None


def approve(
    state: State, proposal: events.PolicyProposed, person: Person
) -> Generator[events.Event, None, Affected | None]:
    """`proposal` must be open. Returns what `apply_policy` does."""
    if same_actor(proposal.by.behind, person.behind):
        raise Refused(
            "this needs a second person, and you count as the one who proposed it. "
            "A token counts as whoever created it, and a system user as whoever ran sudo"
        )
    reason = state.text(proposal.by.reason.id) if proposal.by.reason else None
    told = yield from apply_policy(state, proposal.policy, proposal.origin, person_of(proposal.by, reason), person)
    # It is still open only if it changed nothing, because a repository got its old name back.
    yield from withdraw(state, proposal.hash, person)
    return told


def withdraw(state: State, hash: str, person: Person) -> Events:
    """Any operator may, since it grants nothing."""
    if hash in state.global_state.proposals:
        yield events.ProposalWithdrawn(hash=hash, by=actor_for(state, person))
