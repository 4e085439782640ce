"""Example messages with the outcome that a team expects, and their actual outcomes."""

from typing import Annotated, Literal

import msgspec

from eventlog.untrusted import MAX_NAME_CHARACTERS, MAX_TEXT_CHARACTERS
from eventlog.vocabulary import Addressed, DecisionReason, SenderKind
from mandated.assessment.routes import Route

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_CHARACTERS)]
Expected = Literal["accept", "attach", "stop", "ignore", "owned"]
"""`accept` includes a pass that is only observed. `owned`: it went to a live Ticket, and nothing else happened."""


class CaseMessage(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    text: Annotated[str, msgspec.Meta(max_length=MAX_TEXT_CHARACTERS)]
    sender: Name | None
    sender_kind: SenderKind = "person"
    addressed: Addressed | None = None
    labels: tuple[Name, ...] = ()
    opening: bool = False
    public: bool = False


class EarlierMessage(CaseMessage, frozen=True, kw_only=True):
    """A message that came before the one under test. No router judges it."""

    accepted: bool = False
    """It started a Ticket, which is still live. The first is T-1."""
    thread: Name | None = None
    """None: the Thread of the case."""


class Case(CaseMessage, frozen=True, kw_only=True):
    expect: Expected
    rules: tuple[str, ...] | None = None
    reason: DecisionReason | None = None
    earlier: tuple[EarlierMessage, ...] = ()
    place: Name | None = None
    """Without its Source, as in the policy's tables."""
    teams: tuple[Name, ...] = ()
    """Forge teams that the sender is in, beyond what the log knows."""
    source: Name | None = None
    scope: Name | None = None


class CaseFile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    case: dict[str, Case]
    place: Name | None = None
    source: Name | None = None
    scope: Name | None = None


class CaseOutcome(msgspec.Struct, frozen=True, kw_only=True):
    outcome: Expected | Literal["unavailable"]
    reason: DecisionReason | None = None
    rules: tuple[str, ...] = ()
    route: Route | None = None
    """What the model said, if it was asked."""
    problem: str | None = None
    requests: int = 0
    tokens: int = 0

    def meets(self, case: Case) -> bool:
        same_rules = case.rules is None or set(case.rules) == set(self.rules)
        return self.outcome == case.expect and same_rules and case.reason in (None, self.reason)
