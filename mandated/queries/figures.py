"""The numbers in a report: matches, precision and misses, counted over judged messages."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import sqrt
from statistics import NormalDist
from typing import Final

from msgspec import Struct
from msgspec.structs import astuple

from eventlog.arrivals import source_of
from eventlog.instants import Instant, seconds_between
from eventlog.policy import Policy
from mandated.queries.answers import extend
from projections.records import Decision, Trigger

CONFIDENCE: Final = 0.95
_Z: Final = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_SHORTEST_DAYS: Final = 1
_NEVER_CHECKED: Final = ("withdrawn", "stop_not_explicit", "already_handled")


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


def passed(decision: Decision) -> bool:
    return decision.would_accept or decision.outcome == "accept"


class _Matches:
    """The messages that matched one rule, or any rule."""

    def __init__(self) -> None:
        self.counts: Counter[str | None] = Counter()
        self.threads: dict[str, Instant] = {}
        """When each Thread's first match was sent."""


class Tally:
    """Counts messages one at a time, then gives the Figures."""

    def __init__(self) -> None:
        self._kinds: Counter[str] = Counter()
        self._any = _Matches()
        self._rules: defaultdict[str, _Matches] = defaultdict(_Matches)
        self._unmatched: Counter[str | None] = Counter()
        self._requested: dict[str, Instant] = {}
        self._periods: defaultdict[str, dict[int, tuple[Instant, Instant]]] = defaultdict(dict)

    def saw(self, trigger: Trigger, period: int) -> None:
        """`period` identifies a time during which the Source was read without a gap."""
        periods, sent = self._periods[trigger.source], trigger.sent_at
        first, last = periods.get(period, (sent, sent))
        periods[period] = min(first, sent), max(last, sent)

    def add(self, decision: Decision, trigger: Trigger, policy: Policy, *, in_rate: bool) -> None:
        kind = kind_of(decision)
        self._kinds[kind] += 1
        if kind == "unmatched":
            self._unmatched[decision.label] += 1
        elif kind == "explicit" and decision.would_accept:
            # Live, the request's Ticket would have owned what followed. History is judged without Tickets.
            _keep_first(self._requested, trigger)
        elif kind == "matched":
            accepted = decision.outcome == "accept"
            each = [(self._rules[name], accepted and not policy.rules[name].trial) for name in decision.rules]
            for matches, acted in ((self._any, accepted), *each):
                matches.counts.update(("accepted" if acted else "would_accept", decision.label))
                if in_rate:
                    _keep_first(matches.threads, trigger)

    def figures(self, rules: Iterable[str]) -> Figures:
        days = {source: _days_covered(periods.values()) for source, periods in self._periods.items()}
        return Figures(
            messages=self._kinds.total(),
            **{kind: self._kinds[kind] for kind in ("not_admitted", "explicit", "matched", "unmatched", "unassessed")},
            days={source: round(covered, 2) for source, covered in sorted(days.items())},
            rules=[extend(self._match_figures(self._rules[name], days), RuleFigures, rule=name) for name in rules],
            any_rule=self._match_figures(self._any, days),
            missed=self._missed(),
        )

    def _match_figures(self, matches: _Matches, days: dict[str, float]) -> MatchFigures:
        counts = matches.counts
        labelled = counts["right"] + counts["wrong"]
        threads = Counter(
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


def kind_of(decision: Decision) -> str:
    """`not_admitted`, `explicit`, `matched`, `unmatched` or `unassessed`."""
    if decision.strength != "inferred":
        return decision.strength or "not_admitted"
    if passed(decision):
        return "matched"
    never_checked = decision.outcome == "unavailable" or decision.reason in _NEVER_CHECKED
    return "unassessed" if never_checked else "unmatched"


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
