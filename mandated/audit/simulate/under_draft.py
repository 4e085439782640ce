"""One recorded Decision, judged again under a draft by the Engine's own functions."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from msgspec.structs import replace

from eventlog import events
from eventlog.events import DecisionMade, GateInputs, GateResult
from eventlog.policy import Policy
from eventlog.vocabulary import DecisionOutcome, DecisionReason, Strength
from mandated.engine.authority.gate import acting_rules, gate, only_observed
from mandated.engine.authority.standing import is_listed, list_entry
from mandated.engine.intake.decisions import Candidate
from mandated.engine.intake.evals import built_in_route, settled_by_host
from mandated.engine.work.visibility import as_seen
from mandated.queries.report import judged_by
from projections.records import Binding, Trigger, binding_key
from projections.snapshot import Snapshot

Unknown = Literal["needs_assessment", "redacted"]


class Verdict(NamedTuple):
    outcome: DecisionOutcome
    reason: DecisionReason | None
    strength: Strength | None
    rules: tuple[str, ...] = ()

    @property
    def would_accept(self) -> bool:
        return self.reason == "observed"


def verdict_of(made: DecisionMade) -> Verdict:
    return Verdict(made.outcome, made.reason, made.gate.strength, made.rules)


class Erased(Exception):
    """The text that the keywords would be looked for in was redacted."""


class _Kinship(NamedTuple):
    """How the draft's rules stand to those of a recorded version."""

    policy: Policy
    same_for_keywords: bool
    same_for_a_model: bool
    """A model reads only the rules' texts, and judges each. So taking rules away leaves the other verdicts good."""


class _DraftBindings:
    """The accounts that the draft's names would have: those bound today, or else the first seen from `start` on."""

    def __init__(self, state: Snapshot, draft: Policy, start: int) -> None:
        self.bindings: dict[str, Binding] = {}
        self._state, self._draft = state, draft
        self._unseen = self._accounts(start)

    def is_listed(self, trigger: Trigger, key: str) -> bool:
        if bound := self._state.bindings.get(key):
            self.bindings[key] = bound
        while key not in self.bindings and (seen := next(self._unseen, None)):
            self.bindings.setdefault(seen.key, seen)
        return is_listed(self, self._draft, trigger)

    def _accounts(self, start: int) -> Iterator[Binding]:
        table = self._state.tables.triggers
        query = table.select.order_by(table.c.position).limit(2_000)
        while page := self._state.connection.scalars(query.where(table.c.position >= start)).all():
            for trigger in map(table.decode, page):
                binds = not (trigger.backfilled or trigger.notice)
                if binds and trigger.sender_id and (entry := list_entry(self._draft, trigger)):
                    yield Binding(key=binding_key(*entry), account=trigger.sender_id, since=trigger.position)
            start = trigger.position + 1


class Rejudge:
    """Which Tickets were on a Thread, and which messages they owned, stays as it was recorded."""

    def __init__(self, state: Snapshot, draft: Policy, *, has_model: bool, start: int) -> None:
        """`draft` is canonical. `start` is the position of the first Trigger that is replayed."""
        self._state, self._draft, self._has_model = state, draft, has_model
        self._bindings = _DraftBindings(state, draft, start)
        self._gate: Callable[[GateInputs], GateResult] = lru_cache(4_096)(lambda inputs: gate(inputs, draft))
        self._kinship: Callable[[str | None], _Kinship] = cache(self._compare)

    def __call__(
        self, position: int, made: DecisionMade, trigger: Trigger, text: Callable[[], str]
    ) -> Verdict | Unknown:
        """`text` raises Erased if the message was redacted."""
        if made.reason in ("withdrawn", "already_handled", "restored"):
            return verdict_of(made)
        kinship, inputs = self._kinship(made.policy), made.inputs
        if (listed := self._listed(kinship.policy, inputs, trigger)) != inputs.listed:
            inputs = replace(inputs, listed=listed)
        if trigger.recalled:
            # It was recalled only afterwards, or the Decision would say so.
            trigger = replace(trigger, recalled=False)
        candidate = Candidate(trigger, self._draft, inputs, self._gate(inputs))
        strength = candidate.gate.strength
        if strength and (trigger.stop or made.outcome == "stop"):
            return self._as_stop(position, made, candidate)
        if reason := settled_by_host(candidate):
            return Verdict("ignore", reason, strength)
        by_model = made.model is not None or made.reason == "daily_limit"
        same_rules = kinship.same_for_a_model if by_model else kinship.same_for_keywords
        if strength == made.gate.strength and (strength == "explicit" or same_rules):
            return self._as_assessed(made, candidate, kinship.policy)
        if by_model or (self._has_model and not _reached_a_router(made, kinship.policy)):
            return "needs_assessment"
        try:
            failure, matched = built_in_route(
                candidate, lambda: as_seen(trigger, text()), lambda: bool(self._live_tickets(trigger, position))
            )
        except Erased:
            return "redacted"
        if failure is None:
            return _pass(candidate, matched)
        return "needs_assessment" if failure[0] == "unavailable" else Verdict(*failure, strength)

    def _compare(self, hash: str | None) -> _Kinship:
        policy = self._state.policy(hash)
        before, after = judged_by(policy), judged_by(self._draft)
        kept = all(name in before and before[name].text == rule.text for name, rule in after.items())
        return _Kinship(policy, before == after, kept)

    def _listed(self, recorded: Policy, inputs: GateInputs, trigger: Trigger) -> bool:
        entry = list_entry(self._draft, trigger)
        if entry is None:
            return False
        # A name that both list has the binding that it had then, and the record already reflects that.
        return (
            inputs.listed if list_entry(recorded, trigger) else self._bindings.is_listed(trigger, binding_key(*entry))
        )

    def _as_stop(self, position: int, made: DecisionMade, candidate: Candidate) -> Verdict:
        trigger, strength = candidate.trigger, candidate.gate.strength
        if strength != "explicit":
            return Verdict("ignore", "stop_not_explicit", strength)
        if made.gate.strength == "explicit":
            return verdict_of(made)
        if any(not trigger.stop_tickets or id in trigger.stop_tickets for id in self._live_tickets(trigger, position)):
            return Verdict("stop", None, strength)
        return Verdict("ignore", "nothing_to_stop", strength)

    def _as_assessed(self, made: DecisionMade, candidate: Candidate, recorded: Policy) -> Verdict | Unknown:
        """The router's answer stands. What the host makes of it may not."""
        strength, enabled = candidate.gate.strength, self._draft.enabled_rules
        matched = tuple(name for name in made.rules if name in enabled)
        if made.would_accept or made.outcome == "accept":
            passes = matched or strength == "explicit"
            return _pass(candidate, matched) if passes else Verdict("ignore", "no_rule_matched", strength)
        if made.reason == "attach_refused" and strength == "inferred":
            # A rule that now acts might let the attach through, and where that leads only a router can say.
            acted = acting_rules(made.inputs, recorded, made.rules)
            if acting_rules(candidate.inputs, self._draft, matched) and not acted:
                return "needs_assessment"
        return Verdict(made.outcome, made.reason, strength, matched)

    def _live_tickets(self, trigger: Trigger, position: int) -> list[str]:
        """Those whose own Thread the Trigger's was, just before `position`."""
        if trigger.backfilled:
            return []
        thread, found = self._state.thread(trigger.thread), []
        for id in thread.owners:
            live, own = True, False
            for at_position, _, event in self._state.log.about(id):
                if at_position >= position:
                    break
                if isinstance(event, events.TicketEnded | events.TicketResumed):
                    live = isinstance(event, events.TicketResumed)
                elif isinstance(event, events.SubscriptionAdded) and event.thread in thread.names:
                    own = event.role != "followed"
            if live and own:
                found.append(id)
        return found


def _reached_a_router(made: DecisionMade, recorded: Policy) -> bool:
    return made.gate.strength == "explicit" or (made.gate.strength == "inferred" and bool(recorded.enabled_rules))


def _pass(candidate: Candidate, matched: tuple[str, ...]) -> Verdict:
    if only_observed(candidate.inputs, candidate.gate, candidate.policy, matched):
        return Verdict("ignore", "observed", candidate.gate.strength, matched)
    return Verdict("accept", None, candidate.gate.strength, matched)
