"""Keeps the running counts. A message that is judged again or labelled is taken out of them, and then put back."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Final

import msgspec

from eventlog.arrivals import twin_key
from eventlog.instants import Instant
from projections.records import (
    ANY_RULE,
    HISTORY_PERIOD,
    Dated,
    DayRange,
    Decision,
    JudgedTrigger,
    MessageClass,
    RuleCounts,
    ThreadMatches,
    Trigger,
    counted_judgment,
    day_key,
    version_group,
)
from projections.working_set import WorkingSet

_as_key: Final[Callable[[MessageClass], str]] = lru_cache(1_024)(lambda each: msgspec.json.encode(each).decode())


def expect_judging(state: WorkingSet, triggers: Sequence[Trigger]) -> None:
    """Lets the Decisions on these Triggers be counted with a few queries, instead of some for each."""
    state.thread_matches.expect(trigger.thread for trigger in triggers)
    if state.global_state.has_history:
        state.triggers.expect(twin_key(trigger.key) for trigger in triggers)


def note_day(state: WorkingSet, dated: Dated, at: Instant, number: int) -> None:
    key = day_key(dated, at)
    day = state.day_ranges.get(key) or DayRange(key=key, first=number, last=number)
    day.last = number
    state.day_ranges.put(key, day)


def judgments_of(state: WorkingSet, trigger: Trigger) -> list[JudgedTrigger]:
    """All Decisions on the message, live or backfilled, oldest first."""
    twin = state.triggers.get(twin_key(trigger.key)) if state.global_state.has_history else None
    if trigger.decision is None and twin is None:
        return []
    found = []
    for copy in filter(None, (trigger, twin)):
        number = copy.decision
        while number:
            found.append(JudgedTrigger(state.decisions[number], copy))
            number = state.decisions[number].previous
    return sorted(found, key=lambda each: each.decision.number)


def count_decision(state: WorkingSet, decision: Decision, trigger: Trigger, earlier: list[JudgedTrigger]) -> None:
    note_day(state, "decision_made", decision.at, decision.number)
    note_day(state, "decision_sent", trigger.sent_at, decision.number)
    outcomes = state.global_state.outcomes
    for name in (decision.outcome, "would_accept") if decision.would_accept else (decision.outcome,):
        outcomes[name] = outcomes.get(name, 0) + 1
    # An old message that was judged again says nothing of how much traffic the later version saw.
    if decision.policy and decision.previous is None:
        periods = _counts(state, version_group(decision.policy)).periods.setdefault(trigger.source, {})
        period, sent = HISTORY_PERIOD if trigger.backfilled else state.global_state.policy_position, trigger.sent_at
        first, last = periods.get(period, (sent, sent))
        periods[period] = min(first, sent), max(last, sent)
    if earlier:
        count_message(state, earlier, -1)
    count_message(state, [*earlier, JudgedTrigger(decision, trigger)], +1)


def count_message(state: WorkingSet, judgments: list[JudgedTrigger], sign: int) -> None:
    if sign < 0:
        for each in judgments:
            state.decisions.edit(each.decision.number).label_queue = None
    parts = _by_group(state, judgments)
    for groups, its in parts:
        decision, trigger = counted_judgment(its)
        message = MessageClass.of(decision, state.policies[decision.policy or ""].trial)
        key = _as_key(message)
        for group in groups:
            counts = _counts(state, group)
            counts.messages[key] = counts.messages.get(key, 0) + sign
            if message.kind == "matched":
                if any(each.decision.previous is None for each in its):
                    _count_thread(state, counts, trigger, (ANY_RULE, *decision.rules), sign)
            elif decision.would_accept:
                _count_thread(state, counts, trigger, (), sign)
    if parts and sign > 0:
        _offer_for_labelling(state, group, its, decision, message.kind)


def _by_group(state: WorkingSet, judgments: list[JudgedTrigger]) -> list[tuple[tuple[str, ...], list[JudgedTrigger]]]:
    """The groups, with the judgments made under them. The rules of the latest judgment come last."""
    if len(judgments) == 1:
        hash = judgments[0].decision.policy
        return [((version_group(hash), state.policies[hash].rules_group), judgments)] if hash else []
    groups: dict[str, list[JudgedTrigger]] = {}
    for each in judgments:
        if hash := each.decision.policy:
            for group in (version_group(hash), state.policies[hash].rules_group):
                groups[group] = [*groups.pop(group, ()), each]
    return [((group,), its) for group, its in groups.items()]


def _counts(state: WorkingSet, group: str) -> RuleCounts:
    counts = state.rule_counts.get(group) or RuleCounts(group=group)
    state.rule_counts.put(group, counts)
    return counts


def _count_thread(state: WorkingSet, counts: RuleCounts, trigger: Trigger, rules: Sequence[str], sign: int) -> None:
    """Without rules, the message is a backfilled request."""
    group, sent, source = counts.group, trigger.sent_at, trigger.source
    thread = state.thread_matches.get(trigger.thread) or ThreadMatches(thread=trigger.thread)
    state.thread_matches.put(thread.thread, thread)
    for rule in thread.starting_work(group) if thread.matches else ():
        counts.threads[rule][source] -= 1
    for rule in rules:
        count, first = thread.matches.setdefault(group, {}).get(rule, (0, sent))
        thread.matches[group][rule] = count + sign, min(first, sent) if count else sent
    if not rules and sign > 0:
        thread.requested[group] = min(sent, thread.requested.get(group, sent))
    elif not rules and thread.requested.get(group) == sent:
        del thread.requested[group]
    for rule in thread.starting_work(group):
        by_source = counts.threads.setdefault(rule, {})
        by_source[source] = by_source.get(source, 0) + 1


def _offer_for_labelling(
    state: WorkingSet, group: str, judgments: list[JudgedTrigger], counted: Decision, kind: str
) -> None:
    """Only the Decision that stands for the message is offered, since a label on another might not count."""
    if len(judgments) > 1:
        for each, _ in judgments:
            state.decisions.edit(each.number).counted_as = counted.number if each.trigger != counted.trigger else None
    if counted.label is None and kind in ("matched", "unmatched"):
        rules = counted.rules_json if kind == "matched" else "[]"
        state.decisions.edit(counted.number).label_queue = f"{group} {rules}"
