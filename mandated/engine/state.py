"""The state that the Engine reads.

A decision is a generator. Its caller appends and folds each event before asking for the next. So the rest of the
decision, and every later command in the transaction, sees the state after that event.
"""

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from typing import Annotated, Protocol

import msgspec

from eventlog.events import Actor, Event, Identity, Mandate
from eventlog.instants import Instant
from eventlog.policy import Policy
from eventlog.texts import Text
from eventlog.vocabulary import ActorKind
from projections.lookup import Lookup
from projections.records import (
    Binding,
    Change,
    Commit,
    Decision,
    GlobalState,
    Input,
    KnownPlace,
    MonthlyTokens,
    PlaceName,
    PolicyApplied,
    Prompt,
    Reply,
    SeenPlace,
    Senders,
    SourceTeams,
    StrangerUsage,
    Thread,
    ThreadPrefix,
    Ticket,
    Trigger,
    WorkLink,
)

Events = Generator[Event, None, None]
Limit = Annotated[int, msgspec.Meta(gt=0)]


class Refused(Exception):
    """A command that breaks a rule. It is raised before the first event, so nothing is appended."""


class Unknown(Refused):
    """It names a Ticket, Decision or reply that does not exist."""


class Budgets(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    minutes_per_turn: Annotated[float, msgspec.Meta(gt=0, le=10_000)] = 30
    turns_per_ticket: Limit = 50
    tokens_per_ticket: Limit = 5_000_000
    unattended_turns: Limit = 10
    inferred_tickets_per_day: Limit = 25
    stranger_megabytes_per_day: Annotated[float, msgspec.Meta(gt=0)] = 100


class Configuration(Protocol):
    """What the Engine knows about the installation. A decision records the values that it used in its events."""

    budgets: Budgets
    has_model: bool
    candidates_per_call: int
    has_executor: bool

    def place(self, thread: str) -> str | None: ...

    def workplace(self, source: str) -> str | None:
        """The repository that the Source's `repository` setting names, if some Source hosts it."""

    def listens(self, thread: str) -> bool: ...


class Bindings(Protocol):
    @property
    def bindings(self) -> Lookup[str, Binding]: ...


class Projected(Bindings, Protocol):
    """The projections, by key."""

    global_state: GlobalState

    @property
    def triggers(self) -> Lookup[str, Trigger]: ...

    @property
    def decisions(self) -> Lookup[int, Decision]: ...

    @property
    def tickets(self) -> Lookup[str, Ticket]: ...

    @property
    def inputs(self) -> Lookup[int, Input]: ...

    @property
    def replies(self) -> Lookup[int, Reply]: ...

    @property
    def teams(self) -> Lookup[str, SourceTeams]: ...

    @property
    def places(self) -> Lookup[str, KnownPlace]: ...

    @property
    def place_names(self) -> Lookup[str, PlaceName]: ...

    @property
    def prompts(self) -> Lookup[str, Prompt]: ...

    @property
    def strangers(self) -> Lookup[str, StrangerUsage]: ...

    def thread(self, name: str) -> Thread: ...


class Readable(Projected, Protocol):
    """The reads that work on a snapshot as well as in a transaction."""

    def policy(self, hash: str | None) -> Policy:
        """That version, from the log. For None, a policy that admits nothing."""

    def policy_history(self) -> Iterator[tuple[str, PolicyApplied]]: ...

    def mandate(self, ticket: Ticket) -> Mandate:
        """The Mandate as the log has it, not the projection's copy."""

    @property
    def commits(self) -> Lookup[str, Commit]: ...

    @property
    def changes(self) -> Lookup[int, Change]: ...

    @property
    def seen_places(self) -> Lookup[str, SeenPlace]: ...

    @property
    def thread_prefixes(self) -> Lookup[str, ThreadPrefix]: ...

    def commits_starting_with(self, prefix: str) -> Sequence[Commit]: ...

    def links_named(self, names: Collection[str]) -> Sequence[WorkLink]:
        """The most recently published first."""

    def tokens_from_month(self, month: str) -> Sequence[MonthlyTokens]:
        """Of that month and all later ones."""

    def tokens_after_month(self, month: str) -> Sequence[MonthlyTokens]:
        """Only rows that have some."""

    def has_tokens(self) -> bool: ...

    def last_event_through(self, month: str) -> Instant | None:
        """The time of the latest event in that month or before it."""

    def live_tickets(self, latest: int | None = None) -> Sequence[Ticket]: ...


class State(Readable, Protocol):
    """The open transaction. Lists are oldest first."""

    now: Instant
    ahead: float
    """The seconds by which `now` is ahead of the host's clock, because the log's time never goes back."""
    installation: Configuration

    @property
    def position(self) -> int:
        """The position of the latest event."""

    def event(self, position: int) -> Event: ...

    def text(self, id: int) -> str:
        """For an erased text, a placeholder that says so."""

    def keep(self, text: str) -> Text:
        """Store a text for the next events to refer to."""

    def queued(
        self, thread: Thread, *, after: int = 0, before: int | None = None, limit: int | None = None
    ) -> Sequence[Trigger]:
        """The Thread's Triggers that wait for an Eval, or for the model to check whether they mean a stop."""

    def queued_from(self, thread: Thread, names: Collection[str], limit: int) -> Sequence[Trigger]:
        """Like `queued`, for these senders. It goes by name only, so the result can include other senders."""

    def waiting_stops(self) -> Sequence[Trigger]: ...

    def refused_stops(self, source: str, accounts: Sequence[str], since: Instant) -> Sequence[Trigger]:
        """The live stop messages of these accounts that arrived after `since`, and were too weak to count."""

    def latest_triggers(self, thread: Thread, senders: Senders, limit: int, before: int) -> Sequence[Trigger]: ...

    def count_by_sender(self, thread: Thread, senders: Senders, before: int) -> Sequence[tuple[Trigger, int]]:
        """For each sender, one of their Triggers and the number that they sent."""

    def latest_opening(self, thread: Thread, before: int) -> Trigger | None:
        """The latest Trigger that is the Thread's opening post, or has a copy of it."""

    def inputs_of(self, ticket: Ticket) -> Sequence[Input]: ...

    def due_inputs(self, ticket: Ticket) -> Sequence[Input]: ...

    def owned_inputs(self, ticket: Ticket) -> Sequence[Input]: ...

    def tickets_over_budget(self) -> Iterable[Ticket]: ...

    def running_tickets(self) -> Iterable[Ticket]: ...


class Person(msgspec.Struct, frozen=True):
    """Who gives a command, and why: an `Actor` whose reason is not stored yet."""

    actor: str
    reason: str | None = None
    kind: ActorKind | None = None
    sudo_user: str | None = None
    account: str | None = None
    owner: Identity | None = None

    def because(self, reason: str | None) -> "Person":
        return msgspec.structs.replace(self, reason=reason)

    @property
    def behind(self) -> Identity:
        return Actor(**msgspec.structs.asdict(self.because(None))).behind


def actor_for(state: State, person: Person) -> Actor:
    fields = msgspec.structs.asdict(person)
    fields["reason"] = state.keep(person.reason) if person.reason else None
    return Actor(**fields)


def person_of(actor: Actor, reason: str | None) -> Person:
    return Person(actor.actor, reason, actor.kind, actor.sudo_user, actor.account, actor.owner)


def current_policy(state: Readable) -> Policy:
    return state.policy(state.global_state.policy)
