"""A transaction's cache of records. They are loaded when needed and written back in bulk."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from eventlog.batches import batches
from eventlog.database import Row
from eventlog.database.bulk import rows_by_key
from eventlog.store import PAGE
from projections import records
from projections.projection import Projection, RecordChanges
from projections.records import GlobalState, Record, Thread
from projections.tables import Tables

K = TypeVar("K", bound=str | int)
R = TypeVar("R", bound=Record)


class MissingRecord(Exception):
    """The log names something that the projections lack."""


class Records(Generic[K, R]):
    """One projection. There is one object for each key, so a change is seen by everyone who holds it."""

    def __init__(self, connection: sa.Connection, projection: Projection[R]) -> None:
        self._connection = connection
        self.projection = projection
        self._known: dict[K, R | None] = {}
        self._changed: dict[K, R | None] = {}
        self._added: set[K] = set()
        """Those of the changed ones that have no row yet."""
        self._expected: list[K] = []

    def get(self, key: K) -> R | None:
        try:
            return self._known[key]
        except KeyError:
            self.prefetch((key,))
            return self._known[key]

    def __getitem__(self, key: K) -> R:
        if (record := self._known.get(key) or self.get(key)) is None:
            raise MissingRecord(f"{key} is missing from the {self.projection.name}; run `mandated rebuild`")
        return record

    def edit(self, key: K) -> R:
        record = self._changed[key] = self._known.get(key) or self[key]
        return record

    def edit_or_add(self, key: K) -> R:
        """For records that need only their key to begin with."""
        if (record := self._changed.get(key)) is None:
            self.put(key, record := self.get(key) or self.projection.record(key))
        return record

    def add(self, key: K, record: R) -> None:
        """For a key that has never been used."""
        self._known[key] = self._changed[key] = record
        self._added.add(key)

    def put(self, key: K, record: R | None) -> None:
        """None removes."""
        if key not in self._changed and self._known.get(key, True) is None:
            self._added.add(key)
        self._known[key] = self._changed[key] = record

    def loaded(self, keys: Iterable[K]) -> Iterator[R]:
        """Those of the records that are in the cache."""
        return filter(None, map(self._known.get, keys))

    def expect(self, keys: Iterable[K]) -> None:
        """Load these along with whatever is loaded next."""
        self._expected += keys

    def prefetch(self, keys: Iterable[K]) -> None:
        projection, known = self.projection, self._known
        wanted, self._expected = {*keys, *self._expected}.difference(known), []
        for chunk in batches(sorted(wanted), PAGE):
            rows = rows_by_key(self._connection, projection.select, projection.c[projection.key], chunk)
            found = list(map(projection.decode, rows))
            known.update(dict.fromkeys(chunk))
            known.update(zip(map(projection.key_of, found), found, strict=True))

    def find(self, query: sa.Select[*Row], parameters: dict[str, Any] | None = None) -> list[R]:
        """Run a query that is built on the projection's `select`. It sees the changes made so far."""
        self.flush()
        projection, known, found = self.projection, self._known, []
        for record in projection.read(self._connection, query, parameters):
            key = projection.key_of(record)
            known[key] = current = known.get(key) or record
            found.append(current)
        return found

    def flush(self) -> None:
        if self._changed:
            self.projection.write(self._connection, self.take_changes())

    def take_changes(self) -> RecordChanges[R]:
        changed, added = self._changed, self._added
        self._changed, self._added = {}, set()
        return RecordChanges(
            added=[record for key, record in changed.items() if key in added and record],
            changed=[record for key, record in changed.items() if key not in added and record],
            removed=[key for key, record in changed.items() if record is None and key not in added],
        )

    def trim(self, limit: int) -> None:
        """If the cache is too large, keep only what has not been written yet."""
        self._expected = []
        if len(self._known) > limit:
            self._known = dict(self._changed)


class WorkingSet:
    """Valid only for the head of the log at which it was filled."""

    max_cached = 1_000
    """Records of each kind. With more, a replay gets slower, as they no longer fit into the processor's cache."""
    keeps_all = True
    """A replay that only judges, or shows one Ticket, turns this off. It then leaves out most counts and effects, and
    the Decisions that did not accept."""

    def __init__(self, connection: sa.Connection, tables: Tables) -> None:
        self.tables = tables
        self.policies: Records[str, records.PolicyVersion] = Records(connection, tables.policies)
        self.bindings: Records[str, records.Binding] = Records(connection, tables.bindings)
        self.teams: Records[str, records.SourceTeams] = Records(connection, tables.teams)
        self.places: Records[str, records.KnownPlace] = Records(connection, tables.places)
        self.place_names: Records[str, records.PlaceName] = Records(connection, tables.place_names)
        self.prompts: Records[str, records.Prompt] = Records(connection, tables.prompts)
        self.strangers: Records[str, records.StrangerUsage] = Records(connection, tables.strangers)
        self.would_accepts: Records[str, records.WouldAccepts] = Records(connection, tables.would_accepts)
        self.rule_counts: Records[str, records.RuleCounts] = Records(connection, tables.rule_counts)
        self.thread_matches: Records[str, records.ThreadMatches] = Records(connection, tables.thread_matches)
        self.day_ranges: Records[str, records.DayRange] = Records(connection, tables.day_ranges)
        self.thread_prefixes: Records[str, records.ThreadPrefix] = Records(connection, tables.thread_prefixes)
        self.week_totals: Records[str, records.WeekTotals] = Records(connection, tables.week_totals)
        self.seen_places: Records[str, records.SeenPlace] = Records(connection, tables.seen_places)
        self.threads: Records[str, Thread] = Records(connection, tables.threads)
        self.commits: Records[str, records.Commit] = Records(connection, tables.commits)
        self.links: Records[str, records.WorkLink] = Records(connection, tables.links)
        self.changes: Records[int, records.Change] = Records(connection, tables.changes)
        self.triggers: Records[str, records.Trigger] = Records(connection, tables.triggers)
        self.tickets: Records[str, records.Ticket] = Records(connection, tables.tickets)
        self.monthly_tokens: Records[str, records.MonthlyTokens] = Records(connection, tables.monthly_tokens)
        self.turn_tokens: Records[str, records.TurnTokens] = Records(connection, tables.turn_tokens)
        self.kept_transcripts: Records[str, records.KeptTranscript] = Records(connection, tables.kept_transcripts)
        self.effects: Records[str, records.Effect] = Records(connection, tables.effects)
        self.decisions: Records[int, records.Decision] = Records(connection, tables.decisions)
        self.inputs: Records[int, records.Input] = Records(connection, tables.inputs)
        self.replies: Records[int, records.Reply] = Records(connection, tables.replies)
        self.shared_events: Records[int, records.SharedEvent] = Records(connection, tables.shared_events)
        self._global_state: Records[int, GlobalState] = Records(connection, tables.global_state)
        self._all = [value for value in vars(self).values() if isinstance(value, Records)]
        self.global_state = self._global_state.get(1) or GlobalState()

    def edit_global_state(self) -> GlobalState:
        self._global_state.put(1, self.global_state)
        return self.global_state

    def thread(self, name: str) -> Thread:
        """The Thread that has or had this name. One that nothing has happened on is blank."""
        thread = self.threads.get(name) or Thread(key=name)
        while thread.moved_to:
            thread = self.threads[thread.moved_to]
        return thread

    def edit_thread(self, name: str) -> Thread:
        thread = self.thread(name)
        self.threads.put(thread.key, thread)
        return thread

    def policy_history(self) -> Iterator[tuple[str, records.PolicyApplied]]:
        """Each policy's hash and when it came into force, the latest first."""
        hash, before = self.global_state.policy, self.global_state.policy_position + 1
        while hash and (earlier := [each for each in self.policies[hash].applied if each.position < before]):
            yield hash, earlier[-1]
            hash, before = earlier[-1].previous, earlier[-1].position

    def take_all_changes(self) -> dict[str, RecordChanges[Any]]:
        """For another connection to write. The previous call's changes must be committed before the next read."""
        for each in self._all:
            each.trim(self.max_cached)
        return {each.projection.name: each.take_changes() for each in self._all}

    def flush(self) -> None:
        """Write every change. Cached records may be dropped, so call it only between commands."""
        for each in self._all:
            each.flush()
            each.trim(self.max_cached)
