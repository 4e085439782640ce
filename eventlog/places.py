"""The settings that hold in a place. Everything that reads the policy for a message or a Ticket goes through here.

A place is written with its Source: `gh:acme/web`, `chat:oc_1`. The Source's name alone stands for its messages that
name no place, and no table applies to those. The policy must be in canonical form.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Final, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from eventlog.arrivals import source_of
from eventlog.policy import (
    TEAM_PREFIX,
    Approval,
    PlaceTable,
    Policy,
    SourcePolicy,
    SpendingLimit,
    as_listed,
    fold_case,
    fold_place,
    is_forge_team,
    table_key,
)
from eventlog.vocabulary import ListName

T = TypeVar("T")

REPLACED_KEYS: Final = ("allow", "bots", "mode", "rules", "unlisted_followup", "admission", "executor")
"""The keys in which a place's table replaces the Source's value."""

_MAX_REMEMBERED_PLACES: Final = 20_000
_NO_TABLE: Final = PlaceTable()


class PlaceSettings(NamedTuple):
    policy: Policy
    """A flat policy: the mode and the rules that hold there, and only this Source, with no tables."""
    source: SourcePolicy | None = None
    """The one Source of `policy`. None if the policy has no entry for it."""
    table: str | None = None
    """The name of the table that applied."""
    allow: frozenset[str] = frozenset()
    bots: frozenset[str] = frozenset()
    executor: str | None = None
    """None: the default one."""


class Scoped(NamedTuple, Generic[T]):
    """An approval or a spending limit, and where the policy has it. Its names and teams are those of `source`."""

    source: str
    table: str | None
    name: str
    key: str
    """Its key in the file, such as `sources.gh.approvals.infra`. Unlike the name, it is unique."""
    rule: T


class SourceIndex:
    """One Source of one policy version, arranged so that a lookup costs the same however large the policy is."""

    def __init__(self, policy: Policy, name: str) -> None:
        self._policy, self._name = replace(policy, sources={}), name
        self.source = policy.sources[name]
        self._prefix_lengths = sorted({len(key) - 1 for key in self.source.places if key.endswith("*")}, reverse=True)
        self._by_table: dict[str | None, PlaceSettings] = {}
        self._teams_by_name: dict[ListName, dict[str, list[str]]] = {}

    def tables_matching(self, place: str) -> list[str]:
        """The exact name first, and then the prefixes from the longest to the shortest."""
        if not (name := fold_case(place.partition(":")[2])):
            return []
        exact = [] if name.endswith("*") else [name]
        prefixes = [f"{name[:length]}*" for length in self._prefix_lengths if length <= len(name)]
        return [key for key in (*exact, *prefixes) if key in self.source.places]

    def under(self, table: str | None) -> PlaceSettings:
        if table not in self._by_table:
            self._by_table[table] = self._flatten(table)
        return self._by_table[table]

    def _flatten(self, name: str | None) -> PlaceSettings:
        table, policy = _NO_TABLE if name is None else self.source.places[name], self._policy
        replaced = {key: value for key in REPLACED_KEYS if (value := getattr(table, key)) is not None}
        source = replace(self.source, places={}, **replaced)
        rules = policy.rules
        if source.rules is not None:
            rules = {rule: rules[rule] for rule in source.rules if rule in rules}
        flat = replace(policy, mode=source.mode or policy.mode, rules=rules, sources={self._name: source})
        # Tables that keep a list of the Source share its set, which may be large.
        allow = frozenset(source.allow) if name is None or "allow" in replaced else self.under(None).allow
        bots = frozenset(source.bots) if name is None or "bots" in replaced else self.under(None).bots
        return PlaceSettings(flat, source, name, allow, bots, source.executor)

    def is_team(self, entry: str) -> bool:
        """`apply` refuses a `team:NAME` that is not defined, so that can only be a plain name that 0.1 stored."""
        return is_forge_team(entry) or (
            entry.startswith(TEAM_PREFIX) and entry.removeprefix(TEAM_PREFIX) in self.source.teams
        )

    def teams_of(self, name: str, list: ListName) -> Sequence[str]:
        """The teams in the policy, such as `team:red`, that have this name as that list spells it."""
        if list not in self._teams_by_name:
            found = self._teams_by_name[list] = {}
            for team in self.source.teams:
                for member in self._members(team, list):
                    found.setdefault(member, []).append(TEAM_PREFIX + team)
        return self._teams_by_name[list].get(name, ())

    def _members(self, team: str, list: ListName) -> Iterable[str]:
        members = self.source.teams[team]
        return members if list == "allow" else (as_listed(name, list) for name in members)

    def people_in(self, entries: Iterable[str], list: ListName) -> set[str]:
        """The plain names among the entries, and the members of the policy's teams among them."""
        names = set()
        for entry in set(entries):
            if not self.is_team(entry):
                names.add(entry)
            elif not is_forge_team(entry):
                names.update(self._members(entry.removeprefix(TEAM_PREFIX), list))
        return names

    @cached_property
    def bound_names(self) -> dict[ListName, set[str]]:
        """The names that have some authority somewhere in the Source, and so are bound to an account."""
        lists = list(name_lists(self.source))
        people = (entry for _, keys, entries in lists if keys[-1] in ("allow", "by") for entry in entries)
        bots = (entry for _, keys, entries in lists if keys[-1] == "bots" for entry in entries)
        return {"allow": self.people_in(people, "allow"), "bots": self.people_in(bots, "bots")}

    @cached_property
    def forge_teams(self) -> frozenset[str]:
        return frozenset(entry for *_, entries in name_lists(self.source) for entry in entries if is_forge_team(entry))


def name_lists(source: SourcePolicy) -> Iterator[tuple[str | None, tuple[str, ...], tuple[str, ...]]]:
    """Every list that takes names and teams, as its table, its keys within that table, and its entries."""
    for name, table in source.tables():
        yield name, ("allow",), table.allow or ()
        yield name, ("bots",), table.bots or ()
        yield from ((name, ("approvals", key, "by"), each.by) for key, each in table.approvals.items())
        yield from ((name, ("spending", key, "who"), each.who or ()) for key, each in table.spending.items())


def index_of(policy: Policy, source: str) -> SourceIndex | None:
    """None if the policy has no entry for the Source."""
    index: SourceIndex | None = policy.indexes.get(source)
    if index is None and source in policy.sources:
        index = policy.indexes[source] = SourceIndex(policy, source)
    return index


def is_team(policy: Policy, source: str, entry: str) -> bool:
    index = index_of(policy, source)
    return index is not None and index.is_team(entry)


def bound_names(policy: Policy, source: str) -> dict[ListName, set[str]]:
    index = index_of(policy, source)
    return index.bound_names if index else {"allow": set(), "bots": set()}


def forge_teams(policy: Policy, source: str) -> frozenset[str]:
    """The teams such as `@org/team` that the policy names anywhere for this Source."""
    index = index_of(policy, source)
    return index.forge_teams if index else frozenset()


def settings_at(policy: Policy, place: str) -> PlaceSettings:
    settings: PlaceSettings | None = policy.by_place.get(place)
    if settings is None:
        if len(policy.by_place) >= _MAX_REMEMBERED_PLACES:
            policy.by_place.clear()
        if index := index_of(policy, source_of(place)):
            settings = index.under(next(iter(index.tables_matching(place)), None))
        else:
            settings = PlaceSettings(replace(policy, sources={}))
        policy.by_place[place] = settings
    return settings


def matches(pattern: str, place: str) -> bool:
    """Whether an entry of `from`, such as `chat:oc_1` or `gh:acme/*`, names the place."""
    if pattern.endswith("*"):
        return fold_place(place if ":" in place else f"{place}:").startswith(pattern[:-1])
    return pattern == fold_place(place)


def may_work_in(policy: Policy, origin: str, place: str) -> bool:
    """Whether a request from `origin` may work in `place`. A table that sets `allow` is closed to other places."""
    table = table_at(policy, place)
    is_open = table.allow is None and table.from_ is None
    return is_open or fold_place(origin) == fold_place(place) or invites(policy, origin, place)


def invites(policy: Policy, origin: str, place: str) -> bool:
    """Whether the `from` of the place's table names `origin`."""
    return any(matches(pattern, origin) for pattern in table_at(policy, place).from_ or ())


def table_at(policy: Policy, place: str) -> PlaceTable:
    """The table that applies, or an empty one."""
    name = settings_at(policy, place).table
    return _NO_TABLE if name is None else policy.sources[source_of(place)].places[name]


def approvals_at(policy: Policy, *places: str) -> list[Scoped[Approval]]:
    """All that hold in any of the places, each once: those of their Sources and of every table that matches."""
    return [
        Scoped(source, name, key, table_key(source, name, "approvals", key), rule)
        for (source, name), table in _tables_matching(policy, places).items()
        for key, rule in table.approvals.items()
    ]


def spending_at(policy: Policy, *places: str) -> list[Scoped[SpendingLimit]]:
    """Like `approvals_at`."""
    return [
        Scoped(source, name, key, table_key(source, name, "spending", key), rule)
        for (source, name), table in _tables_matching(policy, places).items()
        for key, rule in table.spending.items()
    ]


def _tables_matching(policy: Policy, places: Iterable[str]) -> dict[tuple[str, str | None], SourcePolicy | PlaceTable]:
    tables: dict[tuple[str, str | None], SourcePolicy | PlaceTable] = {}
    for place in places:
        if index := index_of(policy, source := source_of(place)):
            tables[source, None] = index.source
            tables |= {(source, name): index.source.places[name] for name in reversed(index.tables_matching(place))}
    return tables
