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
    """A failure waits for the end of the log, since a restore may turn out to have copied the change.

    A restore can replay changes on top of another policy than the one that they were approved for.
    """

    def __init__(self) -> None:
        self._open: dict[str, events.Actor] = {}
        self._failure: VerifyFailure | None = None

    def check(self, event: events.Event, position: int, in_force: Policy, hash: str | None) -> None:
        if isinstance(event, events.PolicyProposed):
            if event.base != hash or event.policy != canonical(event.policy) or policy_hash(event.policy) != event.hash:
                raise VerifyFailure(position, "the proposal does not match its hash, or the policy in force")
            self._open[event.hash] = event.by
        elif isinstance(event, events.ProposalWithdrawn):
            self._open.pop(event.hash, None)
        elif isinstance(event, events.PolicyChanged | events.RenamesAccepted):
            if in_force.changes.second_person and not self._failure and (problem := self._lack(event, in_force, hash)):
                self._failure = VerifyFailure(position, f"this change of the policy needed a second person, {problem}")
            self._open.clear()
        elif isinstance(event, events.ServicePaused) and event.restore and self._failure:
            copied = (self._failure.position or 0) > event.restore.position
            self._failure = None if copied else self._failure

    def end(self) -> None:
        if self._failure:
            raise self._failure

    def _lack(self, event: events.PolicyChanged | events.RenamesAccepted, old: Policy, hash: str | None) -> str | None:
        if isinstance(event, events.PolicyChanged):
            if event.only_revokes:
                return None if only_revokes(old, event.policy) else "because it does more than revoke"
            hash = event.hash
        if event.approved_by is None:
            return "and nobody approved it"
        if (proposer := self._open.get(hash or "")) is None:
            return "and no open proposal matches it"
        same = any(same_actor(each.behind, event.approved_by.behind) for each in (proposer, event.by))
        return "and the one who proposed it approved it" if same else None
