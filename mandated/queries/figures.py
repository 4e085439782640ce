"""The numbers in a report: matches, precision and misses, counted over judged messages."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import sqrt
from statistics import NormalDist
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from eventlog.arrivals import source_of
from eventlog.instants import Instant, seconds_between
from eventlog.policy import Policy
from mandated.queries.answers import extend
from projections.records import ANY_RULE, Decision, MessageClass, RuleCounts, Trigger, trial_rules

CONFIDENCE: Final = 0.95
_Z: Final = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_SHORTEST_DAYS: Final = 1


class Interval(Struct):
    estimate: float
    low: float
    high: float

    def rounded(self, digits: int = 4) -> "Interval":
        return Interval(*(round(value, digits) for value in astuple(self)))


class MatchFigures(Struct):
    would_accept: int
    accepted: int
    labelled: int
    right: int
    wrong: int
    precision: Interval | None
    threads: int
    tickets_per_week: float | None


class RuleFigures(MatchFigures):
    rule: str


class Misses(Struct):
    labelled: int
    wrong: int
    share: Interval | None
    messages: Interval | None
    why_not: str | None


class Figures(Struct):
    messages: int
    not_admitted: int
    explicit: int
    matched: int
    unmatched: int
    unassessed: int
    days: dict[str, float]
    rules: list[RuleFigures]
    any_rule: MatchFigures
    missed: Misses


def wilson(hits: int, trials: int) -> Interval:
    """Wilson's score interval. Unlike the normal approximation, it does not call five out of five certain."""
    centre = (hits + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * sqrt(hits * (trials - hits) / trials + _Z**2 / 4) / (trials + _Z**2)
    return Interval(hits / trials, centre - half if hits else 0.0, centre + half if hits < trials else 1.0)


class _Matches:
    """The messages that matched one rule, or any rule."""

    def __init__(self) -> None:
        self.counts: Counter[str | None] = Counter()
        self.threads: dict[str, Instant] = {}
        """When each Thread's first match was sent."""
        self.counted_threads: Counter[str] = Counter()
        """By Source, those that were counted elsewhere."""


class Tally:
    """Counts messages one at a time, then gives the Figures."""

    def __init__(self) -> None:
        self._kinds: Counter[str] = Counter()
        self._rules: defaultdict[str, _Matches] = defaultdict(_Matches)
        self._unmatched: Counter[str | None] = Counter()
        self._requested: dict[str, Instant] = {}
        self._periods: defaultdict[str, dict[int, tuple[Instant, Instant]]] = defaultdict(dict)

    def saw(self, source: str, period: int, sent: Instant) -> None:
        """`period` identifies a time during which the Source was read without a gap."""
        first, last = self._periods[source].get(period, (sent, sent))
        self._periods[source][period] = min(first, sent), max(last, sent)

    def add(self, decision: Decision, trigger: Trigger, policy: Policy, *, in_rate: bool) -> None:
        message = MessageClass.of(decision.kind, decision.label, decision.outcome, decision.rules, trial_rules(policy))
        self._add_messages(message, 1)
        if message.kind == "explicit" and decision.would_accept:
            # Live, the request's Ticket would have owned what followed. History is judged without Tickets.
            _keep_first(self._requested, trigger)
        elif message.kind == "matched" and in_rate:
            for name in (ANY_RULE, *decision.rules):
                _keep_first(self._rules[name].threads, trigger)

    def add_counts(self, counts: RuleCounts, versions: Iterable[RuleCounts]) -> None:
        """Takes the running counts of a group instead of its messages."""
        for key, count in counts.messages.items():
            self._add_messages(msgspec.json.decode(key, type=MessageClass), count)
        for name, by_source in counts.threads.items():
            self._rules[name].counted_threads.update(by_source)
        for source, periods in (each for version in versions for each in version.periods.items()):
            for period, (first, last) in periods.items():
                self.saw(source, period, first)
                self.saw(source, period, last)

    def _add_messages(self, message: MessageClass, count: int) -> None:
        self._kinds[message.kind] += count
        if message.kind == "unmatched":
            self._unmatched[message.label] += count
        elif message.kind == "matched":
            for name in (ANY_RULE, *message.rules):
                counts = self._rules[name].counts
                counts["accepted" if message.accepted and name not in message.on_trial else "would_accept"] += count
                counts[message.label] += count

    def figures(self, rules: Iterable[str]) -> Figures:
        days = {source: _days_covered(periods.values()) for source, periods in self._periods.items()}
        return Figures(
            messages=self._kinds.total(),
            **{kind: self._kinds[kind] for kind in ("not_admitted", "explicit", "matched", "unmatched", "unassessed")},
            days={source: round(covered, 2) for source, covered in sorted(days.items())},
            rules=[extend(self._match_figures(self._rules[name], days), RuleFigures, rule=name) for name in rules],
            any_rule=self._match_figures(self._rules[ANY_RULE], days),
            missed=self._missed(),
        )

    def _match_figures(self, matches: _Matches, days: dict[str, float]) -> MatchFigures:
        counts = matches.counts
        labelled = counts["right"] + counts["wrong"]
        threads = matches.counted_threads + Counter(
            source_of(thread) for thread, sent in matches.threads.items() if sent <= self._requested.get(thread, sent)
        )
        long_enough = {source for source, covered in days.items() if covered >= _SHORTEST_DAYS}
        weekly = None
        if long_enough and threads.keys() <= long_enough:
            weekly = round(sum(7 * count / days[source] for source, count in threads.items()), 2)
        return MatchFigures(
            would_accept=counts["would_accept"],
            accepted=counts["accepted"],
            labelled=labelled,
            right=counts["right"],
            wrong=counts["wrong"],
            precision=wilson(counts["right"], labelled).rounded() if labelled else None,
            threads=threads.total(),
            tickets_per_week=weekly,
        )

    def _missed(self) -> Misses:
        """A non-match that is labelled `wrong` is one that the rules should have caught."""
        wrong, unlabelled = self._unmatched["wrong"], self._unmatched[None]
        labelled = wrong + self._unmatched["right"]
        if not labelled + unlabelled:
            why_not = "no admitted message failed to match"
        elif not labelled:
            why_not = "no message that failed to match has a label"
        elif wrong == labelled and unlabelled:
            why_not = "only misses have a label, which looks picked by hand rather than sampled"
        else:
            share = wilson(wrong, labelled)
            messages = Interval(*(wrong + unlabelled * each for each in astuple(share)))
            return Misses(labelled, wrong, share.rounded(), messages.rounded(1), None)
        return Misses(labelled, wrong, None, None, why_not)


def _keep_first(threads: dict[str, Instant], trigger: Trigger) -> None:
    threads[trigger.thread] = min(trigger.sent_at, threads.get(trigger.thread, trigger.sent_at))


def _days_covered(periods: Iterable[tuple[Instant, Instant]]) -> float:
    """Time that two periods share counts once."""
    covered, reached = 0.0, ""
    for first, last in sorted(periods):
        if last > reached:
            covered += seconds_between(max(first, reached), last)
            reached = last
    return covered / 86_400
