"""What a set of judged messages says about the rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Final

from eventlog.arrivals import source_of
from eventlog.instants import Instant
from eventlog.policy import Policy
from mandated.queries.proportions import Estimate, wilson
from mandated.queries.shapes import Json
from projections.records import Decision, Trigger

_SHORTEST_DAYS: Final = 1


def passed(decision: Decision) -> bool:
    return decision.would_accept or decision.outcome == "accept"


class _Matches:
    """Of one rule, or of any."""

    def __init__(self) -> None:
        self.counts: Counter[str | None] = Counter()
        self.threads: dict[str, Instant] = {}
        """When each Thread's first match was sent."""


class Figures:
    def __init__(self) -> None:
        self._kinds: Counter[str] = Counter()
        self._any = _Matches()
        self._rules: defaultdict[str, _Matches] = defaultdict(_Matches)
        self._unmatched: Counter[str | None] = Counter()
        self._requested: dict[str, Instant] = {}
        self._stretches: defaultdict[str, dict[int, tuple[Instant, Instant]]] = defaultdict(dict)

    def saw(self, trigger: Trigger, stretch: int) -> None:
        """`stretch` numbers a time in which the Source's traffic was seen without a gap."""
        stretches, sent = self._stretches[trigger.source], trigger.sent_at
        first, last = stretches.get(stretch, (sent, sent))
        stretches[stretch] = min(first, sent), max(last, sent)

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

    def json(self, rules: Iterable[str]) -> Json:
        days = {source: _days_covered(stretches.values()) for source, stretches in self._stretches.items()}
        return {
            "messages": self._kinds.total(),
            **{kind: self._kinds[kind] for kind in ("not_admitted", "explicit", "matched", "unmatched", "unassessed")},
            "days": {source: round(covered, 2) for source, covered in sorted(days.items())},
            "rules": [{"rule": name} | self._matches_json(self._rules[name], days) for name in rules],
            "any_rule": self._matches_json(self._any, days),
            "missed": self._missed(),
        }

    def _matches_json(self, matches: _Matches, days: dict[str, float]) -> Json:
        counts = matches.counts
        labelled = counts["right"] + counts["wrong"]
        threads = Counter(
            source_of(thread) for thread, sent in matches.threads.items() if sent <= self._requested.get(thread, sent)
        )
        long_enough = {source for source, covered in days.items() if covered >= _SHORTEST_DAYS}
        weekly = None
        if long_enough and threads.keys() <= long_enough:
            weekly = round(sum(7 * count / days[source] for source, count in threads.items()), 2)
        return {
            "would_accept": counts["would_accept"],
            "accepted": counts["accepted"],
            "labelled": labelled,
            "right": counts["right"],
            "wrong": counts["wrong"],
            "precision": _rounded(wilson(counts["right"], labelled)) if labelled else None,
            "threads": threads.total(),
            "tickets_per_week": weekly,
        }

    def _missed(self) -> Json:
        """A non-match that is labelled `wrong` is one that the rules should have caught."""
        wrong, unlabelled = self._unmatched["wrong"], self._unmatched[None]
        labelled = wrong + self._unmatched["right"]
        found = {"labelled": labelled, "wrong": wrong, "share": None, "messages": None, "why_not": None}
        if not labelled + unlabelled:
            return found | {"why_not": "no admitted message failed to match"}
        if not labelled:
            return found | {"why_not": "no message that failed to match has a label"}
        if wrong == labelled and unlabelled:
            return found | {"why_not": "only misses have a label, which looks picked by hand rather than sampled"}
        share = wilson(wrong, labelled)
        messages = Estimate(*(wrong + unlabelled * each for each in share))
        return found | {"share": _rounded(share), "messages": _rounded(messages, 1)}


def kind_of(decision: Decision) -> str:
    """`not_admitted`, `explicit`, `matched`, `unmatched` or `unassessed`."""
    if decision.strength != "inferred":
        return decision.strength or "not_admitted"
    if passed(decision):
        return "matched"
    never_met_the_rules = decision.outcome == "unavailable" or decision.reason in (
        "withdrawn",
        "stop_not_explicit",
        "already_handled",
    )
    return "unassessed" if never_met_the_rules else "unmatched"


def _keep_first(threads: dict[str, Instant], trigger: Trigger) -> None:
    threads[trigger.thread] = min(trigger.sent_at, threads.get(trigger.thread, trigger.sent_at))


def _days_covered(stretches: Iterable[tuple[Instant, Instant]]) -> float:
    """Time that two stretches share counts once."""
    covered, reached = timedelta(), ""
    for first, last in sorted(stretches):
        if last > reached:
            covered += datetime.fromisoformat(last) - datetime.fromisoformat(max(first, reached))
            reached = last
    return covered / timedelta(days=1)


def _rounded(estimate: Estimate, digits: int = 4) -> Json:
    return {name: round(value, digits) for name, value in estimate._asdict().items()}
