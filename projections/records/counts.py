"""Running counts over the Decisions, so that figures and filters need not read them all."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Final, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from eventlog.instants import Instant
from eventlog.policy import Policy, Rule
from projections.records.base import Record
from projections.records.triggers import Decision, Trigger

HISTORY_PERIOD: Final = 0
"""The period that all backfilled messages belong to. Each policy change starts another."""
ANY_RULE: Final = ""

Dated = Literal["decision_made", "decision_sent", "ticket_accepted", "ticket_sent"]


class JudgedTrigger(NamedTuple):
    decision: Decision
    trigger: Trigger


class RuleCounts(Record):
    """The messages judged under one group: a version of the policy, or all versions that have the same rules."""

    group: str
    messages: dict[str, int] = msgspec.field(default_factory=dict)
    """By `MessageClass`, as JSON."""
    threads: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)
    """By rule and Source, the Threads on which the rule would have started work."""
    periods: dict[str, dict[int, tuple[Instant, Instant]]] = msgspec.field(default_factory=dict)
    """By Source and period, when the first and the last message were sent. Only a version has them."""


class MessageClass(NamedTuple):
    """All that the figures need to know of a judged message."""

    kind: str
    label: str | None
    accepted: bool
    rules: tuple[str, ...]
    on_trial: tuple[str, ...]

    @classmethod
    def of(
        cls, kind: str, label: str | None, outcome: str, rules: tuple[str, ...], trial_rules: Sequence[str]
    ) -> "MessageClass":
        return cls(kind, label, outcome == "accept", rules, tuple(name for name in rules if name in trial_rules))


class ThreadMatches(Record):
    """By group and rule, how many of a Thread's messages matched, and when the first was sent."""

    thread: str
    matches: dict[str, dict[str, tuple[int, Instant]]] = msgspec.field(default_factory=dict)
    requested: dict[str, Instant] = msgspec.field(default_factory=dict)
    """By group, the first backfilled request. Live, its Ticket would have owned what followed."""

    def starting_work(self, group: str) -> list[str]:
        matches = self.matches.get(group, {}).items()
        return [rule for rule, (count, sent) in matches if count and sent <= self.requested.get(group, sent)]


class DayRange(Record):
    """The lowest and the highest number among the Decisions or Tickets of one day."""

    key: str
    first: int = 0
    last: int = 0


def day_key(dated: Dated, at: Instant) -> str:
    return f"{dated} {at[:10]}"


def judged_by(policy: Policy) -> dict[str, Rule]:
    """The parts of the rules that decide whether a message matches."""
    return {name: replace(rule, trial=False, process=None) for name, rule in policy.enabled_rules.items()}


def version_group(hash: str) -> str:
    return f"v{hash[:12]}"


def rules_group(policy: Policy) -> str:
    """The same for all policies that judge by the same rules in the same places."""
    limited = {
        name: source for name, source in policy.sources.items() if any(t.rules is not None for _, t in source.tables())
    }
    where = {name: [(place, table.rules) for place, table in source.tables()] for name, source in limited.items()}
    return f"r{sha256(msgspec.json.encode([judged_by(policy), where], order='sorted')).hexdigest()[:12]}"


def trial_rules(policy: Policy) -> tuple[str, ...]:
    return tuple(name for name, rule in policy.rules.items() if rule.trial)


def counted_judgment(judgments: Sequence[JudgedTrigger]) -> JudgedTrigger:
    """The one that stands for a message: the latest on the live Trigger, or else on its backfilled copy.

    A label holds for every Decision that came out the same.
    """
    if len(judgments) == 1:
        return judgments[0]
    decision, trigger = max(judgments, key=lambda each: (not each.trigger.backfilled, each.decision.number))
    same = (each for each, _ in reversed(judgments) if (each.passed, each.rules) == (decision.passed, decision.rules))
    label = decision.label or next((each.label for each in same if each.label), None)
    return JudgedTrigger(replace(decision, label=label), trigger)
