"""A Ticket, its Inputs and commits, and the rules that give its phase."""

from collections.abc import Callable
from typing import Final

import msgspec

from eventlog.events import Agent, Mandate, PushApproval, SpendingHeld
from eventlog.instants import Instant
from eventlog.policy import fold_place
from eventlog.vocabulary import (
    DEFAULT_EXECUTOR,
    AssignmentCause,
    Budget,
    Hold,
    InputKind,
    Phase,
    PolicyReason,
    ReportStatus,
    ThreadRole,
    TicketOutcome,
)
from projections.records.approvals import Grant, HeldWork
from projections.records.base import Record, number_of
from projections.records.cutoffs import Cutoff


class Input(Record):
    id: int
    ticket: str
    kind: InputKind
    trigger: str | None = None
    reason: PolicyReason | None = None
    text: int | None = None
    owned: bool = False
    listed: bool = False
    lifts_hold: bool = False
    delivered: bool = False
    carried: bool = False
    """It was given to a turn, even if that turn failed."""
    released: bool = False
    first_turn: int = 0
    """The turn that first carried it."""

    @property
    def due(self) -> bool:
        return not (self.delivered or self.released)

    @property
    def urgent(self) -> bool:
        return self.lifts_hold and not (self.carried or self.released)


class RunningTurn(Record):
    number: int
    assignment: str
    inputs: tuple[int, ...]
    position: int


class OpenQuestion(Record):
    text: int
    reply: int


class LatestReport(Record):
    status: ReportStatus
    summary: int


class TicketUsage(Record):
    turns: int = 0
    tokens: int = 0


class Ticket(Record):
    id: str
    mandate: Mandate
    mandate_position: int
    accepted_at: Instant
    thread: str = ""
    note: int | None = None
    withdrawn: bool = False
    outcome: TicketOutcome | None = None
    ended_at: Instant | None = None
    for_stranger: bool = False
    """An unlisted sender started it, by a rule or in a public place."""

    threads: dict[str, ThreadRole] = msgspec.field(default_factory=dict)
    attached_by: dict[str, int] = msgspec.field(default_factory=dict)
    """For each attached Thread, the position of the message that attached it."""
    unrelated: tuple[str, ...] = ()
    stopped_before: dict[str, Cutoff] = msgspec.field(default_factory=dict)
    """For each Thread that had had a stop when the Ticket joined it or last resumed, when that stop was written."""

    assignment: str = ""
    assignments: int = 0
    executor: str = DEFAULT_EXECUTOR
    """That of its Assignment."""
    last_executor: str = DEFAULT_EXECUTOR
    """That of its latest turn."""
    agent: Agent | None = None
    """That of its latest turn."""
    fresh: AssignmentCause | None = None
    """Why the Assignment was made, as long as it has had no turn."""
    turn: RunningTurn | None = None
    start_failure: int | None = None
    """The text that says why the current Assignment's process could not be started."""
    due_inputs: int = 0
    urgent_inputs: int = 0
    urgent_from_listed: int = 0
    due_since: int | None = None
    settling_since: Instant | None = None
    not_before: Instant | None = None
    refusals: tuple[int, ...] = ()
    """The positions of the calls refused since the last turn began."""

    hold: Hold | None = None
    budget: Budget | None = None
    spending_hold: SpendingHeld | None = None
    """Separate from `hold`, which a message or a retry lifts."""
    usage: TicketUsage = msgspec.field(default_factory=TicketUsage)
    usage_at_renewal: TicketUsage = msgspec.field(default_factory=TicketUsage)
    unattended_turns: int = 0
    replies_this_turn: int = 0
    owes_reply: bool = False
    """A turn was given a person's message, and the agent has said nothing to anyone since."""
    answers: tuple[int, ...] = ()
    """The answers queued since the last turn that ran to its end."""
    screening: tuple[str, ...] = ()
    """Its owned messages that the router may still read as a stop."""
    unscreened: str | None = None
    """An owned message for which the router never said whether it is a stop."""

    report: LatestReport | None = None
    reports: tuple[int, ...] = ()
    """The positions of the latest ones."""
    question: OpenQuestion | None = None
    publishing: int | None = None
    """The position of the request that has not been carried out yet."""
    refused_in_a_row: int = 0
    """How often its work was refused since it last published, or a person last caused a turn."""
    pull_request: str | None = None
    """The Thread of its open pull request."""
    last_pull_request: str | None = None
    pull_request_url: str | None = None
    first_pull_request_at: Instant | None = None
    closed_pull_requests: int = 0
    head: str | None = None
    unsent: tuple[int, ...] = ()
    unresolved: tuple[str, ...] = ()
    budget_limit: float = 0.0
    last_trouble: int = 0
    """The position at which it last came to need a person."""

    held_work: HeldWork | None = None
    ever_held: tuple[str, ...] = ()
    grants: tuple[Grant, ...] = ()
    directors: dict[str, str] = msgspec.field(default_factory=dict)
    """By account, an owned message that the agent has read, even if it was handed back."""
    heard_in_turn: dict[str, str] = msgspec.field(default_factory=dict)
    """Likewise, one that came while a turn ran. An agent can read its Thread, so it counts once commits are held."""

    executors_used: tuple[str, ...] = ()
    earlier_agents: tuple[Agent, ...] = ()
    """Those of the turns before the latest, each once."""
    read_unlisted: bool = False
    """A turn carried a message from an unlisted person."""
    pushed_turn: int = 0
    """The latest turn whose work has been pushed."""
    ready_turn: int = 0
    """The turn in which the agent last asked to publish."""
    branch: str | None = None
    """That of its latest push."""
    merged_through: int = 0
    """The position of its latest merge whose commits were not reported. Earlier pushes count as merged."""
    push_approvals: tuple[PushApproval, ...] = ()
    stop_written: tuple[str, Instant] | None = None
    """A Thread, and when the Ticket was stopped by the clock of that Thread's Source."""
    removed_under: str | None = None
    """The latest policy of which it was told that it no longer admits the requester."""

    @property
    def agents_used(self) -> tuple[Agent, ...]:
        return tuple(dict.fromkeys(filter(None, (*self.earlier_agents, self.agent))))

    @property
    def number(self) -> int:
        return number_of(self.id)

    @property
    def trigger(self) -> str:
        return self.mandate.trigger

    @property
    def policy(self) -> str:
        return self.mandate.policy

    @property
    def works_in(self) -> str | None:
        return self.mandate.works_in and fold_place(self.mandate.works_in)

    @property
    def turns(self) -> int:
        return self.usage.turns

    @property
    def tokens(self) -> int:
        return self.usage.tokens

    @property
    def shown_pull_request(self) -> str | None:
        """Its open pull request, or the one that it ended with."""
        return self.last_pull_request if self.outcome in ("merged", "closed") else self.pull_request

    @property
    def live(self) -> bool:
        return self.outcome is None

    @property
    def running(self) -> bool:
        return self.turn is not None

    @property
    def held(self) -> Hold | None:
        if self.spending_hold:
            return "over_budget"
        lifted = self.urgent_from_listed if self.hold == "over_budget" else self.urgent_inputs
        return None if lifted else self.hold

    @property
    def unpublished(self) -> int | None:
        """The position of the request to publish that is due, or that waits for approval."""
        return self.publishing or (self.held_work.request if self.held_work else None)

    @property
    def turn_due(self) -> bool:
        blocked = self.outcome or self.turn or self.start_failure or self.held or (self.publishing and self.screening)
        return not blocked and bool(self.fresh or self.due_inputs)

    @property
    def silent(self) -> bool:
        """Someone waits for the agent, and nothing is going to happen."""
        return self.owes_reply and self.phase in ("idle", "awaiting_review")

    @property
    def needs_attention(self) -> bool:
        """A person should look at it, for a reason that its phase does not show."""
        return self.silent or (self.live and self.unscreened is not None)

    @property
    def phase(self) -> Phase:
        return next(phase for phase, applies in PHASE_RULES if applies(self))

    def owns_thread(self, thread: str) -> bool:
        return self.threads.get(thread, "followed") != "followed"


PHASE_RULES: Final[tuple[tuple[Phase, Callable[[Ticket], object]], ...]] = (
    ("ended", lambda ticket: ticket.outcome),
    ("undelivered", lambda ticket: ticket.start_failure),
    ("failed", lambda ticket: ticket.held == "failed"),
    ("over_budget", lambda ticket: ticket.held == "over_budget"),
    ("working", lambda ticket: ticket.turn or ticket.publishing),
    ("queued", lambda ticket: ticket.turn_due),
    ("awaiting_approval", lambda ticket: ticket.held_work),
    ("awaiting_answer", lambda ticket: ticket.question),
    ("blocked", lambda ticket: ticket.held == "blocked"),
    ("awaiting_review", lambda ticket: ticket.pull_request and ticket.report and ticket.report.status == "ready"),
    ("idle", lambda _: True),
)


class Commit(Record):
    id: str
    ticket: str
    pushed: int | None = None
    """The position of the push. None for a merge commit that the forge made."""
    merge: int | None = None
    """The position of the first merge that had it."""
    left_behind: str | None = None
    """The Ticket's request, if a restore did not copy the Ticket."""
    started: int | None = None
    """The position at which the latest push that had it began."""
