"""Commands on several Tickets or Decisions at once, which are named or chosen by a filter."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Final

from msgspec import Meta, Struct
from msgspec.structs import replace

from eventlog.batches import batches
from eventlog.events import DecisionDismissed, TriggerRequeued
from mandated.commands import requests
from mandated.commands.requests import Send
from mandated.engine import commands
from mandated.engine.state import Person, Refused
from mandated.queries.answers import Json
from mandated.queries.decisions import (
    DECISIONS,
    Because,
    DecisionFilter,
    DecisionRow,
    Outcome,
    RuleName,
    decision_row,
    decision_rows,
)
from mandated.queries.earlier_commands import latest
from mandated.queries.filters import TIME_FIELDS, MessageFilter, Sender, SourceName
from mandated.queries.long_answers import LongList
from mandated.queries.printable import counted
from mandated.service.stopping import NotRecorded
from projections.records import Decision, number_of
from projections.snapshot import Snapshot

_REASONS_SHOWN: Final = 20
_CHECKED_AT_ONCE: Final = 1_000

Unavailable = Annotated[bool, Meta(description="Every unavailable Decision that nobody has handled.")]


class DismissFilter(MessageFilter, frozen=True, kw_only=True):
    """Selects among the unavailable Decisions that nobody has handled."""

    unavailable: Unavailable = False
    because: Because = None
    source: SourceName = None
    sender: Sender = None

    def of_decisions(self) -> DecisionFilter:
        times = {name: getattr(self, name) for name in TIME_FIELDS}
        return DecisionFilter(unhandled=True, reason=self.because, source=self.source, sender=self.sender, **times)


class ReevaluateFilter(DismissFilter, frozen=True, kw_only=True):
    """Unless `unavailable` is set, `outcome`, `because` and `rule` select among all Decisions."""

    outcome: Outcome = None
    rule: RuleName = None

    def of_decisions(self) -> DecisionFilter:
        others = not self.unavailable and self.outcome != "unavailable" and (self.outcome or self.because or self.rule)
        return replace(super().of_decisions(), unhandled=not others, outcome=self.outcome, rule=self.rule)


class Skipped(Struct):
    id: str
    reason: str


@dataclass(frozen=True)
class DecisionCommand:
    verb: str
    obstacle: Callable[[Snapshot, Decision], str | None]
    request: Callable[..., requests.WriteRequest]

    def select(
        self, state: Snapshot, wanted: DismissFilter, ids: Sequence[str] | None = None
    ) -> tuple[Collection[DecisionRow], Collection[Skipped]]:
        """The Decisions with these ids, or else the matching ones: those that it can act on, and why not the others."""
        if ids is None:
            rows = DECISIONS.find(state, wanted.of_decisions())
        else:
            rows = decision_rows(state, sorted({commands.decision_named(state, id).number for id in ids}))
        selected, skipped = LongList[DecisionRow](), LongList[Skipped]()
        for some in batches(rows, _CHECKED_AT_ONCE):
            state.decisions.prefetch(number_of(row.id) for row in some)
            state.triggers.prefetch(row.trigger for row in some)
            state.threads.prefetch(row.thread for row in some)
            for row in some:
                if why := self.obstacle(state, state.decisions[number_of(row.id)]):
                    skipped.append(Skipped(row.id, why))
                else:
                    selected.append(row)
        return selected, skipped

    def select_one(self, state: Snapshot, id: str) -> DecisionRow:
        decision = commands.decision_named(state, id)
        if why := self.obstacle(state, decision):
            raise Refused(f"{decision.id} cannot be {self.verb}: {why}")
        return decision_row(state, decision)

    def send_each(self, rows: Iterable[DecisionRow], person: Person, send: Send) -> tuple[Collection[Json], list[str]]:
        return send_each((self.request(decision=row.id, person=person) for row in rows), send)


def send_each(each: Iterable[requests.WriteRequest], send: Send) -> tuple[Collection[Json], list[str]]:
    """The results, and the messages of the refusals. One refusal does not stop the rest."""
    done, refused = LongList[Json](), []
    for request in each:
        try:
            done.append(send(request))
        except (Refused, NotRecorded) as refusal:
            refused.append(str(refusal))
    return done, refused


def why_none_is_left(state: Snapshot, wanted: DismissFilter) -> str:
    """Names who dealt with the latest unavailable Decision, who may have been quicker by a moment."""
    handled = replace(wanted.of_decisions(), unhandled=False, outcome="unavailable")
    for row in DECISIONS.find(state, handled, DECISIONS.reach(state, handled).window(1)):
        verb, kind = ("dismissed", DecisionDismissed) if row.dismissed else ("reevaluated", TriggerRequeued)
        if first := latest(state, row.trigger, kind):
            return f"No Decision is left to act on. {row.id} was {verb} {first}."
    return "No Decision is left to act on."


def unique_ids(ids: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(id.strip().upper() for id in ids))


def summary(noun: str, verb: str, done: Collection[Json], refused: list[str], skipped: Collection[Skipped] = ()) -> str:
    """How many were changed, and a line for each reason why others were not."""
    by_reason: dict[str, list[str]] = {}
    for each in skipped:
        by_reason.setdefault(each.reason, []).append(each.id)
    lines = [f"{', '.join(ids[:5])}{' …' * (len(ids) > 5)} ({len(ids):,}): {why}" for why, ids in by_reason.items()]
    lines += [each["message"] for each in done if not each["changed"]] + refused
    changed = sum(each["changed"] for each in done)
    left = len(done) - changed + len(refused) + len(skipped)
    more = [f"… and {len(lines) - _REASONS_SHOWN:,} more reasons"] * (len(lines) > _REASONS_SHOWN)
    first = f"{counted(changed, noun)} {verb}." + (f" {left:,} skipped:" if left else "")
    return "\n".join([first, *lines[:_REASONS_SHOWN], *more])


def with_remarks(summary: str, done: Iterable[Json]) -> str:
    """Puts first what was said of those that did change, such as that a retried Ticket stays on hold."""
    remarks = [each["message"] for each in done if each["changed"] and each.get("message")]
    more = [f"… and {len(remarks) - _REASONS_SHOWN:,} more"] * (len(remarks) > _REASONS_SHOWN)
    return "\n".join([*remarks[:_REASONS_SHOWN], *more, summary])


DISMISS: Final = DecisionCommand("dismissed", lambda _, each: commands.dismissal_obstacle(each), requests.Dismiss)
REEVALUATE_ONE: Final = DecisionCommand("judged again", commands.reevaluation_obstacle, requests.Reevaluate)
REEVALUATE_MANY: Final = DecisionCommand(
    "judged again", commands.bulk_reevaluation_obstacle, partial(requests.Reevaluate, one_of_many=True)
)
