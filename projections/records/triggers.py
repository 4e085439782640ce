"""Triggers, their Threads, and the Decisions on them."""

from collections.abc import Collection
from operator import attrgetter
from typing import Final, Literal, NamedTuple

import msgspec

from eventlog.arrivals import source_of
from eventlog.events import DecisionMade, Merge, OpeningPost, TicketLeftBehind, TriggerReceived, Verdict
from eventlog.instants import Instant
from eventlog.policy import as_listed, fold_place
from eventlog.vocabulary import Addressed, DecisionOutcome, DecisionReason, Label, Notice, SenderKind, Strength, Via
from projections.records.base import Record, number_of
from projections.records.cutoffs import Cutoff

Queue = Literal["stop", "eval", "screen"]

_NEVER_CHECKED = ("withdrawn", "stop_not_explicit", "already_handled")


class Senders(NamedTuple):
    """Limits a query to the Triggers that a reader may be allowed to see, so that a flood of others costs little."""

    names: Collection[str]
    anyone_in_private: bool
    anyone_in_public: bool


class Trigger(Record):
    position: int
    key: str
    text: int
    sent_at: Instant

    # From here to `dated`, the fields are those of the event.
    thread: str
    scope: str
    sender_kind: SenderKind
    sender: str | None = None
    sender_id: str | None = None
    opening: bool = False
    addressed: Addressed | None = None
    public: bool = False
    place: str | None = None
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
    plain: bool = False
    opening_post: OpeningPost | None = None
    text_dropped: bool = False
    verdict: Verdict | None = None
    merge: Merge | None = None
    sequence: int | None = None

    dated: bool = False
    """`sent_at` is by the Source's clock. Otherwise it is the time of arrival."""
    source: str = ""
    """It follows from the Thread."""
    spelling: str | None = None
    """`place` with the repository's id, if its Threads have that."""
    waiting: bool = False
    decision: int | None = None
    unscreened: bool = False
    recalled: bool = False
    failures: int = 0
    last_problem: str | None = None
    inputs: dict[str, int] = msgspec.field(default_factory=dict)
    """By Ticket, the Input that it still has or handed back."""
    owners: tuple[str, ...] = ()
    handed_back_by: tuple[str, ...] = ()
    requeued: bool = False
    left_behind: TicketLeftBehind | None = None
    """Its Ticket, if a restore did not copy that."""

    @classmethod
    def received(cls, event: TriggerReceived, position: int, at: Instant) -> "Trigger":
        trigger = cls(position, event.trigger, event.text.id, event.sent_at or at, *_copied_from(event))
        trigger.dated = event.sent_at is not None
        trigger.waiting = event.notice is None and event.verdict is None
        return trigger

    def __post_init__(self) -> None:
        self.source = self.source or source_of(self.thread)

    @property
    def is_followup(self) -> bool:
        return self.sender_kind == "person" and not (self.notice or self.verdict)

    @property
    def folded_place(self) -> str:
        return fold_place(self.spelling or self.place) if self.place else self.source

    @property
    def account(self) -> str:
        return f"{self.source}:{self.sender_id or as_listed(self.sender or '', 'allow')}"

    @property
    def listed_as(self) -> str | None:
        """The name that a list must have for an Executor to read this where strangers are kept out.

        None if it needs no such name. Queries use it to skip a flood; the Engine checks what they find.
        """
        if self.inputs or self.sender_kind == "ci" or (self.sender_kind == "bot" and not self.public):
            return None
        if self.notice and self.sender is None:
            return "" if self.notice == "recalled" or (self.notice == "closed" and self.public) else None
        return as_listed(self.sender or "", "bots" if self.sender_kind == "bot" else "allow")

    @property
    def has_opening(self) -> bool:
        return self.opening or self.opening_post is not None

    @property
    def ownable(self) -> bool:
        return self.sender_kind == "person" and not (self.stop or self.notice or self.verdict)

    @property
    def queue(self) -> Queue | None:
        # `backfill` judges history itself, but a pass takes what a person asked to be judged again.
        if self.waiting and (self.requeued or not self.backfilled):
            return "stop" if self.stop else "eval"
        return "screen" if self.unscreened else None

    @property
    def unjudged_history(self) -> bool:
        return self.waiting and self.backfilled


_FIELDS: Final = Trigger.__struct_fields__
_copied_from: Final = attrgetter(*_FIELDS[_FIELDS.index("thread") : _FIELDS.index("dated")])


class Thread(Record):
    key: str
    since: Instant | None = None
    opening: str | None = None
    """The latest Trigger that is its opening post, or has a copy of it."""
    latest: int = 0
    """The position of its latest Trigger."""
    place: str | None = None
    """None if it has no other place than its Source, or no Trigger yet."""
    public: bool = False
    """One of its Triggers was public."""
    subscribers: tuple[str, ...] = ()
    """The live Tickets that subscribe to it."""
    owners: tuple[str, ...] = ()
    """The Tickets, live or ended, whose own Thread it is; the newest last."""
    owned_since: int | None = None
    """The position of what first made it some Ticket's own Thread."""
    last_ticket: int = 0
    """The position at which a Ticket last began, resumed or was attached here."""
    last_stop: int = 0
    """The position of the latest `explicit` stop, or of what last stopped one of its Tickets."""
    cutoff: Cutoff | None = None
    """The latest stop that took effect. Nothing that it covers starts work."""
    last_dated: tuple[Instant, Instant] | None = None
    """When its latest dated Trigger was written, by the Source's clock, and when it was logged."""
    any_stop_written_at: Instant = ""
    """By the Source's clock, the latest stop message, even one that has not been judged yet."""
    moved_to: str | None = None
    former_names: tuple[str, ...] = ()
    moves: int = 0
    merged: str | None = None
    """Its latest `merged` notice."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.key, *self.former_names)


class Decision(Record):
    number: int
    position: int
    at: Instant
    trigger: str
    outcome: DecisionOutcome
    kind: str
    """`not_admitted`, `explicit`, `matched`, `unmatched` or `unassessed`."""
    reason: DecisionReason | None = None
    policy: str | None = None
    strength: Strength | None = None
    via: Via | None = None
    place: str | None = None
    table: str | None = None
    rules: tuple[str, ...] = ()
    would_accept: bool = False
    tickets: tuple[str, ...] = ()
    request: bool = False
    """The first Decision that shows its message to be a request for work."""
    label_queue: str | None = None
    """Where it waits for a label: its group of rules, and those that it matched."""
    previous: int | None = None
    """The Decision before it on the same Trigger."""
    counted_as: int | None = None
    """For a backfilled message that also came live, the Decision that stands for both."""
    dismissed: bool = False
    superseded: bool = False
    """Its Trigger was queued to be judged again."""
    label: Label | None = None

    @classmethod
    def made(cls, event: DecisionMade, position: int, at: Instant) -> "Decision":
        return cls(
            number=number_of(event.decision),
            position=position,
            at=at,
            trigger=event.trigger,
            outcome=event.outcome,
            kind=_kind_of(event),
            reason=event.reason,
            policy=event.policy,
            strength=event.gate.strength,
            via=event.gate.via,
            place=event.inputs.place,
            table=event.gate.table,
            rules=event.rules,
            would_accept=event.would_accept,
            tickets=event.tickets,
        )

    @property
    def id(self) -> str:
        return f"D-{self.number}"

    @property
    def passed(self) -> bool:
        return self.would_accept or self.outcome == "accept"

    @property
    def unhandled(self) -> bool:
        return self.outcome == "unavailable" and not (self.dismissed or self.superseded)

    @property
    def rules_json(self) -> str:
        return msgspec.json.encode(self.rules).decode() if self.rules else "[]"


def _kind_of(decision: DecisionMade) -> str:
    if decision.gate.strength != "inferred":
        return decision.gate.strength or "not_admitted"
    if decision.would_accept or decision.outcome == "accept":
        return "matched"
    return "unassessed" if decision.outcome == "unavailable" or decision.reason in _NEVER_CHECKED else "unmatched"


class WouldAccepts(Record):
    """Of the messages sent on one day, how many each rule would have accepted, by Source and rule."""

    day: str
    live: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)
    backfilled: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)


class ThreadPrefix(Record):
    """For Threads such as `gh:Acme/Shop#1`, the spellings of what comes before the `#`."""

    name: str
    """Without the Source and in lower case: `acme/shop`."""
    spellings: tuple[str, ...] = ()
