"""`report`: how well the rules do, and what `auto` would bring."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from eventlog.arrivals import backfill_key
from eventlog.events import PolicyChanged
from eventlog.places import settings_at
from eventlog.policy import Policy
from eventlog.vocabulary import Mode
from mandated.queries.answers import extend
from mandated.queries.figures import CONFIDENCE, Figures, Tally
from mandated.queries.filters import (
    Backfilled,
    Latest,
    MessageFilter,
    PolicyHash,
    Sender,
    SourceName,
    is_sender,
    places_named,
)
from projections.queries import lists
from projections.records import HISTORY_PERIOD, JudgedTrigger, counted_judgment, rules_group, version_group
from projections.snapshot import Snapshot


class ReportFilter(MessageFilter, frozen=True, kw_only=True):
    """Times are those at which messages were sent. A filter on outcomes or labels would skew the figures."""

    rule: Annotated[str | None, Meta(description="Only this rule's row.")] = None
    backfilled: Backfilled = None
    source: SourceName = None
    place: Annotated[str | None, Meta(description="In this place, such as gh:acme/web or gh:acme/web-*.")] = None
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
    """The figures for each version of the policy, and for all those together that have the rules now in force.

    Filters on messages take a reading of their Decisions. Without them, the running counts have the answer.
    """
    changes = {
        each.position: each.event for each in state.events_about("policy") if isinstance(each.event, PolicyChanged)
    }
    prefix, in_force = (wanted.policy or "").lower(), state.policy_in_force
    policies = {event.hash: event.policy for event in changes.values() if event.hash.startswith(prefix)}
    group = rules_group(in_force)
    alike = [hash for hash, policy in policies.items() if rules_group(policy) == group]
    if wanted == ReportFilter(rule=wanted.rule, policy=wanted.policy if len(policies) == 1 else None):
        versions, together = _from_running_counts(state, policies, alike)
    else:
        versions, together = _from_decisions(state, wanted, policies, alike, list(changes))

    def rules(policy: Policy) -> list[str]:
        return [name for name in flat(policy).enabled_rules if wanted.rule in (None, name)]

    def flat(policy: Policy) -> Policy:
        """A prefix may have tables under it, whose rules must not be left out."""
        return settings_at(policy, wanted.place).policy if wanted.place and "*" not in wanted.place else policy

    pooled, current = [hash for hash in alike if hash in versions], state.global_state.policy
    each_version = [
        extend(
            versions[hash].figures(rules(it)), VersionFigures, policy=hash, mode=flat(it).mode, in_force=hash == current
        )
        for hash, it in policies.items()
        if hash in versions
    ]
    all_alike = extend(together.figures(rules(in_force)), PooledFigures, policies=pooled) if len(pooled) > 1 else None
    return RulesReport(CONFIDENCE, each_version, all_alike)


def _from_running_counts(
    state: Snapshot, policies: dict[str, Policy], alike: list[str]
) -> tuple[dict[str, Tally], Tally]:
    state.rule_counts.prefetch(map(version_group, policies))
    counts = {hash: its for hash in policies if (its := state.rule_counts.get(version_group(hash)))}
    versions, together = {hash: Tally() for hash in counts}, Tally()
    for hash, its in counts.items():
        versions[hash].add_counts(its, [its])
    if pooled := state.rule_counts.get(rules_group(state.policy_in_force)):
        together.add_counts(pooled, [counts[hash] for hash in alike if hash in counts])
    return versions, together


def _from_decisions(
    state: Snapshot, wanted: ReportFilter, policies: dict[str, Policy], alike: list[str], applied_at: list[int]
) -> tuple[dict[str, Tally], Tally]:
    versions: defaultdict[str, Tally] = defaultdict(Tally)
    together = Tally()

    def count(tally: Tally, hashes: Sequence[str], judgments: list[JudgedTrigger]) -> None:
        # An old message that was judged again says nothing of how much traffic the later version saw.
        firsts = {each.trigger.key: each for each in reversed(judgments)}.values()
        seen = [each for each in firsts if each.decision.policy in hashes]
        for decision, trigger in seen:
            period = HISTORY_PERIOD if trigger.backfilled else bisect(applied_at, decision.position)
            tally.saw(trigger.source, period, trigger.sent_at)
        decision, trigger = counted_judgment([each for each in judgments if each.decision.policy in hashes])
        tally.add(decision, trigger, policies[decision.policy or ""], in_rate=bool(seen))

    for judgments in _by_message(state, wanted):
        hashes = {hash for each in judgments if (hash := each.decision.policy) and hash in policies}
        for hash in hashes:
            count(versions[hash], (hash,), judgments)
        if len(alike) > 1 and not hashes.isdisjoint(alike):
            count(together, alike, judgments)
    return versions, together


def _by_message(state: Snapshot, wanted: ReportFilter) -> Iterator[list[JudgedTrigger]]:
    total, spans = state.global_state.decisions, (wanted.span, wanted.sent_span)
    ranges = [lists.numbers_within(state, total, {"decision_sent": span}) for span in spans]
    earliest = total - (wanted.limit or total) + 1
    numbers = range(max(earliest, *(each.start for each in ranges)), min(each.stop for each in ranges))
    places = places_named(state, wanted.place)
    of_trigger = lists.trigger_conditions(
        state, spans=spans, source=wanted.source or None, sender=wanted.sender, places=places
    )
    messages = lists.decisions_by_message(
        state, numbers, of_trigger, backfilled=wanted.backfilled, backfill_mark=len(backfill_key(":"))
    )
    if of_trigger and wanted.backfilled is None and state.global_state.has_history:
        messages = lists.with_both_copies(state, messages, earliest)
    for judgments in messages:
        if is_sender(wanted.sender, judgments[0].trigger.sender, judgments[0].trigger.sender_id):
            yield judgments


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
