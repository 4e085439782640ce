"""The monthly limits. Each method named after a type of event sees it before the referee's books do."""

from typing import NamedTuple

from eventlog.instants import after
from tests.simulation import place_model
from tests.simulation.promises import SPENDING


class Spender(NamedTuple):
    source: str
    name: str
    account: str | None
    places: frozenset


class SpendingRules:
    def __init__(self, referee):
        self.referee, self.require, self.reached = referee, referee.require, referee.reached
        self._spent, self._held, self._just_spent = [], set(), False
        self._moved = []

    def _spender(self, id):
        rules, request = self.referee.place_rules, self.referee.tickets[id].request
        places = {*self.referee.tickets[id].places, rules.place_of(request), rules.workplace(request)}
        places |= {rules.new_names.get(each, each) for each in places}
        places |= {rules.policy_name(each) for each in places}
        if configured := self.referee.witness.workplaces.get(request.source):
            places.add(configured)
        return Spender(request.source, (request.said.sender or "").lower(), request.said.sender_id, frozenset(places))

    def _limits(self, spender):
        policy, rules = self.referee.policy, self.referee.place_rules
        places = spender.places | {rules.new_names.get(each, each) for each in spender.places}
        places |= {rules.policy_name(each) for each in places}
        known_as = {spender.name, *rules.teams_of(spender.source, spender.account, expired_too=True)}
        return {
            key: limit["tokens_per_month"]
            for key, limit in place_model.limits_at(policy, places).items()
            if "who" not in limit
            or (key[0] == spender.source and known_as & place_model.names_on(policy["sources"][key[0]], limit["who"]))
        }

    def _month(self, now):
        """The host's, if the log is ahead only because that clock had jumped."""
        witness, host = self.referee.once_rules, self.referee.clock.now()
        logs, hosts = max(witness.time, now)[:7], host[:7]
        if hosts >= logs or not self._spent:
            return logs
        earlier = [at for month, at in witness.last_in_month.items() if month <= hosts]
        jumped = earlier and max(earlier) <= after(host, 60)
        return hosts if jumped or all(at[:7] <= hosts for at, _, _ in self._spent) else logs

    def _used_up(self, id, now=""):
        month = self._month(now)
        clocks_agree = max(self.referee.once_rules.time, now) <= after(self.referee.clock.now(), 60)
        counted = self._spent + self._moved * clocks_agree
        spent = [(tokens, self._limits(who)) for at, who, tokens in counted if at[:7] >= month]
        limits = self._limits(self._spender(id))
        return [key for key in limits if sum(tokens for tokens, under in spent if key in under) >= limits[key]]

    def tokens_spent(self, position, data):
        at = data.get("spent_at", self.referee.once_rules.time)
        self._spent.append((at, self._spender(data["ticket"]), data["tokens"]))
        self._just_spent = True

    def tokens_carried(self, position, data):
        """Their Ticket is gone, so only the event says whose they are."""
        charge = data["charge"]
        places = frozenset(each.lower() for each in (charge["place"], *charge.get("also", ())))
        spender = Spender(charge["source"], charge.get("sender", "").lower(), charge.get("sender_id"), places)
        self._spent.append((data["spent_at"], spender, data["tokens"]))

    def tokens_moved(self, position, data):
        self.reached("tokens are moved back from a month that the clock had jumped to")
        self._moved += [each for each in self._spent if each[0][:7] == data["month"]]
        self._spent = [(data["to"] if at[:7] == data["month"] else at, *rest) for at, *rest in self._spent]

    def turn_started(self, position, data):
        self.require(not self._used_up(data["ticket"]), SPENDING, f"{data['ticket']} starts a turn")

    def spending_held(self, position, data):
        self.require(self._used_up(data["ticket"]), SPENDING, f"no limit is reached: {data}")
        self.reached("a spending limit holds a Ticket", data["used"])
        origin = self.referee.tickets[data["ticket"]].request.source
        elsewhere = all(source != origin for source, *_ in self._used_up(data["ticket"]))
        self.reached("a repository's limit holds a chat's request", elsewhere)
        self._held.add(data["ticket"])

    def spending_released(self, position, data):
        self.reached("a new month ends a hold" if data.get("new_month") else "a change ends a hold")
        self._held.discard(data["ticket"])

    def ticket_ended(self, position, data):
        self._held.discard(data["ticket"])

    def after_transaction(self):
        for id, ticket in self.referee.tickets.items() if self._just_spent else ():
            running = ticket.turn is not None and ticket.outcome is None
            self.require(not (running and self._used_up(id)), SPENDING, f"{id} runs on")
        self._just_spent = False

    def at_rest(self):
        for id in self._held:
            self.require(self._used_up(id, self.referee.clock.now()), SPENDING, f"{id} is held for nothing")
