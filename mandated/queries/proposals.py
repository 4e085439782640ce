"""The proposed changes of the policy that wait for a second person."""

import msgspec

from eventlog.events import PolicyProposed
from eventlog.instants import Instant
from eventlog.policy import Policy
from eventlog.untrusted import BadInput
from mandated.queries.actors import actor_fields, reason_of
from mandated.queries.answers import view_of
from mandated.queries.policies import Change, differences, version_named
from projections.queries.lookups import policies_starting_with
from projections.snapshot import Snapshot


class ProposalView(msgspec.Struct):
    position: int
    at: Instant
    policy: str
    base: str | None
    actor: str
    actor_kind: str
    sudo_user: str | None
    by: str
    reason: str | None
    origin: str
    changes: list[Change]
    renames: dict[str, str]
    """By new name, the old name of each repository that would stop using its old name's settings."""


def open_proposals(state: Snapshot) -> list[ProposalView]:
    """List the changes of the policy that wait for a second person."""
    return [
        view_of(
            event,
            ProposalView,
            position=position,
            at=at,
            policy=event.hash,
            **actor_fields(event.by),
            reason=reason_of(state, event.by),
            changes=differences(state.policy_in_force, event.policy),
            renames=dict(state.global_state.old_names),
        )
        for position, at, event in map(state.log.read, sorted(state.global_state.proposals.values()))
        if isinstance(event, PolicyProposed)
    ]


def version_or_proposal(state: Snapshot, prefix: str) -> tuple[str, Policy]:
    """The version that was in force, or the open proposal, whose hash starts like this."""
    proposed = {hash: at for hash, at in state.global_state.proposals.items() if hash.startswith(prefix.lower())}
    if len({*proposed, *(each.hash for each in policies_starting_with(state, prefix.lower()))}) > 1:
        raise BadInput(f"more than one version of the policy has a hash that starts {prefix}")
    for event in map(state.event, proposed.values()):
        if isinstance(event, PolicyProposed):
            return event.hash, event.policy
    hash = version_named(state, prefix)
    return hash, state.policy(hash)
