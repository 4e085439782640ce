"""`report`: how well the rules do, and what `auto` would bring."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Final

from msgspec import Meta, Struct
from msgspec.structs import replace

from eventlog.events import PolicyChanged
from eventlog.policy import Policy, Rule
from eventlog.vocabulary import Mode
from mandated.engine.intake.receiving import backfill_key
from mandated.queries.answers import extend
from mandated.queries.figures import CONFIDENCE, Figures, Tally, passed
from mandated.queries.filters import Backfilled, Filter, Latest, PolicyHash, Sender, SourceName, is_sender
from projections.queries.lists import JudgedTrigger, decisions_by_message
from projections.snapshot import Snapshot

_HISTORY: Final = 0
"""The number of the period that all backfilled messages belong to. Each policy change starts another."""


class ReportFilter(Filter, frozen=True, kw_only=True):
    """Times are those at which messages were sent. A filter on outcomes or labels would skew the figures."""

    rule: Annotated[str | None, Meta(description="Only this rule's row.")] = None
    backfilled: Backfilled = None
    source: SourceName = None
    sender: Sender = None
    policy: PolicyHash = None
    limit: Latest = None


class VersionFigures(Figures):
    policy: str
    mode: Mode
    in_force: bool


class PooledFigures(Figures):
    policies: list[str]


class RulesReport(Struct):
    confidence: float
    policies: list[VersionFigures]
    rules_in_force: PooledFigures | None


class WouldAcceptSeries(Struct):
    days: list[str]
    rules: dict[str, list[int]]


def report(state: Snapshot, wanted: ReportFilter) -> RulesReport:
    """The figures for each version of the policy, and for all those together that have the rules now in force."""
    changes = state.events_about("policy")
    policies = {event.hash: event.policy for *_, event in changes if isinstance(event, PolicyChanged)}
    policies = {hash: policy for hash, policy in policies.items() if hash.startswith((wanted.policy or "").lower())}
    applied_at, in_force = [change.position for change in changes], state.policy_in_force
    alike = [hash for hash, policy in policies.items() if judged_by(policy) == judged_by(in_force)]
    versions: defaultdict[str, Tally] = defaultdict(Tally)
    together = Tally()

    def count(tally: Tally, hashes: Sequence[str], judgments: list[JudgedTrigger]) -> None:
        # An old message that was judged again says nothing of how much traffic the later version saw.
        firsts = {each.trigger.key: each for each in reversed(judgments)}.values()
        seen = [each for each in firsts if each.decision.policy in hashes]
        for decision, trigger in seen:
            tally.saw(trigger, _HISTORY if trigger.backfilled else bisect(applied_at, decision.position))
        decision, trigger = _counted([each for each in judgments if each.decision.policy in hashes])
        tally.add(decision, trigger, policies[decision.policy or ""], in_rate=bool(seen))

    for judgments in _by_message(state, wanted):
        hashes = {hash for each in judgments if (hash := each.decision.policy) and hash in policies}
        for hash in hashes:
            count(versions[hash], (hash,), judgments)
        if len(alike) > 1 and not hashes.isdisjoint(alike):
            count(together, alike, judgments)

    def rules(policy: Policy) -> list[str]:
        return [name for name in policy.enabled_rules if wanted.rule in (None, name)]

    pooled, current = [hash for hash in alike if hash in versions], state.global_state.policy
    each_version = [
        extend(versions[hash].figures(rules(it)), VersionFigures, policy=hash, mode=it.mode, in_force=hash == current)
        for hash, it in policies.items()
        if hash in versions
    ]
    all_alike = extend(together.figures(rules(in_force)), PooledFigures, policies=pooled) if len(pooled) > 1 else None
    return RulesReport(CONFIDENCE, each_version, all_alike)


def judged_by(policy: Policy) -> dict[str, Rule]:
    """The parts of the rules that decide whether a message matches."""
    return {name: replace(rule, trial=False, process=None) for name, rule in policy.enabled_rules.items()}


def _by_message(state: Snapshot, wanted: ReportFilter) -> Iterator[list[JudgedTrigger]]:
    source, mark = wanted.source or None, len(backfill_key(":"))
    for judgments in decisions_by_message(
        state, source=source, backfilled=wanted.backfilled, latest=wanted.limit, backfill_mark=mark
    ):
        trigger = judgments[0].trigger
        if wanted.covers(trigger.sent_at) and is_sender(wanted.sender, trigger.sender, trigger.sender_id):
            yield judgments


def _counted(judgments: list[JudgedTrigger]) -> JudgedTrigger:
    """The latest on the live Trigger, or else on the copy. A label holds for every Decision that came out the same."""
    if len(judgments) == 1:
        return judgments[0]
    decision, trigger = max(judgments, key=lambda each: (not each.trigger.backfilled, each.decision.number))
    same = (each for each, _ in reversed(judgments) if (passed(each), each.rules) == (passed(decision), decision.rules))
    label = decision.label or next((each.label for each in same if each.label), None)
    return JudgedTrigger(replace(decision, label=label), trigger)


def would_accept_series(state: Snapshot, days: int) -> WouldAcceptSeries:
    """For each of the last UTC days up to today, how many messages sent on it each rule would have accepted.

    Where a Source's day was both received live and backfilled, the larger of the two counts is used.
    """
    today = datetime.now(UTC).date()
    dates = [(today - timedelta(days=back)).isoformat() for back in reversed(range(days))]
    series = {name: [0] * days for name in state.policy_in_force.enabled_rules}
    state.would_accepts.prefetch(dates)
    for index, tally in enumerate(map(state.would_accepts.get, dates)):
        if tally is None:
            continue
        for source in tally.live | tally.backfilled:
            for rule, count in (Counter(tally.live.get(source)) | Counter(tally.backfilled.get(source))).items():
                series.setdefault(rule, [0] * days)[index] += count
    return WouldAcceptSeries(dates, dict(sorted(series.items())))
