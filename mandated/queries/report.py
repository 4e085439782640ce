"""How well the rules do, and what `auto` would bring."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Final, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from eventlog.events import PolicyChanged
from eventlog.policy import Policy, Rule
from mandated.engine.intake.receiving import backfill_key
from mandated.queries.figures import Figures, passed
from mandated.queries.listings import DecisionFilter, is_sender
from mandated.queries.proportions import CONFIDENCE
from mandated.queries.shapes import Json
from projections.records import Decision, Trigger
from projections.snapshot import Snapshot

_HISTORY: Final = 0
"""The number of the stretch that backfilled messages make. Each application of a policy starts another."""


class _Judged(NamedTuple):
    decision: Decision
    trigger: Trigger


def report(state: Snapshot, wanted: DecisionFilter) -> Json:
    """The figures for each version of the policy, and for all those together that have the rules now in force.

    `since` and `until` go by when a message was sent. `rule` chooses rows, and `limit` the latest Decisions. Filters on
    the result, such as `outcome` or `label`, would skew the figures and are not applied.
    """
    changes = [each for each in state.log.about("policy") if state.through is None or each.position <= state.through]
    policies = {event.hash: event.policy for *_, event in changes if isinstance(event, PolicyChanged)}
    policies = {hash: policy for hash, policy in policies.items() if hash.startswith((wanted.policy or "").lower())}
    applied_at, in_force = [change.position for change in changes], state.policy(state.global_state.policy)
    alike = [hash for hash, policy in policies.items() if judged_by(policy) == judged_by(in_force)]
    versions: defaultdict[str, Figures] = defaultdict(Figures)
    together = Figures()

    def count(figures: Figures, hashes: Sequence[str], judgments: list[_Judged]) -> None:
        # An old message that was judged again says nothing of how much traffic the later version saw.
        firsts = {each.trigger.key: each for each in reversed(judgments)}.values()
        seen = [each for each in firsts if each.decision.policy in hashes]
        for decision, trigger in seen:
            figures.saw(trigger, _HISTORY if trigger.backfilled else bisect(applied_at, decision.position))
        decision, trigger = _counted([each for each in judgments if each.decision.policy in hashes])
        figures.add(decision, trigger, policies[decision.policy or ""], in_rate=bool(seen))

    for judgments in _by_message(state, wanted):
        hashes = {hash for each in judgments if (hash := each.decision.policy) and hash in policies}
        for hash in hashes:
            count(versions[hash], (hash,), judgments)
        if len(alike) > 1 and not hashes.isdisjoint(alike):
            count(together, alike, judgments)

    def rules(policy: Policy) -> list[str]:
        return [name for name in policy.enabled_rules if wanted.rule in (None, name)]

    pooled = [hash for hash in alike if hash in versions]
    return {
        "confidence": CONFIDENCE,
        "policies": [
            {"policy": hash, "mode": policy.mode, "in_force": hash == state.global_state.policy}
            | versions[hash].json(rules(policy))
            for hash, policy in policies.items()
            if hash in versions
        ],
        "rules_in_force": {"policies": pooled} | together.json(rules(in_force)) if len(pooled) > 1 else None,
    }


def judged_by(policy: Policy) -> dict[str, Rule]:
    """All of the rules that bears on whether a message matches."""
    return {name: replace(rule, trial=False, process=None) for name, rule in policy.enabled_rules.items()}


def _by_message(state: Snapshot, wanted: DecisionFilter) -> Iterator[list[_Judged]]:
    """Each message's Decisions, oldest first: on the live Trigger, and on its backfilled copy."""
    decisions, triggers = state.tables.decisions, state.tables.triggers
    c = triggers.c
    after_source = sa.func.length(c.source) + sa.case((c.backfilled, len(backfill_key(":"))), else_=1)
    message = (c.source + ":" + sa.func.substr(c.key, after_source + 1, type_=sa.Text)).label("message")
    query = sa.select(message, decisions.c.record, c.record).join_from(
        decisions.table, triggers.table, c.key == decisions.c.trigger
    )
    if wanted.limit:
        query = query.where(decisions.c.number > state.global_state.decisions - wanted.limit)
    if wanted.source:
        query = query.where(c.source == wanted.source)
    if wanted.backfilled is not None:
        query = query.where(c.backfilled == wanted.backfilled)
    if wanted.thread:
        query = query.where(c.thread.in_(state.thread(wanted.thread).names))
    with state.connection.execute(
        query.order_by(message, decisions.c.number).execution_options(yield_per=1_000)
    ) as rows:
        for _, copies in groupby(rows, key=lambda row: row[0]):
            judgments = [_Judged(decisions.decode(row[1]), triggers.decode(row[2])) for row in copies]
            trigger = judgments[0].trigger
            if wanted.covers(trigger.sent_at) and is_sender(wanted.sender, trigger.sender, trigger.sender_id):
                yield judgments


def _counted(judgments: list[_Judged]) -> _Judged:
    """The latest on the live Trigger, or else on the copy. A label holds for every Decision that came out the same."""
    if len(judgments) == 1:
        return judgments[0]
    decision, trigger = max(judgments, key=lambda each: (not each.trigger.backfilled, each.decision.number))
    same = (each for each, _ in reversed(judgments) if (passed(each), each.rules) == (passed(decision), decision.rules))
    label = decision.label or next((each.label for each in same if each.label), None)
    return _Judged(replace(decision, label=label), trigger)


def would_accept_series(state: Snapshot, days: int) -> Json:
    """For each of the last UTC days up to today, how many messages sent on it each rule would have accepted.

    Where a Source's day was both heard live and backfilled, the larger of the two counts stands.
    """
    today = datetime.now(UTC).date()
    dates = [(today - timedelta(days=back)).isoformat() for back in reversed(range(days))]
    series = {name: [0] * days for name in state.policy(state.global_state.policy).enabled_rules}
    state.would_accepts.prefetch(dates)
    for index, tally in enumerate(map(state.would_accepts.get, dates)):
        if tally is None:
            continue
        for source in tally.live | tally.backfilled:
            for rule, count in (Counter(tally.live.get(source)) | Counter(tally.backfilled.get(source))).items():
                series.setdefault(rule, [0] * days)[index] += count
    return {"days": dates, "rules": dict(sorted(series.items()))}
