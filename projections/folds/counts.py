"""Keeps the running counts. A message that is judged again or labelled is taken out of them, and then put back."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from eventlog.arrivals import twin_key
from eventlog.instants import Instant
from projections.records import (
    ANY_RULE,
    HISTORY_PERIOD,
    Dated,
    Decision,
    JudgedTrigger,
    MessageClass,
    PolicyVersion,
    RuleCounts,
    Trigger,
    counted_judgment,
    day_key,
)
from projections.working_set import WorkingSet


def expect_judging(state: WorkingSet, triggers: Sequence[Trigger]) -> None:
    """Lets the Decisions on these Triggers be counted with a few queries, instead of some for each."""
    state.thread_matches.expect(trigger.thread for trigger in triggers)
    if state.global_state.has_history:
        state.triggers.expect(twin_key(trigger.key) for trigger in triggers)


def note_day(state: WorkingSet, dated: Dated, at: Instant, number: int) -> None:
    day = state.day_ranges.edit_or_add(day_key(dated, at))
    day.first, day.last = day.first or number, number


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
    outcomes[decision.outcome] = outcomes.get(decision.outcome, 0) + 1
    if decision.would_accept:
        outcomes["would_accept"] = outcomes.get("would_accept", 0) + 1
    if earlier:
        count_message(state, earlier, -1)
        count_message(state, [*earlier, JudgedTrigger(decision, trigger)], +1)
    elif decision.policy:
        version = state.policies[decision.policy]
        _count(state, version.groups, version, decision, trigger, +1)
        _offer_for_labelling(version, decision)
    # An old message that was judged again says nothing of how much traffic the later version saw.
    if decision.policy and decision.previous is None:
        _extend_period(state, state.policies[decision.policy], trigger)


def _extend_period(state: WorkingSet, version: PolicyVersion, trigger: Trigger) -> None:
    periods = state.rule_counts.edit_or_add(version.groups[0]).periods.setdefault(trigger.source, {})
    period, sent = HISTORY_PERIOD if trigger.backfilled else state.global_state.policy_position, trigger.sent_at
    first, last = periods.get(period) or (sent, sent)
    periods[period] = (sent, last) if sent < first else (first, sent) if sent > last else (first, last)


def count_message(state: WorkingSet, judgments: list[JudgedTrigger], sign: int) -> None:
    """In each group, one Decision stands for all that were made on the message under that group."""
    if sign < 0:
        for each in judgments:
            state.decisions.edit(each.decision.number).label_queue = None
    groups = _by_group(state, judgments)
    for group, its in groups.items():
        counted, trigger = counted_judgment(its)
        version, first_time = state.policies[counted.policy or ""], any(not each.decision.previous for each in its)
        _count(state, (group,), version, counted, trigger, sign, first_time=first_time)
    if groups and sign > 0:
        for one, _ in its if len(its) > 1 else ():
            state.decisions.edit(one.number).counted_as = counted.number if one.trigger != counted.trigger else None
        # A label on another of its Decisions might not count.
        if counted.label is None:
            _offer_for_labelling(version, state.decisions.edit(counted.number))


def _by_group(state: WorkingSet, judgments: list[JudgedTrigger]) -> dict[str, list[JudgedTrigger]]:
    """The groups, with the judgments made under them. The rules of the latest judgment come last."""
    groups: dict[str, list[JudgedTrigger]] = {}
    for each in judgments:
        for group in state.policies[each.decision.policy].groups if each.decision.policy else ():
            groups[group] = [*groups.pop(group, ()), each]
    return groups


def _count(
    state: WorkingSet,
    groups: Sequence[str],
    version: PolicyVersion,
    decision: Decision,
    trigger: Trigger,
    sign: int,
    first_time: bool = True,
) -> None:
    kind = decision.kind
    key = _class_key(kind, decision.label, decision.outcome, decision.rules, version.trial)
    for group in groups:
        counts = state.rule_counts.edit_or_add(group)
        counts.messages[key] = counts.messages.get(key, 0) + sign
        if kind == "matched":
            if first_time:
                _count_thread(state, counts, trigger, (ANY_RULE, *decision.rules), sign)
        elif decision.would_accept:
            _count_thread(state, counts, trigger, (), sign)


@lru_cache(1_024)
def _class_key(kind: str, label: str | None, outcome: str, rules: tuple[str, ...], trial: tuple[str, ...]) -> str:
    return msgspec.json.encode(MessageClass.of(kind, label, outcome, rules, trial)).decode()


def _count_thread(state: WorkingSet, counts: RuleCounts, trigger: Trigger, rules: Sequence[str], sign: int) -> None:
    """Without rules, the message is a backfilled request."""
    group, sent, source = counts.group, trigger.sent_at, trigger.source
    thread = state.thread_matches.edit_or_add(trigger.thread)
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


def _offer_for_labelling(version: PolicyVersion, decision: Decision) -> None:
    if decision.kind == "matched":
        decision.label_queue = f"{version.groups[1]} {decision.rules_json}"
    elif decision.kind == "unmatched":
        decision.label_queue = f"{version.groups[1]} []"
