"""Why a Ticket exists, or why a message started nothing. The facts come from the log, not from the projections."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from eventlog import events
from eventlog.arrivals import NO_EDIT_HISTORY, UNVERIFIED_AUTHOR
from eventlog.policy import Policy
from eventlog.references import trigger_named
from eventlog.store import LoggedEvent
from mandated.assessment.routes import Route
from mandated.audit.why.advice import Advice, gets_further, place_hints, would_admit
from mandated.audit.why.approvals import about_ticket, about_verdict, with_ignored_verdicts
from mandated.audit.why.merges import about_merge, merges_in
from mandated.audit.why.narration import Narrator, StoryEntry
from mandated.audit.why.pushes import PushView, about_commit, about_followup, pushes_in
from mandated.audit.why.story_events import ticket_story, trigger_story
from mandated.audit.why.subjects import StorySubject, resolve
from mandated.audit.why.turns import spending_hold
from mandated.audit.why.wording import (
    REASONS,
    bound_elsewhere,
    gate_grounds,
    listed,
    name,
    observed_because,
    rules_named,
    sender_of,
    version,
)
from mandated.engine.authority.senders import gate_inputs
from mandated.engine.authority.versions import AUTHORITY_RULES
from mandated.engine.commands import reevaluation_obstacle
from mandated.engine.work.visibility import as_seen
from mandated.queries.answers import Json, extend, view_of
from mandated.queries.changes import ChangeRow
from mandated.queries.decisions import DecisionView, decision_view
from mandated.queries.policies import policy_json
from mandated.queries.tickets import MandateView
from mandated.queries.triggers import TriggerView, trigger_view
from projections.records import Decision, Trigger, number_of
from projections.snapshot import Snapshot
from projections.working_set import MissingRecord

E = TypeVar("E", bound=events.Event)


class ModelCallDetails(msgspec.Struct):
    """What the router's model was shown, and what it answered for this message."""

    name: str
    call: int
    prompts: dict[str, str]
    tokens: int
    card: str
    routes: list[Route]


class DecisionWithGate(DecisionView):
    gate: Json


class Explanation(msgspec.Struct):
    """The answer to `why`. `policy` is the one in force at the time, and `events` are the story's positions."""

    answer: str
    remark: str | None
    ticket: str | None
    trigger: TriggerView
    decision: DecisionWithGate | None
    mandate: MandateView | None
    policy: Json
    model: ModelCallDetails | None
    push: PushView | None
    """For a commit, the push that had it."""
    changes: list[ChangeRow]
    would_admit: list[Advice]
    hints: list[str]
    story: list[StoryEntry]
    events: list[int]


def why(state: Snapshot, subject: str) -> Explanation:
    """Raises Refused if the log knows no such Ticket, Decision, Trigger, Thread, URL or commit."""
    return _Explainer(state, resolve(state, subject)).explain()


def _all(story: Sequence[LoggedEvent], kind: type[E]) -> list[tuple[int, str, E]]:
    return [(position, at, event) for position, at, event in story if isinstance(event, kind)]


class _Explainer:
    def __init__(self, state: Snapshot, subject: StorySubject) -> None:
        self.state, self.subject = state, subject
        own = state.log.about(subject.trigger)
        self.decisions = _all(own, events.DecisionMade)
        meant = [each for each in self.decisions if subject.decision in (None, each[2].decision)]
        received = _all(own, events.TriggerReceived)
        if not received or (subject.decision and not meant):
            raise MissingRecord(f"the projections and the log disagree on {subject.trigger}; run `mandated verify`")
        self.received_at, self.trigger = received[0][:2], received[0][2]
        self.unverified_author = None if self.trigger.sender else (self.trigger.facts or {}).get(UNVERIFIED_AUTHOR)
        self.made = meant[-1] if meant else None
        self.decision = decision = self.made[2] if self.made else None
        self.ticket = decision.tickets[0] if decision and decision.outcome == "accept" else None
        self.story = ticket_story(state.log, self.ticket) if self.ticket else trigger_story(state, subject.trigger)
        if self.ticket:
            self.story = with_ignored_verdicts(state, self.ticket, self.story)
        self.narrator = Narrator(state, self.story)
        self.changes = merges_in(state, self.story)
        pushes = pushes_in(self.story) if subject.commit else []
        self.push = next((push for push in pushes if subject.commit in push.commits), None)
        self.about_it = [each for each in self.story if trigger_named(each.event) == subject.trigger]
        self.owners, self.waiting = self._owners_and_waiting()
        without_decision = state.log.head().position + 1 if self.waiting else self.received_at[0]
        in_force = state.log.last_about("policy", self.made[0] if self.made else without_decision)
        changed = in_force.event if in_force and isinstance(in_force.event, events.PolicyChanged) else None
        self.hash = changed.hash if changed else None
        self.policy = changed.policy if changed else Policy()

    def _owners_and_waiting(self) -> tuple[list[str], bool]:
        """The Tickets that own the Trigger, and whether it waits for an Eval."""
        owners: dict[str, None] = {}
        waiting = self.trigger.notice is None and self.trigger.verdict is None
        for _, _, event in self.about_it:
            if isinstance(event, events.InputAdded) and event.owned:
                owners[event.ticket], waiting = None, False
            elif isinstance(event, events.InputReleased):
                owners.pop(event.ticket, None)
            elif isinstance(event, events.DecisionMade | events.TriggerRequeued):
                waiting = isinstance(event, events.TriggerRequeued)
        return list(owners), waiting

    def explain(self) -> Explanation:
        trigger = replace(Trigger.received(self.trigger, *self.received_at), waiting=self.waiting)
        ticket = self.ticket or next(reversed(self.owners), None)
        today = self.state.policy_in_force
        # The fix for a message that may have been edited is to repeat it, and not a laxer policy.
        refused = None if self.unverified_author else self.decision
        advice = would_admit(refused, self.trigger, self.policy, today) if refused else []
        hopeless = refused and refused.reason == "not_admitted" and not advice
        return Explanation(
            answer=" ".join(self._answer()),
            remark=self.subject.remark,
            ticket=ticket,
            trigger=trigger_view(trigger, self.state.text(trigger.text)),
            decision=self._decision_view(trigger),
            mandate=self._mandate_view(ticket) if ticket else None,
            policy=policy_json(self.hash, self.policy),
            model=self._model_call(),
            push=self.push,
            changes=self.changes,
            would_admit=advice,
            hints=["No setting of the policy lets such a message through."] * bool(hopeless) + [*self._hints(today)],
            story=self.narrator.story(),
            events=[each.position for each in self.story],
        )

    def _decision_view(self, trigger: Trigger) -> DecisionWithGate | None:
        if self.made is None:
            return None
        position, at, event = self.made
        about_it = [each for each in self.about_it if getattr(each.event, "decision", None) == event.decision]
        labels = _all(about_it, events.DecisionLabelled)
        record = Decision.made(event, position, at)
        record.dismissed = bool(_all(about_it, events.DecisionDismissed))
        record.label = labels[-1][2].label if labels else None
        gate = {"row": event.gate.row, "table": event.gate.table, **msgspec.structs.asdict(event.inputs)}
        return extend(decision_view(record, trigger), DecisionWithGate, gate=gate)

    def _mandate_view(self, ticket: str) -> MandateView:
        its = self.story if ticket == self.ticket else self.state.log.about(ticket)
        if not (issued := _all(its, events.MandateIssued)):
            raise MissingRecord(f"the log has no Mandate for {ticket}; run `mandated verify`")
        return view_of(issued[0][2].mandate, MandateView, withdrawn=bool(_all(its, events.MandateWithdrawn)))

    def _model_call(self) -> ModelCallDetails | None:
        asked = [each.event for each in self.about_it if isinstance(each.event, events.SubscriptionAdded)]
        record = self.decision.model if self.decision else next((each.model for each in asked if each.model), None)
        if record is None:
            return None
        card, routes = self.state.text(record.card.id), self.narrator.routes(record, self.trigger.trigger)
        return ModelCallDetails(record.model, record.call, record.prompts, record.tokens, card, routes)

    def _answer(self) -> Iterator[str]:
        key, decision = name(self.trigger.trigger), self.decision
        if self.subject.commit:
            yield from about_commit(self.subject.commit, self.ticket, self.push)
        if decision:
            yield from self._decided(decision)
            if (latest := self.decisions[-1][2]) is not decision:
                yield f"It was judged again later: see {latest.decision}."
        if self.trigger.notice:
            yield f"{key} is a notice ({self.trigger.notice}). A notice asks for nothing, so it is not judged."
            for _, _, ended in _all(self.about_it, events.TicketEnded):
                yield f"It ended {ended.ticket}."
        elif self.trigger.verdict:
            yield from about_verdict(self.about_it, self.trigger.trigger)
        elif self.waiting:
            yield f"{key} is waiting to be judged{' again' if decision else ''}."
        elif self.owners and not (self.ticket or (decision and decision.outcome == "stop")):
            yield self._owned()
        elif decision is None:
            yield f"{key} was redacted before its Ticket had read it, so it started nothing."
        if self.unverified_author:
            yield (
                f"The forge shows it under the name {name(self.unverified_author)}, but it may have been edited by "
                "someone else before it was read. So it has no sender."
            )
        if not (self.ticket or self.trigger.notice or self.trigger.verdict or self.trigger.stop):
            yield from self._what_followed()
        for change in self.changes:
            yield from about_merge(change)
        yield from self._hidden_text()

    def _what_followed(self) -> Iterator[str]:
        tickets = dict.fromkeys(added.ticket for *_, added in _all(self.about_it, events.InputAdded))
        sentences = (each for id in tickets for each in about_followup(self.trigger, id, self.state.log.about(id)))
        yield from dict.fromkeys(sentences)

    def _hidden_text(self) -> Iterator[str]:
        self.state.triggers.prefetch(self.narrator.triggers)
        for key, event in self.narrator.triggers.items():
            texts = {name(key): event.text}
            if event.opening_post:
                texts["the opening post"] = event.opening_post.text
            for what, text in texts.items():
                if as_seen(self.state.triggers[key], written := self.state.text(text.id)) != written:
                    yield f"Text that a reader cannot see is removed from {what} before a model or the agent reads it."

    def _decided(self, decision: events.DecisionMade) -> Iterator[str]:
        key, grounds = name(decision.trigger), gate_grounds(decision, self.trigger, self.policy)
        under = f"{decision.decision}, {version(decision.policy)}"
        matched = f"matched {rules_named(decision.rules)}" if decision.rules else "qualified"
        if decision.outcome == "accept" and decision.gate.strength == "explicit":
            yield f"{self.ticket} was accepted because {grounds} ({under})."
        elif decision.outcome == "accept":
            message = f"a message from {sender_of(self.trigger)}"
            yield f"{self.ticket} was accepted because {message} {matched} in auto mode ({under})."
        elif decision.outcome == "stop":
            yield f"{key} stopped {listed(decision.tickets)}, because {grounds} ({under})."
        elif decision.would_accept:
            because = observed_because(decision, self.policy)
            yield f"{key} {matched} and would have been accepted, but {because} ({under})."
        elif decision.reason:
            because = grounds if decision.reason == "not_admitted" else REASONS[decision.reason]
            did = "stopped nothing" if self.trigger.stop else "started nothing"
            yield f"{key} {'could not be judged' if decision.outcome == 'unavailable' else did}: {because} ({under})."
        if self.ticket:
            changes = [each for *_, each in self.story if isinstance(each, events.TicketEnded | events.TicketResumed)]
            ended = changes[-1] if changes and isinstance(changes[-1], events.TicketEnded) else None
            yield f"It ended as {ended.outcome}." if ended else "It is still live."
            yield from about_ticket(self.story)
            yield from spending_hold(self.story)

    def _owned(self) -> str:
        key, owners = name(self.trigger.trigger), listed(self.owners)
        if _all(self.about_it, events.TicketResumed):
            return f"{key} resumed {owners} under its Mandate, so it did not have to be judged."
        if any(added.model for _, _, added in _all(self.about_it, events.SubscriptionAdded)):
            return f"The router attached {key} to {owners}, so it started nothing new."
        return f"{key} went to {owners}, because it was written on that Ticket's own Thread. It started nothing new."

    def _hints(self, today: Policy) -> Iterator[str]:
        """What the reader can do next. That depends on the current state, so this reads the projections."""
        state, decision = self.state, self.decision
        if self.unverified_author:
            yield "Ask again in a new comment. A webhook would deliver each message before anyone can edit it."
            if NO_EDIT_HISTORY in (self.trigger.facts or {}):
                yield "The bot could not read the history of edits. `mandated doctor` says what it needs."
            return
        if self.waiting:
            paused = "The service is paused; `mandated resume` lets it judge messages again."
            yield paused if state.global_state.paused else "`mandated serve` or `mandated run` judges it."
            return
        if self.owners and not self.ticket:
            yield f"`mandated why {self.owners[-1]}` explains that Ticket."
        if decision is None or decision.outcome in ("accept", "stop") or decision.gate.version not in AUTHORITY_RULES:
            return
        if bound_elsewhere(decision, self.trigger, self.policy):
            yield "If the name really belongs to a new account, apply a policy without it, and then one with it."
        yield from place_hints(decision, self.trigger, self.policy)
        inputs, record = decision.inputs, state.decisions[number_of(decision.decision)]
        addressed = AUTHORITY_RULES[decision.gate.version].gate(replace(inputs, addressed=True), self.policy)
        if not (inputs.addressed or inputs.stop) and addressed.strength == "explicit":
            yield f"With a mention of the agent, it would have been an explicit request from {sender_of(self.trigger)}."
        if reevaluation_obstacle(state, record) is None:
            again = f"`mandated reevaluate {decision.decision}` judges it again"
            better = gets_further(
                decision, gate_inputs(state, today, state.triggers[decision.trigger], inputs.works_in), today
            )
            yield f"Today's policy lets it through: {again}." if better else f"{again}, after any change of policy."
