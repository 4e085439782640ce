"""Checks that each change of the policy had the second person that it needed."""

from typing import Final

from eventlog import events
from eventlog.policy import Policy, canonical, policy_hash
from mandated.audit.verify.chain_check import VerifyFailure
from mandated.engine.authority.second_person import only_revokes, same_actor

EVENTS: Final = {
    events.PolicyProposed,
    events.ProposalWithdrawn,
    events.PolicyChanged,
    events.RenamesAccepted,
    events.ServicePaused,
}


class SecondPersonCheck:
    """A change that a restore copied is compared with the policy that it followed in the original log."""

    def __init__(self) -> None:
        self._open: dict[str, events.Actor] = {}
        self._versions = {"": Policy()}
        self._copy: int | None = None
        """The first copied change whose restore has not been seen yet."""
        self._lost_base: int | None = None
        """The first of those that followed a policy which this log lacks."""

    def check(self, event: events.Event, position: int, in_force: Policy, hash: str | None) -> None:
        if isinstance(event, events.PolicyProposed):
            if event.base != hash or event.policy != canonical(event.policy) or policy_hash(event.policy) != event.hash:
                raise VerifyFailure(position, "the proposal does not match its hash, or the policy in force")
            self._open[event.hash] = event.by
        elif isinstance(event, events.ProposalWithdrawn):
            self._open.pop(event.hash, None)
        elif isinstance(event, events.PolicyChanged | events.RenamesAccepted):
            if isinstance(event, events.PolicyChanged) and event.made_from is not None:
                problem = self._lack_in_copy(event, event.made_from, position)
            else:
                problem = self._lack(event, in_force, hash) if in_force.changes.second_person else None
            if problem:
                raise VerifyFailure(position, f"this change of the policy needed a second person, {problem}")
            if isinstance(event, events.PolicyChanged):
                self._versions[event.hash] = event.policy
            self._open.clear()
        elif isinstance(event, events.ServicePaused) and event.restore:
            # Only a restore that lost a part of the log can lack a version.
            if self._lost_base and not event.restore.gap:
                raise VerifyFailure(self._lost_base, "this change of the policy follows a version that the log lacks")
            if (self._copy or 0) > event.restore.position:
                self._copy = self._lost_base = None

    def end(self) -> None:
        if self._copy:
            raise VerifyFailure(self._copy, "this change of the policy is marked as a copy, but no restore made it")

    def _lack(self, event: events.PolicyChanged | events.RenamesAccepted, old: Policy, hash: str | None) -> str | None:
        if isinstance(event, events.PolicyChanged):
            if event.only_revokes:
                return None if only_revokes(old, event.policy) else "because it does more than revoke"
            hash = event.hash
        proposer = self._open.get(hash or "")
        if event.approved_by and proposer is None:
            return "and no open proposal matches it"
        return _lack_of_approver(event.approved_by, event.by, proposer or event.by)

    def _lack_in_copy(self, event: events.PolicyChanged, made_from: str, position: int) -> str | None:
        """Its proposal may be missing, since a restore copies only those for the policy that is then in force."""
        self._copy = self._copy or position
        if (base := self._versions.get(made_from)) is None:
            self._lost_base = self._lost_base or position
            return _lack_of_approver(event.approved_by, event.by) if event.approved_by else None
        if not base.changes.second_person or only_revokes(base, event.policy):
            return None
        return _lack_of_approver(event.approved_by, event.by)


def _lack_of_approver(approver: events.Actor | None, *proposers: events.Actor) -> str | None:
    if approver is None:
        return "and nobody approved it"
    same = any(same_actor(each.behind, approver.behind) for each in proposers)
    return "and the one who proposed it approved it" if same else None
