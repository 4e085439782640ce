"""Follows the log as plain JSON, keeps its own books, and notes each broken promise."""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation import gate_model
from tests.simulation.gate_model import Standing

GATE = "the Gate follows its model"
MANDATE = "no work without a valid Mandate"
NOT_LOST = "no acknowledged Trigger is lost or left undecided"
IN_ORDER = "each Trigger is decided once, in order"
ONCE = "each reply is sent once, in order"
STOP = "nothing after a stop"
REBUILT = "live state equals rebuilt state"
SIMULATED = "the policy in force flips nothing"
ONE_TURN = "a Ticket has one process at a time"
STRANGERS = "a Source that ignores strangers keeps their words from Executors"
SOUND = "the program never fails"

# What was already on its way may still be recorded.
AFTER_A_STOP = {
    *("mandate.withdrawn", "input.released", "call.refused", "reply.sent"),
    *("commits.pushed", "pull_request.published", "pull_request.closed"),
}
LIST_OF = {"person": "allow", "bot": "bots"}


@dataclass(eq=False)
class Thread:
    owned_since: float = float("inf")
    owners: set = field(default_factory=set)


@dataclass(eq=False)
class Trigger:
    position: int
    said: object
    """The Arrival, as the simulated person wrote it."""
    stop: bool
    backfilled: bool
    waiting: bool
    decided: bool = False
    owners: set = field(default_factory=set)


@dataclass
class Ticket:
    request: Trigger
    standing: Standing
    admission: gate_model.Admission
    rules: list | None = None
    """None until its Mandate is issued."""
    outcome: str | None = None
    stopped_at: float | None = None
    acknowledged_stop: bool = False
    turn: list | None = None
    undelivered: set = field(default_factory=set)
    owned: set = field(default_factory=set)


class Referee:
    def __init__(self, clock):
        self.clock = clock
        self.broken = []
        self.events = []
        self.said, self.stops = {}, {}
        """By key: every Arrival that was made, and for a stop message the Ticket that it names."""
        self.acknowledged = set()
        self.policy, self.hash, self.paused = {}, None, False
        self.bindings, self.triggers, self.tickets = {}, {}, {}
        self.threads = defaultdict(Thread)
        self.recalled = set()
        self.decided_under = {}
        self.replies, self.withdrawn_at, self.landed = {}, {}, set()
        self._addresses, self._queued_behind = {}, {}

    def require(self, holds, promise, detail):
        if not holds:
            self.broken.append((promise, f"{detail} (after event {len(self.events)})"))

    def committed(self, events):
        for event in events:
            self.events.append(event)
            if not self.broken:
                self._follow(*event)
        if not self.broken:
            self._check_books()

    def _follow(self, position, kind, data):
        ticket = self.tickets.get(data.get("ticket"))
        if ticket and ticket.outcome == "stopped" and kind not in AFTER_A_STOP:
            first = data.get("purpose") == "acknowledgement" and not ticket.acknowledged_stop
            self.require(first, STOP, f"{kind} on {data['ticket']}")
            ticket.acknowledged_stop = True
        if follow := getattr(self, "_" + kind.replace(".", "_"), None):
            follow(position, data)

    def _check_books(self):
        for key, trigger in self.triggers.items():
            held = trigger.said.notice or trigger.waiting or trigger.decided or trigger.owners
            self.require(held or key in self.recalled, NOT_LOST, f"{key} is neither waiting, decided nor owned")
        for id, ticket in self.tickets.items():
            self.require(ticket.rules is not None, MANDATE, f"{id} was accepted without one")
            if ticket.outcome not in (None, "stopped"):
                self.require(not ticket.undelivered & ticket.owned, NOT_LOST, f"{id} ended with a message unread")

    def at_rest(self):
        """Every fault is over, and the service has had all the time it wants."""
        for key in self.acknowledged:
            self.require(key in self.triggers, NOT_LOST, f"{key} is not in the log")
        for key, trigger in self.triggers.items():
            self.require(not trigger.waiting, NOT_LOST, f"{key} still waits")
        for id, state in self.replies.items():
            self.require(state != "waiting", ONCE, f"reply {id} still waits")

    # What the outside sees.

    def work_goes_on(self, id, what, grace=0):
        ticket = self.tickets.get(id)
        self.require(ticket, MANDATE, f"{what} of {id}, which the log does not have")
        if ticket and ticket.stopped_at is not None:
            self.require(self.clock.seconds <= ticket.stopped_at + grace, STOP, f"{what} of {id}")

    def reply_leaves(self, id):
        self.require(id in self.replies, ONCE, f"reply {id} left before it was durable")
        self.require(self.clock.seconds <= self.withdrawn_at.get(id, float("inf")), STOP, f"withdrawn reply {id} left")

    def reply_lands(self, id):
        self.require(id not in self.landed, ONCE, f"reply {id} landed twice")
        overtakers = [other for other in self.landed if self._queued_behind.get(other) == id]
        self.require(not overtakers, ONCE, f"reply {id} was overtaken by {overtakers}")
        self.landed.add(id)

    # Standing.

    def _entry(self, said):
        source, names, name = said.key.partition(":")[0], LIST_OF.get(said.sender_kind), (said.sender or "").lower()
        return (source, names, name) if name in self.policy.get("sources", {}).get(source, {}).get(names, ()) else None

    def _listed(self, trigger):
        entry = self._entry(trigger.said)
        if entry not in self.bindings:
            return entry is not None
        account, since = self.bindings[entry]
        return trigger.said.sender_id == account or (trigger.said.sender_id is None and trigger.position < since)

    def _standing(self, trigger):
        said, thread = trigger.said, self.threads[trigger.said.thread]
        has_tickets = not trigger.backfilled and thread.owned_since < trigger.position
        newest = self.tickets.get(self._newest(thread))
        return Standing(
            source=said.key.partition(":")[0],
            scope=said.scope,
            kind=said.sender_kind,
            listed=self._listed(trigger),
            addressed=bool(said.addressed),
            stop=trigger.stop,
            has_tickets=has_tickets,
            newest_stopped=has_tickets and newest is not None and newest.outcome == "stopped",
            backfilled=trigger.backfilled,
        )

    def _may_direct(self, ticket, trigger):
        asked, said = ticket.request.said, trigger.said
        same = said.sender_id == asked.sender_id and (said.sender_id or said.sender.lower() == asked.sender.lower())
        return self._listed(trigger) or (same and said.key.partition(":")[0] == ticket.standing.source)

    def _newest(self, thread):
        return max(thread.owners, key=lambda id: int(id[2:]), default=None)

    def _waiting_before(self, trigger):
        here = self.threads[trigger.said.thread]
        return [
            other
            for other in self.triggers.values()
            if other.waiting and not other.backfilled and other.position < trigger.position
            if self.threads[other.said.thread] is here
        ]

    # One method for each type of event that matters.

    def _policy_changed(self, position, data):
        self.policy, self.hash = data["policy"], data["hash"]
        sources = self.policy.get("sources", {})
        self.bindings = {
            (source, names, name): bound
            for (source, names, name), bound in self.bindings.items()
            if name in sources.get(source, {}).get(names, ())
        }

    def _service_paused(self, position, data):
        self.paused = True

    def _service_resumed(self, position, data):
        self.paused = False

    def _name_bound(self, position, data):
        trigger = self.triggers[data["trigger"]]
        entry = self._entry(trigger.said)
        self.require(entry and entry not in self.bindings and not trigger.backfilled, GATE, f"{data} may not bind")
        self.bindings[entry] = trigger.said.sender_id, trigger.position

    def _trigger_received(self, position, data):
        key, live_key = data["trigger"], data["trigger"].replace("~backfill", "")
        said = self.said[live_key]
        self.require(key not in self.triggers, IN_ORDER, f"{key} was stored twice")
        self.triggers[key] = Trigger(position, said, live_key in self.stops, key != live_key, waiting=not said.notice)

    def _trigger_recalled(self, position, data):
        self.recalled.add(data["trigger"])

    def _texts_redacted(self, position, data):
        self.recalled.update(data["triggers"])

    def _trigger_requeued(self, position, data):
        trigger = self.triggers[data["trigger"]]
        trigger.waiting, trigger.decided = True, False

    def _thread_moved(self, position, data):
        old, new = self.threads[data["thread"]], self.threads[data["to"]]
        new.owned_since, new.owners = min(old.owned_since, new.owned_since), old.owners | new.owners
        self.threads[data["thread"]] = new

    def _decision_made(self, position, data):
        key, outcome, reason = data["trigger"], data["outcome"], data.get("reason")
        trigger = self.triggers[key]
        standing = self._standing(trigger)
        admission = gate_model.admit(self.policy, standing)
        recorded = data["gate"].get("strength"), data["gate"].get("via")
        self.require(recorded == admission[:2], GATE, f"{key} got {recorded}, not {admission}: {standing}")
        screened = bool(trigger.owners) and not trigger.waiting and "model" in data
        self.require(trigger.waiting or screened, IN_ORDER, f"{key} was not waiting")
        if not (screened or reason == "withdrawn"):
            self.require((reason == "not_admitted") == (admission.strength is None), GATE, f"{key}: {reason}")
            binds = trigger.said.sender_id and not trigger.backfilled and self._entry(trigger.said)
            self.require(not binds or binds in self.bindings, GATE, f"{key} bound no name")
            if not (trigger.stop or trigger.backfilled):
                self.require(all(each.stop for each in self._waiting_before(trigger)), IN_ORDER, f"{key} went ahead")
        if outcome == "stop":
            self.require(admission.strength == "explicit", STOP, f"{key} had no right to stop")
        if trigger.stop and admission.strength == "explicit" and not (trigger.backfilled or reason == "withdrawn"):
            self._check_stop(key, trigger, data.get("tickets", []))
        if outcome == "accept":
            acting = set(data.get("rules", ())) & gate_model.acting_rules(self.policy, standing)
            allowed = admission.strength == "explicit" or (admission.strength == "inferred" and acting)
            barred = self.paused or trigger.backfilled or trigger.stop or key in self.recalled
            self.require(allowed and not barred, MANDATE, f"{key} was accepted: {standing}")
            self.tickets[data["tickets"][0]] = Ticket(trigger, standing, admission)
        trigger.waiting, trigger.decided = False, not screened
        self.decided_under[data["decision"]] = self.hash

    def _check_stop(self, key, trigger, stopped):
        named, owners = self.stops[key], self.threads[trigger.said.thread].owners
        due = {id for id in owners if self.tickets[id].outcome is None and named in (None, id)}
        self.require(set(stopped) == due, STOP, f"{key} stopped {stopped}, not {due}")
        for earlier in [] if named else self._waiting_before(trigger):
            admitted = gate_model.admit(self.policy, self._standing(earlier)).strength
            self.require(not admitted, STOP, f"{earlier.said.key} outlived {key}")

    def _mandate_issued(self, position, data):
        ticket, mandate = self.tickets[data["ticket"]], data["mandate"]
        ticket.rules = mandate.get("rules", [])
        fits = (mandate["policy"], mandate["strength"]) == (self.hash, ticket.admission.strength)
        self.require(fits and set(ticket.rules) <= gate_model.acting_rules(self.policy, ticket.standing), MANDATE, data)

    def _subscription_added(self, position, data):
        thread, trigger = self.threads[data["thread"]], self.triggers.get(data.get("trigger"))
        if data["role"] != "followed" and data["ticket"] not in thread.owners:
            thread.owners.add(data["ticket"])
            thread.owned_since = min(thread.owned_since, trigger.position if trigger else position)
        if data["role"] == "attached":
            standing = self._standing(trigger)
            strength = gate_model.admit(self.policy, standing).strength
            acts = strength == "explicit" or (strength and gate_model.acting_rules(self.policy, standing))
            self.require(acts and standing.kind == "person", MANDATE, f"{data['trigger']} was attached")

    def _subscription_removed(self, position, data):
        self.threads[data["thread"]].owners.discard(data["ticket"])

    def _ticket_ended(self, position, data):
        ticket = self.tickets[data["ticket"]]
        ticket.outcome = data["outcome"]
        if ticket.outcome == "stopped":
            ticket.stopped_at = self.clock.seconds

    def _ticket_resumed(self, position, data):
        ticket, trigger = self.tickets[data["ticket"]], self.triggers[data["trigger"]]
        said, entitled = trigger.said, self._may_direct(ticket, trigger)
        listed = self._listed(ticket.request)
        valid = gate_model.still_valid(self.policy, ticket.standing, ticket.admission, ticket.rules, listed)
        newest = self._newest(self.threads[said.thread]) == data["ticket"]
        self.require(entitled and valid and newest and said.sender_kind == "person", MANDATE, f"resumed: {data}")
        ticket.outcome = None

    def _input_added(self, position, data):
        ticket = self.tickets[data["ticket"]]
        self.require(ticket.outcome is None, MANDATE, f"{data['ticket']} has ended, and got an Input")
        ticket.undelivered.add(position)
        trigger = self.triggers.get(data.get("trigger"))
        if trigger and trigger.said.sender and trigger.said.sender_kind == "person":
            source = self.policy.get("sources", {}).get(trigger.said.key.partition(":")[0])
            is_open = source is not None and source.get("unlisted_followup") != "ignore"
            self.require(is_open or self._may_direct(ticket, trigger), STRANGERS, data)
        if data.get("owned"):
            ticket.owned.add(position)
            trigger.waiting = False
            trigger.owners.add(data["ticket"])

    def _input_released(self, position, data):
        self.tickets[data["ticket"]].owned.discard(data["input"])
        self.triggers[data["trigger"]].owners.discard(data["ticket"])

    def _turn_started(self, position, data):
        ticket = self.tickets[data["ticket"]]
        self.require(ticket.outcome is None and ticket.turn is None and not self.paused, MANDATE, f"a turn: {data}")
        overtaken = [key for key, each in self.triggers.items() if each.stop and each.waiting and not each.backfilled]
        self.require(not overtaken, STOP, f"a turn went ahead of {overtaken}")
        ticket.turn = data.get("inputs", [])
        ticket.undelivered -= set(ticket.turn)

    def _turn_ended(self, position, data):
        ticket = self.tickets[data["ticket"]]
        if data.get("redeliver"):
            ticket.undelivered |= set(ticket.turn)
        ticket.turn = None

    def _reply_queued(self, position, data):
        self.require(not self.triggers[data["trigger"]].backfilled, MANDATE, "history got a reply")
        for id, (ticket, thread) in self._addresses.items():
            same = ticket and ticket == data.get("ticket") and self.threads[thread] is self.threads[data["thread"]]
            if same and self.replies[id] == "waiting":
                self._queued_behind[position] = id
        self.replies[position], self._addresses[position] = "waiting", (data.get("ticket"), data["thread"])

    def _reply_withdrawn(self, position, data):
        self.replies[data["reply"]], self.withdrawn_at[data["reply"]] = "withdrawn", self.clock.seconds

    def _reply_sent(self, position, data):
        id = data["reply"]
        self.require(id in self.landed and self.replies[id] != "sent", ONCE, f"reply {id} is recorded as sent")
        self.replies[id] = "sent"
