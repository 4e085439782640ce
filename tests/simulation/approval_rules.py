"""Which approvals are valid, worked out from what people wrote. It ignores what the service made of their words."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tests.simulation.promises import APPROVED


class Commit(NamedTuple):
    files: dict
    """By path, all that its branch changes."""
    detour: dict
    """What a commit before it wrote, which it undoes."""


@dataclass
class Approval:
    trigger: object
    commit: str
    rules: set
    ended_in: float = float("inf")
    """The transaction in which its sender deleted it or rejected the work."""


def guarded(rule, files):
    """The simulated policies guard whole folders."""
    return {path: content for path, content in files.items() if f"/{path.partition('/')[0]}" in rule["paths"]}


class ApprovalRules:
    """Each method named after a type of event sees it before the referee's books do."""

    def __init__(self, referee):
        self.referee, self.require, self.reached = referee, referee.require, referee.reached
        self.held, self.rejections = {}, set()
        self._approvals, self._directors, self._owned = defaultdict(list), defaultdict(list), {}
        self._replaced = []
        """The earlier policies, each with the transaction that replaced it."""

    def _rules(self, policy, id):
        return policy.get("sources", {}).get(self.referee.tickets[id].request.source, {}).get("approvals", {})

    def _is_in_by(self, rule, trigger):
        said = trigger.said
        return said.sender_kind == "person" and said.sender.lower() in rule["by"]

    def _is_independent(self, id, said):
        others = (self.referee.tickets[id].request.said, *self._directors[id])
        return not any(other.sender_id == said.sender_id and other.sender == said.sender for other in others)

    def pushes(self, id, commit, before):
        """The service asks the log first, so it can only miss a change from that same transaction."""
        now = self.referee.transaction
        policies = [self.referee.policy, *(policy for policy, when in self._replaced if when == now)]
        allowed = any(self._is_covered(id, commit, before, policy) for policy in policies)
        self.require(allowed, APPROVED, f"{id} pushed {commit}: {self.referee.witness.commits[commit]}")

    def _is_covered(self, id, commit, before, policy):
        commits, now = self.referee.witness.commits, self.referee.transaction
        files, detour = commits[commit]
        for name, rule in self._rules(policy, id).items():
            if guarded(rule, files) == guarded(rule, before) and not guarded(rule, detour):
                self.reached("a later push leaves approved paths alone", guarded(rule, files) and self._approvals[id])
                continue
            covering = [
                each.commit
                for each in self._approvals[id]
                if name in each.rules and each.ended_in >= now and self._is_in_by(rule, each.trigger)
                if guarded(rule, commits[each.commit].files) == guarded(rule, files)
                if each.commit == commit or not guarded(rule, detour)
            ]
            if not covering:
                return False
            self.reached("an approved commit is pushed", commit in covering)
        return True

    # The log.

    def policy_changed(self, position, data):
        self._replaced.append((self.referee.policy, self.referee.transaction))
        self.reached("the policy changes while a commit is held", self.held)

    def approval_requested(self, position, data):
        id, commit = data["ticket"], data["commit"]
        self.reached("an approved commit is held again", any(each.commit == commit for each in self._approvals[id]))
        self.held[id] = commit

    def publishing_requested(self, position, data):
        if "commit" not in data:
            self.held.pop(data["ticket"], None)

    def pull_request_published(self, position, data):
        self.held.pop(data["ticket"], None)

    def publishing_withdrawn(self, position, data):
        self.reached("held work is withdrawn", self.held.pop(data["ticket"], None))

    def input_added(self, position, data):
        verdict = data.get("trigger") in self.referee.witness.verdicts
        self.require(not verdict or (data["ticket"], data["trigger"]) in self.rejections, APPROVED, f"an Input: {data}")
        if data.get("owned"):
            self._owned[position] = self.referee.triggers[data["trigger"]].said

    def input_released(self, position, data):
        self._owned.pop(data["input"], None)

    def turn_started(self, position, data):
        self._directors[data["ticket"]] += [self._owned[id] for id in data.get("inputs", ()) if id in self._owned]

    def trigger_recalled(self, position, data):
        for approval in (each for approvals in self._approvals.values() for each in approvals):
            if approval.trigger.said.key == data["trigger"]:
                approval.ended_in = min(approval.ended_in, self.referee.transaction)

    def trigger_received(self, position, data):
        referee, key = self.referee, data["trigger"]
        if key not in referee.witness.verdicts or key in referee.recalled:
            return
        trigger, (word, digits) = referee.new_trigger(position, key), referee.witness.verdicts[key]
        for id in referee.live_owners(referee.threads[data["thread"]]):
            if not self.held.get(id, "").startswith(digits) or trigger.source != referee.tickets[id].request.source:
                continue
            rules = {name for name, rule in self._rules(referee.policy, id).items() if self._is_in_by(rule, trigger)}
            # A name on the allow list may be bound to another account.
            if not rules or (trigger.said.sender.lower() in ("alice", "bob") and not referee.listed(trigger)):
                continue
            if word == "reject":
                self.rejections.add((id, key))
            elif self._is_independent(id, trigger.said):
                self._approvals[id].append(Approval(trigger, self.held[id], rules))
            else:
                self.reached("someone approves work that they asked for or directed")

    def approval_rejected(self, position, data):
        said = self.referee.triggers[data["trigger"]].said
        self.reached("a commit is rejected")
        for each in self._approvals[data["ticket"]]:
            if (each.trigger.said.sender, each.trigger.said.sender_id) == (said.sender, said.sender_id):
                each.ended_in = min(each.ended_in, self.referee.transaction)
