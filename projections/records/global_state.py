"""Records about the whole installation: counts, policy versions, bound names and prompts."""

from collections.abc import Iterable
from typing import Final

import msgspec

from eventlog.arrivals import Arrival, source_of
from eventlog.events import Gap
from eventlog.instants import Instant
from eventlog.policy import as_listed, fold_place
from eventlog.vocabulary import ListName
from projections.records.base import Record
from projections.records.triggers import Trigger


class DailyCount(Record):
    """A count that starts again each UTC day."""

    day: str = ""
    count: int = 0

    def on(self, day: str) -> int:
        return self.count if day == self.day else 0

    def plus(self, day: str, count: int) -> "DailyCount":
        return DailyCount(day, self.on(day) + count)


class GlobalState(Record):
    """Counters, the policy in force and the pause flag."""

    id: int = 1
    policy: str | None = None
    policy_position: int = 0
    paused: bool = False
    waiting_stops: int = 0
    releases: int = 0
    """How often a Trigger was released or requeued, and so may be back in the queue at its old position."""
    decisions: int = 0
    tickets: int = 0
    live_tickets: int = 0
    assignments: int = 0
    inferred_tickets: DailyCount = msgspec.field(default_factory=DailyCount)
    strangers_tickets: DailyCount = msgspec.field(default_factory=DailyCount)
    """Those of the `inferred` Tickets that strangers caused."""
    model_requests: DailyCount = msgspec.field(default_factory=DailyCount)
    dropped_texts: DailyCount = msgspec.field(default_factory=DailyCount)
    early_recalls: tuple[str, ...] = ()
    """The latest messages whose recall arrived before they did."""
    gap: Gap | None = None
    """Covers the gaps of all restores."""
    gap_open: bool = False
    """The service has not been resumed since a restore with a gap."""
    new_names: dict[str, str] = msgspec.field(default_factory=dict)
    """For each renamed repository, by each old name in lower case that no other has taken, its present name."""
    old_names: dict[str, str] = msgspec.field(default_factory=dict)
    """The other way round, but only for the renames since the last `apply`."""
    old_names_by_id: dict[str, str] = msgspec.field(default_factory=dict)
    """The same by `place_key`, since a repository may lose a name to another before the log has its next one."""
    renamed_at: Instant = ""
    sources_with_teams: tuple[str, ...] = ()
    teams_position: int = 0
    """The position of the latest event that changed a forge team or a repository's name."""
    pause_position: int = 0
    """The position of the latest pause or resume."""
    outcomes: dict[str, int] = msgspec.field(default_factory=dict)
    """The number of Decisions with each outcome, and of those that `would_accept`."""
    has_history: bool = False
    """Something has been backfilled."""
    model_problem: str | None = None
    """What went wrong, if the latest call did not reach the model or got an error."""
    configuration: str | None = None
    executors: tuple[str, ...] = ()
    """Every executor that an Assignment has named."""
    proposals: dict[str, int] = msgspec.field(default_factory=dict)
    """By hash, the position of each proposed policy that waits for a second person."""

    def newest_name(self, place: str) -> str:
        return self.new_names.get(fold_place(place), place) if self.new_names else place


ALL_STRANGERS: Final = "*"


class StrangerUsage(Record):
    """What one unlisted account has used of the daily limits. The account ALL_STRANGERS has the totals."""

    account: str
    model_requests: DailyCount = msgspec.field(default_factory=DailyCount)
    text_bytes: DailyCount = msgspec.field(default_factory=DailyCount)


class PolicyVersion(Record):
    hash: str
    position: int
    groups: tuple[str, str]
    """Where its messages are counted: by themselves, and with those of all versions that have the same rules."""
    trial: tuple[str, ...]
    applied: tuple["PolicyApplied", ...] = ()
    """Each time that it came into force, oldest first."""


class PolicyApplied(Record):
    position: int
    at: Instant
    previous: str | None


class Binding(Record):
    key: str
    account: str
    since: int


def binding_key(source: str, list: ListName, name: str) -> str:
    return f"{source}:{list}:{name}"


def binding_keys(messages: Iterable[Arrival | Trigger]) -> set[str]:
    """The bindings that judging these messages may look up, so that one query can load them."""
    people = {(source_of(each.thread), each.sender) for each in messages if each.sender_kind == "person"}
    return {binding_key(source, "allow", as_listed(name, "allow")) for source, name in people if name}


class Prompt(Record):
    name: str
    revision: int
    text: int | None
    default: str | None
