"""What the log adds up to. Only folds change these records; texts are held by id."""

from collections.abc import Callable
from typing import Final, Literal

import msgspec

from eventlog.arrivals import source_of
from eventlog.events import Mandate
from eventlog.instants import Instant
from eventlog.vocabulary import (
    Addressed,
    AssignmentCause,
    Budget,
    DecisionOutcome,
    DecisionReason,
    Hold,
    InputKind,
    Label,
    ListName,
    Notice,
    Phase,
    PolicyReason,
    ReplyPurpose,
    ReplyState,
    ReportStatus,
    SenderKind,
    Strength,
    ThreadRole,
    TicketOutcome,
    Via,
)

EffectKind = Literal["turn", "publish", "reply", "resolve"]
Queue = Literal["stop", "eval", "screen"]


# Stored as arrays whose trailing defaults are cut, so in the numerous kinds the fields that are usually set come first.
class Record(msgspec.Struct, kw_only=True, array_like=True, omit_defaults=True, gc=False):
    pass


class Tally(Record):
    """A count that starts again each UTC day."""

    day: str = ""
    count: int = 0

    def on(self, day: str) -> int:
        return self.count if day == self.day else 0


class Ledger(Record, kw_only=True):
    """The facts of which there is only one."""

    id: int = 1
    policy: str | None = None
    policy_position: int = 0
    paused: bool = False
    waiting_stops: int = 0
    releases: int = 0
    """How often a Trigger was let go of or put up again, and so may have come back into the queue at its old place."""
    decisions: int = 0
    tickets: int = 0
    assignments: int = 0
    inferred_tickets: Tally = msgspec.field(default_factory=Tally)
    model_requests: Tally = msgspec.field(default_factory=Tally)
    early_recalls: tuple[str, ...] = ()
    """The latest messages whose recall overtook them."""


class PolicyVersion(Record, kw_only=True):
    hash: str
    position: int


class Binding(Record, kw_only=True):
    key: str
    account: str
    since: int


def binding_key(source: str, list: ListName, name: str) -> str:
    return f"{source}:{list}:{name}"


class Prompt(Record, kw_only=True):
    name: str
    revision: int
    text: int | None
    default: str | None


class Trigger(Record, kw_only=True):
    position: int
    key: str
    thread: str
    scope: str
    sender_kind: SenderKind
    text: int
    sent_at: Instant
    waiting: bool = False
    decision: int | None = None
    sender: str | None = None
    opening: bool = False
    addressed: Addressed | None = None
    sender_id: str | None = None
    url: str | None = None
    stop: bool = False
    stop_tickets: tuple[str, ...] = ()
    also: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    settle: int = 0
    notice: Notice | None = None
    target: str | None = None
    facts: dict[str, str] | None = None
    backfilled: bool = False

    unscreened: bool = False
    recalled: bool = False
    failures: int = 0
    last_problem: str | None = None
    inputs: dict[str, int] = {}
    """By Ticket, the Input that it still has or handed back."""
    owners: tuple[str, ...] = ()
    handed_back_by: tuple[str, ...] = ()

    @property
    def source(self) -> str:
        return source_of(self.thread)

    @property
    def ownable(self) -> bool:
        return self.sender_kind == "person" and not (self.stop or self.notice)

    @property
    def queue(self) -> Queue | None:
        if self.waiting and not self.backfilled:
            return "stop" if self.stop else "eval"
        return "screen" if self.unscreened else None

    @property
    def unjudged_history(self) -> bool:
        return self.waiting and self.backfilled


class Thread(Record, kw_only=True):
    key: str
    since: Instant | None = None
    opening: str | None = None
    latest: int = 0
    """The position of its latest Trigger."""
    subscribers: tuple[str, ...] = ()
    """The live Tickets that subscribe to it."""
    owners: tuple[str, ...] = ()
    """The Tickets, live or ended, whose own Thread it is; the newest last."""
    owned_since: int | None = None
    """The position of what first made it some Ticket's own Thread."""
    last_stop: int = 0
    """The position of the latest `explicit` stop."""
    moved_to: str | None = None
    former_names: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (self.key, *self.former_names)


class Decision(Record, kw_only=True):
    number: int
    position: int
    at: Instant
    trigger: str
    outcome: DecisionOutcome
    reason: DecisionReason | None = None
    policy: str | None = None
    strength: Strength | None = None
    via: Via | None = None
    rules: tuple[str, ...] = ()
    would_accept: bool = False
    tickets: tuple[str, ...] = ()
    dismissed: bool = False
    superseded: bool = False
    """Its Trigger was put up to be judged again."""
    label: Label | None = None

    @property
    def id(self) -> str:
        return f"D-{self.number}"

    @property
    def unhandled(self) -> bool:
        return self.outcome == "unavailable" and not (self.dismissed or self.superseded)

    @property
    def rules_json(self) -> str:
        return msgspec.json.encode(self.rules).decode() if self.rules else "[]"


class WouldAccepts(Record, kw_only=True):
    """Of the messages sent on one day, how many each rule would have accepted, by Source and rule."""

    day: str
    live: dict[str, dict[str, int]] = {}
    backfilled: dict[str, dict[str, int]] = {}


def number_of(id: str) -> int:
    """`D-7` and `T-7` are both 7."""
    return int(id[2:])


class Input(Record, kw_only=True):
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
    """Some turn has had it, even if that turn came to nothing."""
    released: bool = False

    @property
    def due(self) -> bool:
        return not (self.delivered or self.released)

    @property
    def urgent(self) -> bool:
        return self.lifts_hold and not (self.carried or self.released)


class RunningTurn(Record, kw_only=True):
    number: int
    assignment: str
    inputs: tuple[int, ...]


class Question(Record, kw_only=True):
    text: int
    reply: int


class LatestReport(Record, kw_only=True):
    status: ReportStatus
    summary: int


class Usage(Record, kw_only=True):
    turns: int = 0
    tokens: int = 0


class Ticket(Record, kw_only=True):
    id: str
    mandate: Mandate
    mandate_position: int
    accepted_at: Instant
    thread: str = ""
    note: int | None = None
    withdrawn: bool = False
    outcome: TicketOutcome | None = None
    ended_at: Instant | None = None

    threads: dict[str, ThreadRole] = {}
    unrelated: tuple[str, ...] = ()

    assignment: str = ""
    assignments: int = 0
    fresh: AssignmentCause | None = None
    """Why the Assignment was made, as long as it has had no turn."""
    turn: RunningTurn | None = None
    start_failure: int | None = None
    """The text that says why the current Assignment's process could not be started."""
    due_inputs: int = 0
    urgent_inputs: int = 0
    due_since: int | None = None
    settling_since: Instant | None = None
    not_before: Instant | None = None
    refusals: tuple[int, ...] = ()
    """The positions of the calls refused since the last turn began."""

    hold: Hold | None = None
    budget: Budget | None = None
    usage: Usage = msgspec.field(default_factory=Usage)
    usage_at_renewal: Usage = msgspec.field(default_factory=Usage)
    unattended_turns: int = 0
    replies_this_turn: int = 0

    report: LatestReport | None = None
    reports: tuple[int, ...] = ()
    """The positions of the latest ones."""
    question: Question | None = None
    publishing: int | None = None
    """The position of the request that has not been carried out yet."""
    pull_request: str | None = None
    """The current one: it is open."""
    last_pull_request: str | None = None
    pull_request_url: str | None = None
    closed_pull_requests: int = 0
    head: str | None = None
    unsent: tuple[int, ...] = ()
    unresolved: tuple[str, ...] = ()

    @property
    def number(self) -> int:
        return number_of(self.id)

    @property
    def live(self) -> bool:
        return self.outcome is None

    @property
    def running(self) -> bool:
        return self.turn is not None

    @property
    def held(self) -> Hold | None:
        return None if self.urgent_inputs else self.hold

    @property
    def turn_due(self) -> bool:
        blocked = self.outcome or self.turn or self.start_failure or self.held
        return not blocked and bool(self.fresh or self.due_inputs)

    @property
    def phase(self) -> Phase:
        return next(phase for phase, applies in PHASE_RULES if applies(self))

    def owns_thread(self, thread: str) -> bool:
        return self.threads.get(thread, "followed") != "followed"


PHASE_RULES: Final[tuple[tuple[Phase, Callable[[Ticket], object]], ...]] = (
    ("ended", lambda ticket: ticket.outcome),
    ("undelivered", lambda ticket: ticket.start_failure),
    ("awaiting_answer", lambda ticket: ticket.question),
    ("blocked", lambda ticket: ticket.held == "blocked"),
    ("failed", lambda ticket: ticket.held == "failed"),
    ("over_budget", lambda ticket: ticket.held == "over_budget"),
    ("working", lambda ticket: ticket.turn or ticket.publishing),
    ("queued", lambda ticket: ticket.turn_due),
    ("awaiting_review", lambda ticket: ticket.pull_request and ticket.report and ticket.report.status == "ready"),
    ("idle", lambda _: True),
)


class Commit(Record, kw_only=True):
    id: str
    ticket: str


class Reply(Record, kw_only=True):
    id: int
    at: Instant
    thread: str
    purpose: ReplyPurpose
    parts: tuple[str | int, ...]
    state: ReplyState
    ticket: str | None = None
    trigger: str | None = None


class Effect(Record, kw_only=True):
    """An intent without an outcome."""

    key: str
    kind: EffectKind
    place: int
    """Its place in the queue, which enqueuing again keeps."""
    revision: int
    """The position that last enqueued it. Failures of an earlier revision delay nothing."""
    source: str
    """The Source whose Channel does it, or empty for an Executor's work."""
    lane: str
    """Effects in one lane keep their order."""
    ticket: str | None = None
    trigger: str | None = None
    urgent: bool = False
    not_before: Instant | None = None


def effect_key(kind: EffectKind, *names: str | int) -> str:
    return " ".join((kind, *map(str, names)))
