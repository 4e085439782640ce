"""What strangers may not do. Each method named after a type of event sees it before the referee's books do."""

from collections import Counter

from tests.simulation import gate_model
from tests.simulation.promises import BUDGET, FLOOD, IN_ORDER, STRANGERS

SHARE_OF_ALL, SHARE_OF_ONE = 0.5, 0.1
# The last fifth of a day's calls is kept for explicit requests.
LEFT_FOR_OTHERS = {"explicit": 0.5, "inferred": 0.3}


def _account(trigger):
    return trigger.source, trigger.said.sender_id or trigger.said.sender.lower()


class StrangerRules:
    def __init__(self, referee):
        self.referee, self.require, self.reached = referee, referee.require, referee.reached
        self._over_budget, self._retried = set(), set()
        self._turns = Counter()
        """By Ticket, since a listed person or a retry last let it go on."""
        self._from_listed = set()
        """The Inputs that a listed person wrote and no turn has carried."""
        self._strangers_refused = False
        self._refused = []
        self._without_text, self._unscreened = set(), set()
        self._calls = Counter()

    def is_stranger(self, trigger):
        return trigger.said.sender_kind != "ci" and not self.referee.listed(trigger)

    def _may_reach(self, ticket, trigger):
        referee, said, policy = self.referee, trigger.said, self.referee.policy_at(trigger)
        if said.sender_kind == "ci" or gate_model.followups_open(policy, trigger.source, said.public):
            return True
        if said.notice == "recalled" and not said.sender:
            deleted = referee.triggers.get(said.target)
            return deleted is not None and self._may_reach(ticket, deleted)
        if said.notice and not said.sender:
            # The author of an issue or a pull request can close it. Nobody else without rights causes a notice.
            return not (said.notice == "closed" and said.public)
        if said.sender_kind == "bot":
            return not said.public or referee.listed(trigger)
        return referee.listed(trigger) or (referee.is_requester(ticket, trigger) and referee.basis_holds(ticket))

    def after_transaction(self):
        """A call that was planned together with the refusal has begun by the next moment."""
        referee = self.referee
        while self._refused and self._refused[0][0] < referee.clock.seconds:
            at, key, strength = self._refused.pop(0)
            calls, due = referee.witness.calls_for_others, LEFT_FOR_OTHERS[strength] * referee.limits.calls_per_day
            self.require(calls >= due or at < referee.disturbed_at, FLOOD, f"{key} got daily_limit after {calls} calls")

    def model_asked(self, cards, policy_hash):
        referee = self.referee
        shown = [[referee.triggers[each.message.trigger] for each in card.candidates] for card in cards]
        live = [trigger for triggers in shown for trigger in triggers if not trigger.backfilled]
        # If the policy has changed since the cards were made, who was a stranger is not known.
        same_policy = policy_hash == referee.hash
        strangers = {_account(trigger) for trigger in live if same_policy and self.is_stranger(trigger)}
        referee.witness.calls_for_others += not strangers
        if strangers:
            self._count_call(dict.fromkeys(strangers, SHARE_OF_ONE) | {"all strangers": SHARE_OF_ALL})
        for first, *_ in shown if same_policy else ():
            if self.is_stranger(first) and first.waiting and not first.backfilled:
                self._require_no_request_behind(first)

    def _count_call(self, shares):
        """It counts anew whenever the service may have lost a call, or may disagree about the day."""
        referee, clock = self.referee, self.referee.clock
        if clock.now() >= referee.once_rules.time:
            for who, share in shares.items():
                self._calls[key := (who, clock.now()[:10], clock.error, referee.disturbed_at)] += 1
                calls = self._calls[key]
                self.require(calls <= share * referee.limits.calls_per_day, FLOOD, f"{who} had {calls} calls")

    def _require_no_request_behind(self, first):
        referee = self.referee
        here = referee.threads[first.said.thread]
        strangers = 0
        for trigger in referee.triggers.values():
            may_be_a_stop = trigger.said.key in self._unscreened and not self.is_stranger(trigger)
            queued = (trigger.waiting or may_be_a_stop) and not (trigger.stop or trigger.backfilled)
            # The cards were made in the latest transaction, perhaps before it changed this Thread.
            if referee.threads[trigger.said.thread] is not here or not queued:
                continue
            if max(trigger.waits_since, here.moved_in) == referee.transaction:
                continue
            strength = referee.admission(trigger).strength
            if self.is_stranger(trigger):
                strangers += bool(strength)
            elif strength == "explicit" and not self._is_ignored_anyway(trigger):
                crowded = trigger.waiting and strangers > referee.limits.candidates_per_call
                self.require(not crowded, FLOOD, f"{trigger.said.key} waits behind {strangers} strangers")
                return

    def _is_ignored_anyway(self, trigger):
        referee, key = self.referee, trigger.said.key
        return key in referee.recalled or key in self._without_text or referee.stop_rules.covering(trigger)

    def require_right_to_overtake(self, trigger, strength):
        """It is decided while earlier messages on its Thread wait. One that needs no model may go with a request."""
        referee = self.referee
        here = referee.threads[trigger.said.thread]
        strangers = sum(
            self.is_stranger(other)
            and (other.waiting or other.settled > trigger.position or other.said.key in self._unscreened)
            for other in referee.triggers.values()
            if referee.threads[other.said.thread] is here and other.position < trigger.position
        )
        allowed = (
            strength != "inferred" or trigger.said.key in self._without_text
        ) and strangers > referee.limits.candidates_per_call
        self.require(allowed, IN_ORDER, f"{trigger.said.key} went ahead")
        self.reached("a request overtakes strangers")

    # The log.

    def trigger_received(self, position, data):
        referee = self.referee
        trigger = referee.new_trigger(position, data["trigger"])
        if data.get("text_dropped"):
            self._without_text.add(data["trigger"])
        if trigger.said.public and self.is_stranger(trigger) and not trigger.said.notice:
            live = referee.live_owners(referee.threads[data["thread"]])
            self.reached("a stranger writes on a live Ticket's public Thread", live)

    def input_added(self, position, data):
        referee, id = self.referee, data["ticket"]
        if not (trigger := referee.triggers.get(data.get("trigger"))):
            return
        if data.get("screen"):
            self._unscreened.add(data["trigger"])
        ticket = referee.tickets[id]
        rejection = (id, data["trigger"]) in referee.approval_rules.rejections
        self.require(rejection or self._may_reach(ticket, trigger), STRANGERS, data)
        if (data.get("owned") or rejection) and referee.listed(trigger):
            self._from_listed.add(position)
        elif data.get("owned"):
            self.reached("an unlisted person writes to a Ticket that is over budget", id in self._over_budget)
            outsider = trigger.said.public and not referee.is_requester(ticket, trigger)
            self.reached("a stranger's public follow-up is let in by the policy", outsider)

    def trigger_screened(self, position, data):
        self._unscreened.discard(data["trigger"])

    def budget_reached(self, position, data):
        self._over_budget.add(data["ticket"])

    def assignment_made(self, position, data):
        if data["cause"] == "retried":
            self._retried.add(data["ticket"])

    def turn_started(self, position, data):
        id, inputs = data["ticket"], set(data.get("inputs", ()))
        asked, retried = bool(inputs & self._from_listed), id in self._retried
        self._turns[id] = 1 if asked or retried else self._turns[id] + 1
        self.require(self._turns[id] <= self.referee.limits.turns_per_ticket, BUDGET, f"{id} has too many turns")
        if id in self._over_budget:
            self.require(asked or retried, BUDGET, f"{id} goes on")
            self.reached("a listed person renews a budget" if asked else "a retry renews a budget")
        self._from_listed -= inputs
        self._over_budget.discard(id)
        self._retried.discard(id)

    def decision_made(self, position, data):
        referee, limited = self.referee, data.get("reason") == "daily_limit"
        trigger = referee.triggers[data["trigger"]]
        if trigger.backfilled:
            return
        if self.is_stranger(trigger):
            self._strangers_refused |= limited
            self.reached("a stranger gets daily_limit", limited)
        elif limited and not referee.replaying:
            self._refused.append((referee.clock.seconds, data["trigger"], referee.admission(trigger).strength))
        elif "model" in data:
            self.reached("a listed person is judged after strangers got daily_limit", self._strangers_refused)
