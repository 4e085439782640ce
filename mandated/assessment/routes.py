"""What a model router is shown and what it answers. The Engine checks every answer."""

from typing import Literal

import msgspec

from eventlog.vocabulary import Addressed, EvalFailure, Phase, SenderKind, Strength


class CardMessage(msgspec.Struct, frozen=True, kw_only=True):
    trigger: str
    sender: str | None
    sender_kind: SenderKind
    listed: bool
    addressed: Addressed | None
    at: str
    text: str
    labels: tuple[str, ...] = ()
    url: str | None = None


class CardCandidate(msgspec.Struct, frozen=True, kw_only=True):
    message: CardMessage
    handed_back: bool = False
    owned_by: tuple[str, ...] = ()
    """The Tickets that own it already. The router may then answer only `stop`."""
    last_problem: str | None = None
    """What was wrong with the previous attempt at this candidate."""


class TicketSummary(msgspec.Struct, frozen=True, kw_only=True):
    ticket: str
    phase: Phase
    threads: tuple[str, ...]
    pull_request: str | None
    request: str
    request_url: str | None
    latest_report: str | None


class Card(msgspec.Struct, frozen=True, kw_only=True):
    """One Thread's Eval: its candidates in order, with what the router needs to route them."""

    thread: str
    strength: Strength
    candidates: tuple[CardCandidate, ...]
    history: tuple[CardMessage, ...]
    history_omitted: int
    tickets: tuple[TicketSummary, ...]
    """The live Tickets that these messages might mean."""
    place: str = ""
    """The place whose mode and rules the router is told."""
    ahead_from: int = 0
    """If the candidates go ahead of others on the Thread, the position of the first."""
    from_outside: bool = False
    """A stranger in a public place wrote a candidate, so the card shares a call only with others like it."""
    accounts: dict[str, str] = {}
    """By Trigger, the account of each unlisted sender."""

    @property
    def messages(self) -> tuple[CardMessage, ...]:
        return (*self.history, *(candidate.message for candidate in self.candidates))

    @property
    def strangers(self) -> set[str]:
        """The accounts whose share of the day's calls the card uses."""
        return {account for each in self.candidates if (account := self.accounts.get(each.message.trigger))}


class RuleVerdict(msgspec.Struct, frozen=True):
    rule: str
    matched: bool
    why: str = ""


class Assessment(msgspec.Struct, frozen=True):
    rules: tuple[RuleVerdict, ...]
    direction_settled: bool
    evidence: tuple[str, ...]


class Route(msgspec.Struct, frozen=True):
    trigger: str
    action: Literal["accept", "attach", "stop", "ignore"]
    ticket: str | None = None
    note: str | None = None
    assessment: Assessment | None = None


class Routing(msgspec.Struct, frozen=True, kw_only=True):
    """The outcome of one call, with all that an auditor needs to see what the model saw and said."""

    model: str
    prompts: dict[str, str]
    """The revision of each prompt text and skill that the model read."""
    shown: dict[str, str]
    """For each Thread, its card exactly as it was sent."""
    routes: tuple[Route, ...] = ()
    malformed: dict[str, str] = {}
    """For each Trigger whose route did not fit the schema, what was wrong."""
    too_long: frozenset[str] = frozenset()
    """The Triggers that may pass only if they are read whole, and were not."""
    failure: EvalFailure | None = None
    """The whole call failed. `problem` says why, and holds no outside text and no secret."""
    problem: str | None = None
    retry_after: float | None = None
    requests: int = 1
    tokens: int = 0
