"""Follows the log as plain JSON, keeps its own books, and notes each broken promise."""

from collections import defaultdict

from tests.simulation import gate_model, place_model
from tests.simulation.approval_rules import ApprovalRules
from tests.simulation.books import Thread, Ticket, Trigger
from tests.simulation.gate_model import Standing
from tests.simulation.place_rules import PlaceRules, written_in
from tests.simulation.promises import GATE, IN_ORDER, MANDATE, NOT_LOST, ONCE, TIME
from tests.simulation.spending_rules import SpendingRules
from tests.simulation.stop_rules import StopRules
from tests.simulation.stranger_rules import StrangerRules
from tests.simulation.witness import OnceRules

LIST_OF = {"person": "allow", "bot": "bots"}


class Referee:
    def __init__(self, clock, limits, witness):
        self.clock, self.limits, self.witness = clock, limits, witness
        self.broken, self.said, self.stops = witness.broken, witness.said, witness.stops
        self.events = []
        self.transaction = 0
        """The number of the latest one, whether or not it appended anything."""
        self.disturbed_at = 0
        """When the service last started, or met a full disk."""
        self.replaying = False
        self.policy, self.hash, self.paused = {}, None, False
        self.bindings, self.triggers, self.tickets = {}, {}, {}
        self.threads = defaultdict(Thread)
        self.recalled = set()
        self.decisions = {}
        """By id, the Trigger and the policy's hash."""
        self.replies, self.landed = {}, set()
        self._ids, self._first_queued = {}, defaultdict(list)
        self._addresses, self._queued_behind, self._withdrawn_in = {}, {}, {}
        self.stop_rules, self.stranger_rules, self.once_rules = StopRules(self), StrangerRules(self), OnceRules(self)
        self.approval_rules, self.place_rules = ApprovalRules(self), PlaceRules(self)
        self.spending_rules, self.policy_at = SpendingRules(self), self.place_rules.policy_at

    def require(self, holds, promise, detail):
        if not (holds or (self.replaying and promise != TIME)):
            self.broken.append((promise, f"{detail} (after event {len(self.events)})"))

    def reached(self, case, if_true=True):
        if if_true and not self.replaying:
            self.witness.cases[case] += 1

    def committed(self, events):
        self.transaction += 1
        for event in events:
            self.events.append(event)
            self._follow(*event)
        for rules in (self.stop_rules, self.stranger_rules, self.place_rules, self.spending_rules):
            rules.after_transaction()
        if events:
            self._check_books()

    def restored(self, events):
        """A referee for a restored log. It takes that log as it is, and the witness judges what comes of it."""
        new = Referee(self.clock, self.limits, self.witness)
        new.replaying, new.disturbed_at = True, self.clock.seconds
        new.committed(events)
        new.replaying = False
        new.committed([])
        new._check_books()
        return new

    def _follow(self, position, at, kind, data):
        name = kind.replace(".", "_")
        self.once_rules.time_is(at)
        self.stop_rules.any_event(kind, data)
        rules = (self.stop_rules, self.stranger_rules, self.once_rules, self.approval_rules)
        rules += (self.place_rules, self.spending_rules)
        for follow in filter(None, (*(getattr(each, name, None) for each in rules), getattr(self, f"_{name}", None))):
            follow(position, data)

    def _check_books(self):
        for key, trigger in self.triggers.items():
            held = self._needs_no_eval(trigger.said) or trigger.waiting or trigger.decided or trigger.owners
            used = trigger.stopped_work or key in self.recalled
            self.require(held or used, NOT_LOST, f"{key} is neither waiting, decided nor owned")
        for id, ticket in self.tickets.items():
            self.require(ticket.rules is not None, MANDATE, f"{id} was accepted without one")
            if ticket.outcome not in (None, "stopped"):
                self.require(not ticket.undelivered & ticket.owned, NOT_LOST, f"{id} ended with a message unread")

    def at_rest(self):
        """Every fault is over, and the service has had all the time it wants."""
        for key in self.witness.acknowledged:
            self.require(key in self.triggers, NOT_LOST, f"{key} is not in the log")
        for key, trigger in self.triggers.items():
            self.require(not trigger.waiting, NOT_LOST, f"{key} still waits")
        for id, state in self.replies.items():
            self.require(state != "waiting", ONCE, f"reply {id} still waits")
        self.place_rules.at_rest()
        self.spending_rules.at_rest()

    # What the outside sees.

    def pushes(self, id):
        self.stop_rules.output_leaves(id, "a push")
        self.once_rules.require_not_stopped(id)
        self.tickets[id].pushed_in = self.transaction

    def _id_of(self, reply):
        """Its key has the position at which it was first queued. After a restore, two replies can share that."""
        if reply.key not in self._ids:
            first = int(reply.key.split("-")[1]), reply.ticket, reply.purpose
            known = [id for id in self._first_queued[first] if id not in self._ids.values()]
            known = [id for id in known if self.replies[id] != "sent"]
            self.require(known, ONCE, f"reply {reply.key} left before it was durable")
            self._ids[reply.key] = min(known, key=lambda id: self.replies[id] != "waiting", default=None)
        return self._ids[reply.key]

    def reply_leaves(self, reply):
        id = self._id_of(reply)
        self.require(self._withdrawn_in.get(id, self.transaction) == self.transaction, ONCE, f"withdrawn {id} left")
        if reply.ticket and not reply.text.startswith("Stopped"):
            self.stop_rules.output_leaves(reply.ticket, f"reply {id}")

    def reply_lands(self, reply):
        """Like a real Channel, it looks for an earlier copy only when it is told that there may be one."""
        id = self._id_of(reply)
        if not (reply.maybe_sent and reply.key in self.witness.landed):
            self.once_rules.reply_lands(reply)
            overtakers = [other for other in self.landed if self._queued_behind.get(other) == id]
            self.require(not overtakers, ONCE, f"reply {id} was overtaken by {overtakers}")
        self.landed.add(id)

    # Standing.

    def _entry(self, said):
        source, names, name = said.key.partition(":")[0], LIST_OF.get(said.sender_kind), (said.sender or "").lower()
        return (source, names, name) if name in place_model.bound_names(self.policy, source, names) else None

    def listed(self, trigger, flat_policy=None):
        """Where it was written, or else under that policy."""
        said, entry = trigger.said, self._entry(trigger.said)
        source = place_model.source_at(flat_policy or self.policy_at(trigger), trigger.source) or {}
        names = place_model.names_on(source, source.get(LIST_OF.get(said.sender_kind), ()))
        if names & self.place_rules.teams_of(trigger.source, said.sender_id):
            return True
        if entry is None or entry[2] not in names:
            return False
        if entry not in self.bindings:
            return True
        account, since = self.bindings[entry]
        return trigger.said.sender_id == account or (trigger.said.sender_id is None and trigger.position < since)

    def _standing(self, trigger):
        said, thread = trigger.said, self.threads[trigger.said.thread]
        has_tickets = not trigger.backfilled and thread.owned_since < trigger.position
        newest = self.tickets.get(self._newest(thread))
        return Standing(
            source=trigger.source,
            scope=said.scope,
            kind=said.sender_kind,
            listed=self.listed(trigger),
            addressed=bool(said.addressed),
            stop=trigger.stop,
            has_tickets=has_tickets,
            newest_stopped=has_tickets and newest is not None and newest.outcome == "stopped",
            backfilled=trigger.backfilled,
            public=said.public,
            shut_out=trigger.waiting and not self.place_rules.may_work(trigger, trigger),
        )

    def admission(self, trigger):
        return gate_model.admit(self.policy_at(trigger), self._standing(trigger))

    def is_requester(self, ticket, trigger):
        asked, said = ticket.request.said, trigger.said
        same = said.sender_id == asked.sender_id and (said.sender_id or said.sender.lower() == asked.sender.lower())
        return same and (trigger.source, said.sender_kind) == (ticket.request.source, asked.sender_kind)

    def basis_holds(self, ticket):
        request = ticket.request
        admitted = gate_model.basis_holds(
            self.policy_at(request), ticket.standing, ticket.admission, self.listed(request)
        )
        return admitted and self.place_rules.may_work(request, request)

    def request_of(self, id):
        return self.tickets[id].request.said.key

    def ticket_of_reply(self, id):
        return self._addresses[id][0]

    def replies_waiting(self, id):
        return sum(ticket == id and self.replies[reply] == "waiting" for reply, (ticket, _) in self._addresses.items())

    def live_owners(self, thread):
        return {id for id in thread.owners if self.tickets[id].outcome is None}

    def resumable(self, thread):
        newest = self._newest(thread)
        return newest if newest and self.tickets[newest].outcome not in (None, "stopped") else None

    def new_trigger(self, position, key):
        live_key, now = key.replace("~backfill", ""), self.transaction
        said, stop = self.said[live_key], live_key in self.stops
        return Trigger(
            position, said, stop, key != live_key, not self._needs_no_eval(said), self.clock.seconds, now, now
        )

    def _needs_no_eval(self, said):
        return said.notice or said.key in self.witness.verdicts

    def _newest(self, thread):
        return max(thread.owners, key=lambda id: int(id[2:]), default=None)

    def waiting_before(self, trigger):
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
        self.bindings = {
            (source, names, name): bound
            for (source, names, name), bound in self.bindings.items()
            if name in place_model.bound_names(self.policy, source, names)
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
        key = data["trigger"]
        self.require(key not in self.triggers, IN_ORDER, f"{key} was stored twice")
        self.triggers[key] = self.new_trigger(position, key)
        # A restore may leave a pull request's Ticket behind. Then only the copied messages say where it is.
        if self.replaying and data["thread"].endswith("/pr") and "place" in data:
            thread = self.threads[data["thread"]]
            thread.place = thread.place or data["place"]

    def _trigger_recalled(self, position, data):
        self.recalled.add(data["trigger"])

    def _texts_redacted(self, position, data):
        self.recalled.update(data["triggers"])

    def _trigger_requeued(self, position, data):
        trigger = self.triggers[data["trigger"]]
        trigger.waiting, trigger.decided, trigger.waits_since = True, False, self.transaction

    def _thread_moved(self, position, data):
        old, new = self.threads[data["thread"]], self.threads[data["to"]]
        new.owned_since, new.owners = min(old.owned_since, new.owned_since), old.owners | new.owners
        new.last_ticket, new.last_stop = max(old.last_ticket, new.last_ticket), max(old.last_stop, new.last_stop)
        new.moved_in, new.place = self.transaction, written_in(data["to"])
        self.threads[data["thread"]] = new

    def _decision_made(self, position, data):
        key, outcome, reason = data["trigger"], data["outcome"], data.get("reason")
        trigger = self.triggers[key]
        standing, policy = self._standing(trigger), self.policy_at(trigger)
        admission = gate_model.admit(policy, standing)
        recorded = data["gate"].get("strength"), data["gate"].get("via")
        self.require(recorded == admission[:2], GATE, f"{key} got {recorded}, not {admission}: {standing}")
        self.require(
            set(data.get("rules", ())) <= policy.get("rules", {}).keys(), GATE, f"{key} met another place's rule"
        )
        screened = bool(trigger.owners) and not trigger.waiting and "model" in data
        self.require(trigger.waiting or screened, IN_ORDER, f"{key} was not waiting")
        if not (screened or reason in ("withdrawn", "restored")):
            self.require((reason == "not_admitted") == (admission.strength is None), GATE, f"{key}: {reason}")
            binds = trigger.said.sender_id and not trigger.backfilled and self._entry(trigger.said)
            self.require(not binds or binds in self.bindings, GATE, f"{key} bound no name")
            in_turn = all(each.stop for each in self.waiting_before(trigger))
            # After a restore, a message from the lost time is decided as it arrives.
            at_once = reason == "not_admitted" and self.witness.logs_lost
            if not (in_turn or at_once or trigger.stop or trigger.backfilled):
                self.stranger_rules.require_right_to_overtake(trigger, admission.strength)
        if outcome == "accept":
            acting = set(data.get("rules", ())) & gate_model.acting_rules(policy, standing)
            allowed = admission.strength == "explicit" or (admission.strength == "inferred" and acting)
            barred = self.paused or trigger.backfilled or trigger.stop or key in self.recalled
            self.require(allowed and not barred, MANDATE, f"{key} was accepted: {standing}")
            places = self.place_rules.place_of(trigger), self.place_rules.workplace(trigger)
            self.tickets[data["tickets"][0]] = Ticket(trigger, standing, admission, places)
        trigger.waiting, trigger.decided, trigger.settled = False, not screened, position
        trigger.stopped_work = outcome == "stop"
        trigger.reason = reason
        self.decisions[data["decision"]] = trigger, self.hash

    def _mandate_issued(self, position, data):
        ticket, mandate = self.tickets[data["ticket"]], data["mandate"]
        ticket.rules = mandate.get("rules", [])
        fits = (mandate["policy"], mandate["strength"]) == (self.hash, ticket.admission.strength)
        acting = gate_model.acting_rules(self.policy_at(ticket.request), ticket.standing)
        self.require(fits and set(ticket.rules) <= acting, MANDATE, data)

    def _subscription_added(self, position, data):
        thread, trigger = self.threads[data["thread"]], self.triggers.get(data.get("trigger"))
        if data["role"] != "followed" and data["ticket"] not in thread.owners:
            thread.owners.add(data["ticket"])
            thread.last_ticket = position
            thread.owned_since = min(thread.owned_since, trigger.position if trigger else position)
        request = self.tickets[data["ticket"]].request
        if data["role"] == "pull_request":
            thread.place = self.place_rules.place_of(request)
        if data["role"] == "attached":
            standing, policy = self._standing(trigger), self.policy_at(trigger)
            strength = gate_model.admit(policy, standing).strength
            acts = strength == "explicit" or (strength and gate_model.acting_rules(policy, standing))
            acts = acts and (not standing.listed or self.place_rules.could_have_started(trigger, request))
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
        said, entitled = trigger.said, self.listed(trigger) or self.is_requester(ticket, trigger)
        acts = gate_model.rules_still_act(
            self.policy_at(ticket.request), ticket.standing, ticket.admission, ticket.rules
        )
        valid = acts and self.basis_holds(ticket)
        newest = self._newest(self.threads[said.thread]) == data["ticket"]
        self.require(entitled and valid and newest and said.sender_kind == "person", MANDATE, f"resumed: {data}")
        ticket.outcome = None
        for thread in self.threads.values():
            if data["ticket"] in thread.owners:
                thread.last_ticket = position

    def _input_added(self, position, data):
        ticket = self.tickets[data["ticket"]]
        self.require(ticket.outcome is None, MANDATE, f"{data['ticket']} has ended, and got an Input")
        ticket.undelivered.add(position)
        if data.get("owned"):
            trigger = self.triggers[data["trigger"]]
            ticket.owned.add(position)
            trigger.waiting, trigger.settled = False, position
            trigger.owners.add(data["ticket"])

    def _input_released(self, position, data):
        self.tickets[data["ticket"]].owned.discard(data["input"])
        self.triggers[data["trigger"]].owners.discard(data["ticket"])

    def _turn_started(self, position, data):
        ticket = self.tickets[data["ticket"]]
        self.require(ticket.outcome is None and ticket.turn is None and not self.paused, MANDATE, f"a turn: {data}")
        ticket.turn = data.get("inputs", [])
        ticket.undelivered -= set(ticket.turn)

    def _turn_ended(self, position, data):
        ticket = self.tickets[data["ticket"]]
        if data.get("redeliver"):
            ticket.undelivered |= set(ticket.turn)
        ticket.turn = None

    def _publishing_requested(self, position, data):
        self.tickets[data["ticket"]].wants_publishing = True

    def _pull_request_published(self, position, data):
        self.tickets[data["ticket"]].wants_publishing = False

    _publishing_refused = _pull_request_published

    def _reply_queued(self, position, data):
        self.require(not self.triggers[data["trigger"]].backfilled, MANDATE, "history got a reply")
        for id, (ticket, thread) in self._addresses.items():
            same = ticket and ticket == data.get("ticket") and self.threads[thread] is self.threads[data["thread"]]
            if same and self.replies[id] == "waiting":
                self._queued_behind[position] = id
        first = data.get("first_queued", {}).get("position", position)
        self._first_queued[first, data.get("ticket"), data["purpose"]].append(position)
        self.replies[position], self._addresses[position] = "waiting", (data.get("ticket"), data["thread"])

    def _reply_withdrawn(self, position, data):
        self.replies[data["reply"]], self._withdrawn_in[data["reply"]] = "withdrawn", self.transaction

    def _reply_sent(self, position, data):
        id = data["reply"]
        self.require(id in self.landed and self.replies[id] != "sent", ONCE, f"reply {id} is recorded as sent")
        self.replies[id] = "sent"
