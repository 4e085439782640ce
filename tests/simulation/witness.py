"""What happened outside the log. A restore cannot undo it, so Tickets are known by their requests, not their ids."""

from collections import Counter

from tests.simulation.promises import ANSWERED_ONCE, ONCE, SERVED_ONCE, STAYS_STOPPED, TIME


class Witness:
    def __init__(self):
        self.broken = []
        self.cases = Counter()
        self.said, self.stops = {}, {}
        """By key: every Arrival that was made, and for a stop message the Ticket that it names."""
        self.verdicts, self.commits = {}, {}
        """By key, the word and the digits of each `approve` or `reject`. By id, what each commit holds."""
        self.workplaces, self.renames = {}, {}
        """By Source, the repository that its requests work in. By old name, each repository's new one."""
        self.forge_teams, self.team_answers = {}, {}
        """By team: its accounts, and those that the forge last gave."""
        self.acknowledged = set()
        self.calls_for_others = 0
        """The model calls with no stranger's message among their candidates."""
        self.landed = set()
        self.facts = set()
        """Each is what happened, the request of the Ticket that it happened in, and the message."""
        self.logs_lost = 0
        self.lost = set()
        """The messages whose story was in a log that was lost."""

    def forget(self, key):
        self.facts = {fact for fact in self.facts if key not in fact}

    def log_is_lost(self, backup):
        """What was waiting or due in the backup may be done again, and what an operator stopped since may go on."""
        self.logs_lost += 1
        missing = self.said.keys() - backup.messages
        # A backup can have a message without its story, which went with an earlier log.
        self.lost = missing | backup.lost
        self.facts = backup.facts | {fact for fact in self.facts if fact[0] != "stopped" and fact[2] in missing}


class OnceRules:
    """Each method named after a type of event sees it before the referee's books do."""

    def __init__(self, referee):
        self.referee, self.witness = referee, referee.witness
        self.require, self.reached = referee.require, referee.reached
        self._messages, self._carried = {}, {}
        self.time, self._just_restored = "", False
        self.last_in_month = {}

    def time_is(self, at):
        self.require(at >= self.time, TIME, f"{at} follows {self.time}")
        self.reached("an event is appended after the clock jumped ahead", self.referee.clock.error > 0)
        self.time = self.last_in_month[at[:7]] = at

    def reply_lands(self, reply):
        self.require(reply.key not in self.witness.landed, ONCE, f"reply {reply.key} landed twice")
        self.witness.landed.add(reply.key)
        if reply.purpose == "answer":
            self._once(ANSWERED_ONCE, "answered", *reply.text.split(" answers "))

    def require_not_stopped(self, id):
        if self.referee.tickets[id].outcome != "stopped":
            request = self.referee.request_of(id)
            self._never(STAYS_STOPPED, "stopped", request, request)

    def _once(self, promise, *fact):
        self._never(promise, *fact)
        self._note(*fact)

    def _never(self, promise, *fact):
        self.require(fact not in self.witness.facts, promise, f"{fact[2]} was {fact[0]} before")

    def _note(self, *fact):
        if not self.referee.replaying:
            self.witness.facts.add(fact)

    def trigger_received(self, position, data):
        key, witness = data["trigger"], self.witness
        self.reached("a served request arrives again after a restore", ("served", key, key) in witness.facts)
        # Without a time of its own, it counts as new once the service is resumed.
        if key in witness.lost and "sent_at" not in data and not (self._just_restored or self.referee.replaying):
            witness.forget(key)

    def service_paused(self, position, data):
        self._just_restored |= "restore" in data

    def service_resumed(self, position, data):
        self._just_restored = False

    def trigger_requeued(self, position, data):
        """A person may ask for a message again, but in bulk only if nothing says that it was served."""
        key, witness = data["trigger"], self.witness
        if self.referee.replaying:
            return
        witness.facts.discard(("done", None, key))
        if "by" in data and ("stopped", key, key) not in witness.facts:
            alone, served = data["by"]["actor"] != "bulk", ("served", key, key) in witness.facts
            if key in witness.lost or alone or not served:
                witness.forget(key)

    def decision_made(self, position, data):
        key = data["trigger"]
        self.reached("a message is held after a restore with a lost log", data.get("reason") == "restored")
        if data["outcome"] == "accept":
            self._never(SERVED_ONCE, "done", None, key)
            self._once(SERVED_ONCE, "accepted", key, key)

    def input_added(self, position, data):
        if data.get("owned"):
            self._never(SERVED_ONCE, "done", None, data["trigger"])
            self._messages[position] = data["trigger"]

    def input_released(self, position, data):
        self._messages.pop(data["input"], None)
        if not self.referee.replaying:
            self.witness.facts.discard(("done", None, data["trigger"]))

    def turn_started(self, position, data):
        request = self.referee.request_of(data["ticket"])
        self.require_not_stopped(data["ticket"])
        self._carried[data["ticket"]] = inputs = [id for id in data.get("inputs", ()) if id in self._messages]
        # After a restore, a new message can cause a turn with the number of one that was left behind.
        if not inputs:
            self._never(SERVED_ONCE, f"given turn {data['turn']}", request, request)
        for id in inputs:
            self._never(SERVED_ONCE, "served", request, self._messages[id])

    def turn_ended(self, position, data):
        if data["outcome"] != "finished":
            return
        request = self.referee.request_of(data["ticket"])
        self._note("served", request, request)
        self._note(f"given turn {data['turn']}", request, request)
        for key in filter(None, map(self._messages.get, self._carried[data["ticket"]])):
            self._note("served", request, key)
            if not self.referee.triggers[key].waiting:
                self._note("done", None, key)

    def ticket_resumed(self, position, data):
        self.require_not_stopped(data["ticket"])

    def ticket_ended(self, position, data):
        if data["outcome"] == "stopped":
            request = self.referee.request_of(data["ticket"])
            self._note("stopped", request, request)
