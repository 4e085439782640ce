"""`policy history`: every change of the policy."""

from msgspec import Struct

from eventlog.events import PolicyChanged
from eventlog.instants import Instant
from eventlog.vocabulary import Mode
from mandated.queries.policies import Change, differences
from projections.snapshot import Snapshot


class PolicyRevision(Struct):
    position: int
    at: Instant
    policy: str
    previous: str | None
    mode: Mode
    actor: str
    reason: str | None
    origin: str
    changes: list[Change]


def policy_history(state: Snapshot) -> list[PolicyRevision]:
    return [
        PolicyRevision(
            position=position,
            at=at,
            policy=event.hash,
            previous=event.previous,
            mode=event.policy.mode,
            actor=event.by.actor,
            reason=state.text(event.by.reason.id) if event.by.reason else None,
            origin=event.origin,
            changes=differences(state.policy(event.previous), event.policy),
        )
        for position, at, event in state.log.about("policy")
        if isinstance(event, PolicyChanged) and (state.through is None or position <= state.through)
    ]
