"""One recorded Decision, judged again under a draft by the Engine's own functions."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from eventlog import events
from eventlog.events import DecisionMade, GateInputs, GateResult
from eventlog.places import settings_at
from eventlog.policy import Policy, as_listed, is_forge_team
from eventlog.vocabulary import DecisionOutcome, DecisionReason, ListName, Strength
from mandated.engine.authority.gate import acting_rules, gate, only_observed
from mandated.engine.authority.names import entry_by_name, forge_teams_of, owns_name
from mandated.engine.authority.senders import LIST_OF, list_entry
from mandated.engine.intake.decisions import Candidate, settled_by_host
from mandated.engine.intake.evals import built_in_route
from mandated.engine.work.visibility import as_seen
from projections.queries.lists import triggers_from
from projections.records import Binding, Trigger, binding_key, judged_by
from projections.snapshot import Snapshot

Undecidable = Literal["needs_assessment", "redacted"]


class Judgement(msgspec.Struct, gc=False):
    """What a Decision came to, or what it would come to under the draft."""

    outcome: DecisionOutcome
    reason: DecisionReason | None
    strength: Strength | None
    rules: tuple[str, ...] = ()
    would_accept: bool = False

    def __post_init__(self) -> None:
        self.would_accept = self.reason == "observed"


def judgement_of(made: DecisionMade) -> Judgement:
    return Judgement(made.outcome, made.reason, made.gate.strength, made.rules)


class _TextErased(Exception):
    """The text that the keywords would be looked for in was redacted."""


class _RuleComparison(NamedTuple):
    """Whether a router's answer under a recorded policy still holds under the draft."""

    same_for_keywords: bool
    same_for_a_model: bool
    """A model reads only the rules' texts, and judges each. So removing a rule does not change its other answers."""


class _DraftBindings:
    """The accounts that the draft's names would have: those bound today, or else the first seen from `start` on."""

    def __init__(self, state: Snapshot, draft: Policy, start: int) -> None:
        self.bindings: dict[str, Binding] = {}
        self._state, self._draft = state, draft
        self._unseen = self._accounts(start)

    def owns_name(self, trigger: Trigger, list: ListName) -> bool:
        key = binding_key(trigger.source, list, as_listed(trigger.sender or "", list))
        if bound := self._state.bindings.get(key):
            self.bindings[key] = bound
        while key not in self.bindings and (seen := next(self._unseen, None)):
            self.bindings.setdefault(seen.key, seen)
        return owns_name(self, trigger, list)

    def _accounts(self, start: int) -> Iterator[Binding]:
        for trigger in triggers_from(self._state, start):
            binds = not (trigger.backfilled or trigger.notice)
            if binds and trigger.sender_id and (entry := list_entry(self._draft, trigger)):
                yield Binding(key=binding_key(*entry), account=trigger.sender_id, since=trigger.position)


class DraftJudge:
    """It takes from the log which Tickets were on a Thread and which messages they owned, whatever the draft says."""

    def __init__(self, state: Snapshot, draft: Policy, *, has_model: bool, start: int) -> None:
        """`draft` is canonical. `start` is the position of the first Trigger that is replayed."""
        self._state, self._draft, self._has_model = state, draft, has_model
        self._bindings = _DraftBindings(state, draft, start)
        self._gate: Callable[[GateInputs], GateResult] = lru_cache(4_096)(lambda inputs: gate(inputs, draft))
        self._comparison: Callable[[str | None, str, str], _RuleComparison] = lru_cache(4_096)(self._compare)

    def __call__(
        self, position: int, made: DecisionMade, trigger: Trigger, body: bytes | None
    ) -> Judgement | Undecidable:
        """`body` is the message's text, or None if it was redacted."""
        if made.reason in ("withdrawn", "already_handled", "restored"):
            return judgement_of(made)
        recorded, inputs = self._state.policy(made.policy), made.inputs
        # Release 0.1 recorded no place, and applying the draft would end the hold on a renamed repository.
        if inputs.former_place or inputs.former_works_in or (trigger.place and not inputs.place):
            inputs = replace(inputs, place=inputs.place or trigger.place, former_place=None, former_works_in=None)
        if (listed := self._listed(recorded, made.inputs, inputs.policy_place, trigger)) != inputs.listed:
            inputs = replace(inputs, listed=listed)
        if trigger.recalled:
            # It was recalled only afterwards, or the Decision would say so.
            trigger = replace(trigger, recalled=False)
        candidate = Candidate(trigger, self._draft, inputs, self._gate(inputs))
        strength = candidate.gate.strength
        if strength and (trigger.stop or made.outcome == "stop"):
            return self._as_stop(position, made, candidate)
        if reason := settled_by_host(candidate):
            return Judgement("ignore", reason, strength)
        by_model = made.model is not None or made.reason == "daily_limit"
        comparison = self._comparison(made.policy, made.inputs.policy_place, inputs.policy_place)
        same_rules = comparison.same_for_a_model if by_model else comparison.same_for_keywords
        if strength == made.gate.strength and (strength == "explicit" or same_rules):
            return self._as_assessed(made, candidate, recorded)
        if by_model or (self._has_model and not _reached_a_router(made, recorded)):
            return "needs_assessment"
        try:
            failure, matched = built_in_route(
                candidate, lambda: _visible_text(trigger, body), lambda: bool(self._live_tickets(trigger, position))
            )
        except _TextErased:
            return "redacted"
        if failure is None:
            return _accept_or_observe(candidate, matched)
        return "needs_assessment" if failure[0] == "unavailable" else Judgement(*failure, strength)

    def _compare(self, hash: str | None, place_then: str, place: str) -> _RuleComparison:
        before = judged_by(settings_at(self._state.policy(hash), place_then).policy)
        after = judged_by(settings_at(self._draft, place).policy)
        kept = all(name in before and before[name].text == rule.text for name, rule in after.items())
        return _RuleComparison(before == after, kept)

    def _listed(self, recorded: Policy, inputs: GateInputs, place: str, trigger: Trigger) -> bool:
        """What the Decision shows about the sender still holds. For the rest, today's accounts and members count."""
        if (list := LIST_OF.get(trigger.sender_kind)) is None:
            return False
        entries = getattr(settings_at(self._draft, place), list)
        then = getattr(settings_at(recorded, inputs.policy_place), list)
        by_forge = inputs.team is not None and is_forge_team(inputs.team)
        if entry_by_name(self._draft, entries, trigger, list):
            # If both policies list the name, it keeps the account that it had then.
            known = entry_by_name(recorded, then, trigger, list)
            if (inputs.listed and not by_forge) if known else self._bindings.owns_name(trigger, list):
                return True
        teams = (team for team in forge_teams_of(self._state, trigger) if inputs.listed or team not in then)
        return (by_forge and inputs.team in entries) or any(team in entries for team in teams)

    def _as_stop(self, position: int, made: DecisionMade, candidate: Candidate) -> Judgement:
        trigger, strength = candidate.trigger, candidate.gate.strength
        if strength != "explicit":
            return Judgement("ignore", "stop_not_explicit", strength)
        if made.gate.strength == "explicit":
            return judgement_of(made)
        if any(not trigger.stop_tickets or id in trigger.stop_tickets for id in self._live_tickets(trigger, position)):
            return Judgement("stop", None, strength)
        return Judgement("ignore", "nothing_to_stop", strength)

    def _as_assessed(self, made: DecisionMade, candidate: Candidate, recorded: Policy) -> Judgement | Undecidable:
        """The router's answer still holds, but the draft may lead to another Decision from it."""
        strength, enabled = candidate.gate.strength, candidate.enabled_rules
        matched = tuple(name for name in made.rules if name in enabled)
        if made.would_accept or made.outcome == "accept":
            if matched or strength == "explicit":
                return _accept_or_observe(candidate, matched)
            return Judgement("ignore", "no_rule_matched", strength)
        if made.reason == "attach_refused" and strength == "inferred":
            # A rule that now acts might let the attach through, and where that leads only a router can say.
            acted = acting_rules(made.inputs, recorded, made.rules)
            if acting_rules(candidate.inputs, self._draft, matched) and not acted:
                return "needs_assessment"
        return Judgement(made.outcome, made.reason, strength, matched)

    def _live_tickets(self, trigger: Trigger, position: int) -> list[str]:
        """The Tickets that were live and owned the Trigger's Thread, just before `position`."""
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


def _visible_text(trigger: Trigger, body: bytes | None) -> str:
    if body is None:
        raise _TextErased
    return as_seen(trigger, body.decode(errors="replace"))


def _reached_a_router(made: DecisionMade, recorded: Policy) -> bool:
    rules = settings_at(recorded, made.inputs.policy_place).policy.enabled_rules
    return made.gate.strength == "explicit" or (made.gate.strength == "inferred" and bool(rules))


def _accept_or_observe(candidate: Candidate, matched: tuple[str, ...]) -> Judgement:
    if only_observed(candidate.inputs, candidate.gate, candidate.policy, matched):
        return Judgement("ignore", "observed", candidate.gate.strength, matched)
    return Judgement("accept", None, candidate.gate.strength, matched)
