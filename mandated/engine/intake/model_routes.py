"""Checks and applies a model's answer. The model only proposes routes; the Engine decides."""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import msgspec
from msgspec.structs import replace

from eventlog import events
from eventlog.policy import Policy
from eventlog.texts import REDACTED
from eventlog.vocabulary import DecisionReason, EvalFailure
from mandated.assessment.routes import Assessment, Card, Route, Routing
from mandated.assessment.words import count_words
from mandated.engine.authority.gate import acting_rules
from mandated.engine.intake.cards import within_reach
from mandated.engine.intake.decisions import Candidate, decide, decide_pass, through_gate
from mandated.engine.intake.evals import next_candidate
from mandated.engine.intake.lanes import queued_in
from mandated.engine.intake.stops import decide_stop
from mandated.engine.state import Events, State
from mandated.engine.work.replies import respond
from mandated.engine.work.routing import is_owned, message_input
from mandated.engine.work.tickets import take_later_triggers
from projections.records import Ticket, Trigger

_ATTEMPTS: Final = 3
_NOTE_WORDS: Final = 30
_NOTE_CHARACTERS: Final = 600


class _NoRoute(NamedTuple):
    reason: EvalFailure
    problem: str


def apply_routing(state: State, cards: Sequence[Card], routing: Routing, asked_under: int) -> Events:
    """`asked_under` is the position of the policy that the cards were made under."""
    voided = asked_under != state.global_state.policy_position or state.global_state.paused
    if any(_shows_erased_text(state, card) for card in cards):
        routing, voided = replace(routing, shown={}, routes=()), True
    shown = tuple(_store_card(state, card, routing) for card in cards)
    yield events.ModelCalled(
        model=routing.model,
        prompts=routing.prompts,
        cards=shown,
        requests=routing.requests,
        tokens=routing.tokens,
        failure=routing.failure,
        problem=routing.problem,
        voided=voided,
        strangers=tuple(sorted({account for card in cards for account in card.strangers})),
    )
    if voided:
        return
    call = state.position
    for card, kept in zip(cards, shown, strict=True):
        record = events.ModelRecord(
            call=call,
            model=routing.model,
            prompts=routing.prompts,
            card=kept.card,
            routes=kept.routes,
            tokens=routing.tokens,
        )
        yield from _apply_card(state, card, routing, record)


def give_up(state: State, card: Card, reason: DecisionReason) -> Events:
    """Decide the card's candidates as `unavailable`, without asking the model."""
    for trigger in _queued_through(state, card):
        if trigger.waiting and (candidate := (yield from next_candidate(state, trigger))):
            yield from _unavailable(state, candidate, reason)
        if trigger.unscreened:
            yield events.TriggerScreened(trigger=trigger.key, failure=reason)


def _queued_through(state: State, card: Card) -> Sequence[Trigger]:
    """What still waits in the card's lane, up to its last candidate."""
    last = _triggers_on(state, card)[-1]
    return queued_in(state, card.thread, after=card.ahead_from - 1, before=last.position + 1)


def _in_order(state: State, card: Card) -> Iterator[Trigger]:
    """Like `_queued_through`, but it starts again when a stop has put earlier messages back in the queue."""
    releases = state.global_state.releases
    for trigger in _queued_through(state, card):
        yield trigger
        if state.global_state.releases != releases:
            yield from _in_order(state, card)
            return


def _triggers_on(state: State, card: Card) -> list[Trigger]:
    return [state.triggers[candidate.message.trigger] for candidate in card.candidates]


def _shows_erased_text(state: State, card: Card) -> bool:
    """Whether something on the card has been recalled or redacted since. Storing the card would bring it back."""
    quoted: list[tuple[int, str | None]] = []
    for summary in card.tickets:
        ticket = state.tickets[summary.ticket]
        quoted.append((state.triggers[ticket.mandate.trigger].text, summary.request))
        if ticket.report:
            quoted.append((ticket.report.summary, summary.latest_report))
    # A copy of the opening post is not a Trigger of its own.
    recalled = any(trigger.recalled for message in card.messages if (trigger := state.triggers.get(message.trigger)))
    if opening := state.thread(card.thread).opening:
        copy = state.triggers[opening].opening_post
        quoted += [(copy.text.id, message.text) for message in card.history if copy and message.trigger == copy.key]
    return recalled or any(shown != REDACTED == state.text(id) for id, shown in quoted)


def _store_card(state: State, card: Card, routing: Routing) -> events.CardShown:
    keys = [candidate.message.trigger for candidate in card.candidates]
    routes = [route for route in routing.routes if route.trigger in keys]
    requests = [state.tickets[summary.ticket].mandate.trigger for summary in card.tickets]
    return events.CardShown(
        thread=card.thread,
        card=state.keep(routing.shown.get(card.thread, "")),
        routes=state.keep(msgspec.json.encode(routes).decode()) if routes else None,
        quotes=tuple(dict.fromkeys([*keys, *(message.trigger for message in card.history), *requests])),
    )


def _apply_card(state: State, card: Card, routing: Routing, record: events.ModelRecord) -> Events:
    asked = {candidate.message.trigger for candidate in card.candidates}
    # Routes count only for what waited when it was shown: a message handed back meanwhile needs a fresh look.
    routed = {candidate.message.trigger for candidate in card.candidates if not candidate.owned_by}
    for trigger in _in_order(state, card):
        if trigger.waiting:
            candidate = yield from next_candidate(state, trigger)
            if candidate is None:
                continue
            if trigger.key not in routed or candidate.gate.strength != card.strength:
                break
            routed.remove(trigger.key)
            yield from _apply_to_candidate(state, candidate._replace(model=record), card, routing)
            if trigger.waiting:
                break
        elif trigger.unscreened and trigger.key in asked and card.strength == "explicit":
            asked.remove(trigger.key)
            yield from _check_for_stop(state, through_gate(state, trigger)._replace(model=record), routing)


def _check_for_stop(state: State, candidate: Candidate, routing: Routing) -> Events:
    """For a message that a Ticket owns, only the answer `stop` counts. A failed call is tried again."""
    trigger = candidate.trigger
    stop = next((route for route in routing.routes if route.trigger == trigger.key), None)
    failure = routing.failure or ("bad_assessment" if trigger.key in routing.malformed and not stop else None)
    if failure and trigger.failures + 1 < _ATTEMPTS:
        problem = routing.problem or f"its route did not fit the schema: {routing.malformed.get(trigger.key)}"
        yield events.EvalFailed(trigger=trigger.key, reason=failure, problem=problem)
        return
    yield events.TriggerScreened(trigger=trigger.key, failure=failure)
    if stop and stop.action == "stop" and is_owned(state, trigger) and not trigger.recalled:
        yield from decide_stop(state, candidate, [stop.ticket] if stop.ticket else [])


def _apply_to_candidate(state: State, candidate: Candidate, card: Card, routing: Routing) -> Events:
    route = _first_valid_route(candidate, routing)
    if isinstance(route, _NoRoute):
        if candidate.trigger.failures + 1 < _ATTEMPTS:
            yield events.EvalFailed(trigger=candidate.trigger.key, reason=route.reason, problem=route.problem)
        else:
            yield from _unavailable(state, candidate, route.reason)
        return
    matched: tuple[str, ...] = ()
    to_ignore: DecisionReason | None = None
    if candidate.gate.strength == "inferred":
        matched = _matched_rules(route.assessment, candidate.flat_policy) if route.assessment else ()
        to_ignore = _reason_to_ignore(route.assessment, matched, card)
    if route.action == "stop":
        yield from decide_stop(state, candidate, [route.ticket] if route.ticket else [])
    elif route.action != "ignore" and not to_ignore and candidate.trigger.key in routing.too_long:
        yield from _unavailable(state, candidate, "too_long")
    elif route.action == "attach":
        yield from _attach(state, candidate, route, () if to_ignore else matched)
    elif route.action == "ignore" or to_ignore:
        yield decide(state, candidate, "ignore", to_ignore or "no_request", rules=matched)
    else:
        yield from decide_pass(state, candidate, matched, route.note)


def _first_valid_route(candidate: Candidate, routing: Routing) -> Route | _NoRoute:
    if routing.failure:
        return _NoRoute(routing.failure, routing.problem or routing.failure)
    key, problem = candidate.trigger.key, None
    for route in routing.routes:
        if route.trigger == key:
            if not (wrong := _what_is_wrong(route, candidate)):
                return route
            problem = problem or wrong
    if problem is None:
        malformed = routing.malformed.get(key)
        problem = f"its route did not fit the schema: {malformed}" if malformed else "the answer had no route for it"
    return _NoRoute("bad_assessment", problem)


def _what_is_wrong(route: Route, candidate: Candidate) -> str | None:
    if route.note and (len(route.note) > _NOTE_CHARACTERS or count_words(route.note) > _NOTE_WORDS):
        return f"its note was over {_NOTE_WORDS} words"
    if route.action in ("accept", "attach") and candidate.gate.strength == "inferred":
        judged = {verdict.rule for verdict in route.assessment.rules} if route.assessment else set()
        if missing := [name for name in candidate.enabled_rules if name not in judged]:
            return f"its assessment did not judge every enabled rule; missing: {', '.join(missing)}"
    return None


def _matched_rules(assessment: Assessment, policy: Policy) -> tuple[str, ...]:
    """A rule that was judged twice matches only if both verdicts say so."""
    verdicts = {(verdict.rule, verdict.matched) for verdict in assessment.rules}
    return tuple(name for name in policy.enabled_rules if (name, True) in verdicts and (name, False) not in verdicts)


def _reason_to_ignore(assessment: Assessment | None, matched: tuple[str, ...], card: Card) -> DecisionReason | None:
    if assessment is None:
        return "ignored_from_card"
    if not assessment.direction_settled:
        return "direction_unsettled"
    if not matched:
        return "no_rule_matched"
    said = [message.text for message in card.messages]
    quoted = [quotation.strip() for quotation in assessment.evidence]
    if not quoted or not all(quotation and any(quotation in text for text in said) for quotation in quoted):
        return "no_evidence"
    return None


def _attach(state: State, candidate: Candidate, route: Route, passed: tuple[str, ...]) -> Events:
    trigger = candidate.trigger
    ticket = state.tickets.get(route.ticket) if route.ticket and route.ticket.isprintable() else None
    thread = state.thread(trigger.thread).key
    if ticket is None or not _may_attach(state, candidate, ticket, passed):
        yield decide(state, candidate, "ignore", "attach_refused", rules=passed)
        if candidate.gate.strength == "explicit" and not trigger.backfilled:
            words = "This seems to belong to existing work, but cannot be added to it. Ask for it as a new request."
            yield respond(state, None, trigger, "attention", words)
        return
    role = ticket.threads[thread] if ticket.owns_thread(thread) else "attached"
    yield events.SubscriptionAdded(
        ticket=ticket.id, thread=thread, role=role, trigger=trigger.key, model=candidate.model
    )
    if ticket.id in trigger.inputs:
        yield events.InputReleased(ticket=ticket.id, input=trigger.inputs[ticket.id], trigger=trigger.key)
    note = state.keep(route.note) if route.note else None
    yield replace(message_input(state, candidate.policy, ticket, trigger, owned=True), text=note)
    yield from take_later_triggers(state, ticket, trigger)


def _may_attach(state: State, candidate: Candidate, ticket: Ticket, passed: tuple[str, ...]) -> bool:
    trigger = candidate.trigger
    thread = state.thread(trigger.thread)
    if trigger.backfilled or not trigger.ownable or not ticket.live:
        return False
    if ticket.id in trigger.handed_back_by or set(thread.names) & set(ticket.unrelated):
        return False
    passes = candidate.gate.strength == "explicit" or bool(acting_rules(candidate.inputs, candidate.policy, passed))
    return passes and within_reach(state, candidate, ticket)


def _unavailable(state: State, candidate: Candidate, reason: DecisionReason) -> Events:
    decision = decide(state, candidate, "unavailable", reason)
    yield decision
    if candidate.gate.strength == "explicit" and not candidate.trigger.backfilled:
        words = f"This could not be judged, so no work has started. An operator can try again ({decision.decision})."
        yield respond(state, None, candidate.trigger, "attention", words)
