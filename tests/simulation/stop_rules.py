"""What a stop must prevent. Each method named after a type of event sees it before the referee's books do."""

from dataclasses import dataclass

from tests.simulation.promises import BEFORE_STOP, REEVALUATED, STOP

# A stop is decided by the next pass. It has to reach the process even if a few passes meet a full disk.
SECONDS_TO_DECIDE = 3
SECONDS_TO_STOP = 8
# What was already on its way may still be recorded.
AFTER_A_STOP = {
    *("mandate.withdrawn", "input.released", "call.refused", "reply.sent", "tokens.spent"),
    *("commits.pushed", "pull_request.published", "pull_request.closed"),
}


@dataclass
class Cutoff:
    """A stop that took effect on a Thread. It covers every message there that was written before it, or may be."""

    thread: str
    stop: object
    spared: set
    """The live Tickets there that it did not stop."""

    def covers(self, said):
        if said.sent_at != self.stop.sent_at:
            return said.sent_at < self.stop.sent_at
        is_known = said.sequence is not None and self.stop.sequence is not None
        return said.key != self.stop.key and not (is_known and said.sequence > self.stop.sequence)


class StopRules:
    def __init__(self, referee):
        self.referee, self.require, self.reached = referee, referee.require, referee.reached
        self.cutoffs = []
        self._waiting = {}
        """For each undecided stop message, the Tickets that were live on its Thread when it arrived."""
        self._starts = []
        self._heard_in = {}
        """For each stopped Ticket, the transaction after which the service had to hold its work back."""
        self._ended_in, self._last_output, self._screening = {}, {}, {}
        self._acknowledged, self._deleted = set(), set()

    def undecided(self):
        return {*self._waiting}

    def covering(self, trigger):
        said, threads = trigger.said, self.referee.threads
        if said.sent_at is None or trigger.backfilled:
            return []
        return [c for c in self.cutoffs if threads[c.thread] is threads[said.thread] and c.covers(said)]

    def any_event(self, kind, data):
        id = data.get("ticket")
        if id in self._ended_in and kind not in AFTER_A_STOP:
            first = data.get("purpose") == "acknowledgement" and id not in self._acknowledged
            self.require(first, STOP, f"{kind} on {id}")
            self._acknowledged.add(id)

    def after_transaction(self):
        referee = self.referee
        for key in self._waiting:
            waited = referee.clock.seconds - max(referee.triggers[key].arrived_at, referee.disturbed_at)
            self.require(waited <= SECONDS_TO_DECIDE, STOP, f"{key} has waited for {waited:.0f} s")

    # What the outside sees. The service asks the log first, so it can only miss a stop from that same transaction.

    def process_starts(self, id):
        now = self.referee.transaction
        self.require(self._ended_in.get(id, now) == now, STOP, f"a process of {id} starts")

    def process_runs(self, id):
        stopped_at = self.referee.tickets[id].stopped_at
        self.require(not stopped_at or self.referee.clock.seconds <= stopped_at + SECONDS_TO_STOP, STOP, f"{id} runs")

    def about_to_publish(self, id):
        self.reached("a stop waits while its Ticket is about to publish", any(id in t for t in self._waiting.values()))

    def output_leaves(self, id, what):
        now = self.referee.transaction
        self.require(self._heard_in.get(id, now) == now, STOP, f"{what} of {id} left")
        self._last_output[id] = now, what

    def reevaluation_asked(self, trigger, *, bulk):
        self.reached("a stopped request is put up for reevaluation", self._stop_followed(trigger))
        since = bulk and self.referee.threads[trigger.said.thread].last_ticket > trigger.position
        self.reached("a bulk reevaluation meets a Thread that has had a Ticket since", since)

    # The log.

    def trigger_received(self, position, data):
        referee, key = self.referee, data["trigger"]
        if key not in referee.said:
            return
        said, thread = referee.said[key], referee.threads[data["thread"]]
        if key in referee.stops:
            self._waiting[key] = referee.live_owners(thread)
        elif not said.notice and (cutoffs := self.covering(referee.new_trigger(position, key))):
            self.reached("a message arrives after the stop that covers it")
            newer = referee.live_owners(thread) - cutoffs[0].spared
            self.reached("such a message arrives while a newer Ticket is on its Thread", newer)
            self.reached("such a message arrives where it could resume a Ticket", referee.resumable(thread))

    def trigger_recalled(self, position, data):
        self._deleted.add(data["trigger"])

    def trigger_requeued(self, position, data):
        trigger = self.referee.triggers[data["trigger"]]
        if "team" in data:
            # It was refused until now, so what left before did not overtake it.
            trigger.transaction = self.referee.transaction
        if "by" in data and not trigger.backfilled:
            self.reached("a message is reevaluated")
            self.require(not self._stop_followed(trigger), REEVALUATED, f"a stop followed {data['trigger']}")
            since = self.referee.threads[trigger.said.thread].last_ticket > trigger.position
            self.require(not (since and data["by"]["actor"] == "bulk"), REEVALUATED, f"a Ticket followed {data}")

    def _stop_followed(self, trigger):
        return self.referee.threads[trigger.said.thread].last_stop > trigger.position or self.covering(trigger)

    def thread_moved(self, position, data):
        """A stop on one of two Threads that become one says nothing about the other's Tickets."""
        referee = self.referee
        old, new = referee.threads[data["thread"]], referee.threads[data["to"]]
        for cutoff in self.cutoffs:
            if (here := referee.threads[cutoff.thread]) in (old, new) and old is not new:
                cutoff.spared |= referee.live_owners(new if here is old else old)

    def decision_made(self, position, data):
        referee, key = self.referee, data["trigger"]
        trigger = referee.triggers[key]
        if data["outcome"] == "accept":
            self._work_starts(position, trigger, "was accepted")
        explicit = referee.admission(trigger).strength == "explicit"
        self.require(explicit or data["outcome"] != "stop", STOP, f"{key} had no right to stop")
        targets = self._waiting.pop(key, None)
        if targets is not None and explicit and key not in self._deleted:
            self.require(data.get("reason") != "withdrawn", STOP, f"{key} was withdrawn")
            self.reached("a stop is decided during a pause", referee.paused)
            self._check_stop(trigger, targets, set(data.get("tickets", ())))

    def _check_stop(self, stop, targets, stopped):
        referee, key = self.referee, stop.said.key
        named, thread = referee.stops[key], referee.threads[stop.said.thread]
        due = {id for id in referee.live_owners(thread) if named in (None, id)}
        self.require(stopped == due, STOP, f"{key} stopped {stopped}, not {due}")
        slipped = [id for id in targets - due if named in (None, id) and referee.tickets[id].outcome != "stopped"]
        self.require(not slipped, STOP, f"{slipped} got away while {key} waited")
        thread.last_stop = max(thread.last_stop, stop.position)
        if named:
            if named == referee.resumable(thread):
                self._cut_off(stop.said.thread, stop, stopped)
            return
        for earlier in referee.waiting_before(stop):
            self.require(not referee.admission(earlier).strength, STOP, f"{earlier.said.key} outlived {key}")
        self._cut_off(stop.said.thread, stop, stopped)
        for position, trigger, what in self._starts:
            if position > stop.position and referee.threads[trigger.said.thread] is thread:
                early = self.covering(trigger) if trigger.position > stop.position else what != "resumed a Ticket"
                self.require(not early, BEFORE_STOP, f"{trigger.said.key} {what} while {key} waited")

    def _cut_off(self, name, stop, stopped):
        # Two Sources' clocks cannot be compared.
        if stop.said.sent_at and name.partition(":")[0] == stop.source:
            spared = self.referee.live_owners(self.referee.threads[name]) - stopped
            self.cutoffs.append(Cutoff(name, stop.said, spared))

    def _work_starts(self, position, trigger, what):
        self.require(not self.covering(trigger), BEFORE_STOP, f"{trigger.said.key} {what}")
        self._starts.append((position, trigger, what))

    def ticket_resumed(self, position, data):
        self._work_starts(position, self.referee.triggers[data["trigger"]], "resumed a Ticket")

    def subscription_added(self, position, data):
        if data["role"] == "attached":
            self._work_starts(position, self.referee.triggers[data["trigger"]], "was attached")

    def input_added(self, position, data):
        if data.get("owned"):
            id, key = data["ticket"], data["trigger"]
            spared = all(id in cutoff.spared for cutoff in self.covering(self.referee.triggers[key]))
            self.require(spared, BEFORE_STOP, f"{key} directs {id}")
            if data.get("screen"):
                self._screening[id, key] = self.referee.transaction

    def input_released(self, position, data):
        self._screening.pop((data["ticket"], data["trigger"]), None)

    def turn_started(self, position, data):
        self.require(not self._waiting, STOP, f"a turn went ahead of {[*self._waiting]}")

    def ticket_ended(self, position, data):
        if data["outcome"] != "stopped":
            return
        referee, id = self.referee, data["ticket"]
        stop, now = referee.triggers.get(data.get("trigger")), referee.transaction
        self._ended_in[id] = now
        self._heard_in[id] = stop.transaction if stop and stop.stop else now
        when, what = self._last_output.get(id, (0, None))
        self.require(when <= self._heard_in[id], STOP, f"{what} of {id} left while its stop waited")
        if screened_since := self._screening.get((id, data.get("trigger"))):
            ticket = referee.tickets[id]
            self.reached("the model reads a stop while work waits to be published", ticket.wants_publishing)
            self.require(ticket.pushed_in <= screened_since, STOP, f"{id} pushed while its stop was being read")
        for name, thread in referee.threads.items():
            if id in thread.owners:
                thread.last_stop = max(thread.last_stop, stop.position if stop else position)
                if stop:
                    self._cut_off(name, stop, {id})
