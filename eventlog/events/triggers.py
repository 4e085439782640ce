"""Incoming messages, and how they were judged."""

from typing import ClassVar, Literal

from eventlog.events.base import Actor, Event, Value
from eventlog.events.merges import Merge
from eventlog.instants import Instant
from eventlog.texts import Text
from eventlog.vocabulary import (
    Addressed,
    DecisionOutcome,
    DecisionReason,
    EvalFailure,
    Label,
    ListName,
    Notice,
    SenderKind,
    Strength,
    Via,
)


class TriggerEvent(Event, frozen=True, kw_only=True):
    trigger: str

    @property
    def subject(self) -> str:
        return self.trigger


class OpeningPost(Value, frozen=True, kw_only=True):
    """A copy of a Thread's opening post, kept because its author can edit it later."""

    key: str
    text: Text
    sender_kind: SenderKind
    sender: str | None = None
    sender_id: str | None = None
    sent_at: Instant | None = None
    url: str | None = None


class Verdict(Value, frozen=True, kw_only=True):
    """What an `approve` or `reject` message says."""

    word: Literal["approve", "reject"]
    commit: str
    """The hex digits that it names. There may be too few, or none."""
    complete: bool = False
    """An `approve` ends its clause with the commit. A `reject` gives a reason."""


class TriggerReceived(TriggerEvent, frozen=True, kw_only=True):
    """Unless it is a notice or a verdict, it waits for an Eval from now until it is decided or owned."""

    type: ClassVar = "trigger.received"
    version: ClassVar = 2

    thread: str
    scope: str
    sender_kind: SenderKind
    text: Text
    sender: str | None = None
    sender_id: str | None = None
    addressed: Addressed | None = None
    stop: bool = False
    stop_tickets: tuple[str, ...] = ()
    opening: bool = False
    sent_at: Instant | None = None
    url: str | None = None
    also: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    settle: int = 0
    notice: Notice | None = None
    target: str | None = None
    facts: dict[str, str] | None = None
    backfilled: bool = False
    by: Actor | None = None
    """Who ingested it from a file. None: it came from the Source itself."""
    public: bool = False
    """Anyone can write in its place."""
    plain: bool = False
    """Readers saw the text as it is, not as Markdown."""
    opening_post: OpeningPost | None = None
    """Left out if the log already has that version."""
    stranger_bytes: int = 0
    """What it counts against the daily limit on strangers' text."""
    text_dropped: bool = False
    """That limit had been reached, so `text` is empty."""
    place: str | None = None
    """Its repository or chat, or what an inbox line named, such as `gh:acme/web`."""
    place_id: str | None = None
    """The forge's id for the repository."""
    verdict: Verdict | None = None
    merge: Merge | None = None
    """Every `merged` notice has one, except in release 0.1."""
    sequence: int | None = None
    """Orders the messages of one Source that have the same `sent_at`. None: its order among them is unknown."""


class TriggerRequeued(TriggerEvent, frozen=True, kw_only=True):
    """The last Ticket that owned it released it, or a person asked for it to be judged again."""

    type: ClassVar = "trigger.requeued"

    by: Actor | None = None
    team: str | None = None
    """If set, it is instead a refused stop whose sender has since been found in this team."""


class TriggerRecalled(TriggerEvent, frozen=True, kw_only=True):
    type: ClassVar = "trigger.recalled"

    notice: str


class TriggerScreened(TriggerEvent, frozen=True, kw_only=True):
    """The router was asked whether this owned message means "stop", and will not be asked again."""

    type: ClassVar = "trigger.screened"

    failure: DecisionReason | None = None
    """Why there was no answer, even after the retries."""


class ThreadMoved(TriggerEvent, frozen=True, kw_only=True):
    type: ClassVar = "thread.moved"
    version: ClassVar = 2

    thread: str
    to: str
    place: str | None = None
    """The place of `to`."""


class NameBound(TriggerEvent, frozen=True, kw_only=True):
    """From this Trigger on, only this account counts as the listed name."""

    type: ClassVar = "name.bound"

    source: str
    list: ListName
    name: str
    account: str


class GateInputs(Value, frozen=True, kw_only=True):
    """With the policy, all that the Gate looks at."""

    source: str
    scope: str
    sender_kind: SenderKind
    listed: bool = False
    addressed: bool = False
    stop: bool = False
    has_tickets: bool = False
    newest_stopped: bool = False
    backfilled: bool = False
    public: bool = False
    team: str | None = None
    """The team through which the sender is listed."""
    place: str | None = None
    works_in: str | None = None
    """The repository in which the work would be done, if that is another place. It comes from the configuration."""
    former_place: str | None = None
    former_works_in: str | None = None
    """The old names of those two, if they were renamed since the last `apply`. The old names' settings hold."""

    @property
    def policy_place(self) -> str:
        return self.former_place or self.place or self.source


class GateResult(Value, frozen=True, kw_only=True):
    version: int
    """The version of the rules of authority."""
    row: str
    strength: Strength | None = None
    """None: not admitted."""
    via: Via | None = None
    table: str | None = None
    """The name of the place table that applied."""


class CardShown(Value, frozen=True, kw_only=True):
    thread: str
    card: Text
    routes: Text | None = None
    """What the model answered for this card, as JSON: the Assessments with their reasons and evidence."""
    quotes: tuple[str, ...] = ()
    """The Triggers whose words are in the card, and so perhaps in the answer."""


class ModelCalled(Event, frozen=True, kw_only=True):
    type: ClassVar = "model.called"

    model: str
    prompts: dict[str, str]
    cards: tuple[CardShown, ...]
    requests: int
    tokens: int = 0
    failure: EvalFailure | None = None
    problem: str | None = None
    """What went wrong, in this program's words."""
    voided: bool = False
    """The answer was dropped, because the policy changed or a message was recalled during the call."""
    strangers: tuple[str, ...] = ()
    """The accounts whose daily share of calls it counts against."""


class ModelRecord(Value, frozen=True, kw_only=True):
    """The part of a model's call that a Decision or an attach was based on."""

    call: int
    model: str
    prompts: dict[str, str]
    card: Text
    routes: Text | None = None
    tokens: int = 0


class EvalFailed(TriggerEvent, frozen=True, kw_only=True):
    type: ClassVar = "eval.failed"

    reason: EvalFailure
    problem: str


class DecisionMade(TriggerEvent, frozen=True, kw_only=True):
    type: ClassVar = "decision.made"

    decision: str
    outcome: DecisionOutcome
    reason: DecisionReason | None = None
    policy: str | None = None
    inputs: GateInputs
    gate: GateResult
    rules: tuple[str, ...] = ()
    would_accept: bool = False
    tickets: tuple[str, ...] = ()
    model: ModelRecord | None = None


class DecisionDismissed(TriggerEvent, frozen=True, kw_only=True):
    type: ClassVar = "decision.dismissed"

    decision: str
    by: Actor


class DecisionLabelled(TriggerEvent, frozen=True, kw_only=True):
    type: ClassVar = "decision.labelled"

    decision: str
    label: Label
    by: Actor
