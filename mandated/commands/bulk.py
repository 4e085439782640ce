"""Reevaluating or dismissing one Decision, or all that a filter selects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Final

from msgspec import Meta, Struct
from msgspec.structs import replace

from mandated.commands import requests
from mandated.commands.control import Send
from mandated.engine import commands
from mandated.engine.state import Person, Refused
from mandated.queries.answers import Json
from mandated.queries.decisions import DECISIONS, Because, DecisionFilter, DecisionRow, Outcome, RuleName, decision_row
from mandated.queries.filters import Filter, Sender, SourceName
from projections.records import Decision, number_of
from projections.snapshot import Snapshot

Unavailable = Annotated[bool, Meta(description="Every unavailable Decision that nobody has handled.")]


class DismissFilter(Filter, frozen=True, kw_only=True):
    """Selects among the unavailable Decisions that nobody has handled."""

    unavailable: Unavailable = False
    because: Because = None
    source: SourceName = None
    sender: Sender = None

    def of_decisions(self) -> DecisionFilter:
        since, until = self.span
        return DecisionFilter(
            unhandled=True, reason=self.because, source=self.source, sender=self.sender, since=since, until=until
        )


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

    def select(self, state: Snapshot, wanted: DismissFilter) -> tuple[list[DecisionRow], list[Skipped]]:
        """The matching Decisions that the command can act on, and why it skips each of the others."""
        selected, skipped = [], []
        for row in list(DECISIONS.find(state, wanted.of_decisions())):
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

    def send_each(self, rows: list[DecisionRow], person: Person, send: Send) -> tuple[list[Json], list[str]]:
        """The results, and the messages of the refusals. One refusal does not stop the rest."""
        done, refused = [], []
        for row in rows:
            try:
                done.append(send(self.request(decision=row.id, person=person)))
            except Refused as refusal:
                refused.append(str(refusal))
        return done, refused


DISMISS: Final = DecisionCommand("dismissed", lambda _, each: commands.dismissal_obstacle(each), requests.Dismiss)
REEVALUATE_ONE: Final = DecisionCommand("judged again", commands.reevaluation_obstacle, requests.Reevaluate)
REEVALUATE_MANY: Final = DecisionCommand(
    "judged again", commands.bulk_reevaluation_obstacle, partial(requests.Reevaluate, one_of_many=True)
)
