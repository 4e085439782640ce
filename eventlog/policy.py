"""The policy's structs, and a hash that is the same for all policies that mean the same."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Any, Final, Literal, TypeVar
from unicodedata import normalize

import msgspec
from msgspec.structs import replace

from eventlog.untrusted import BadInput
from eventlog.vocabulary import ListName, Mode

Word = Annotated[str, msgspec.Meta(pattern=r"\S")]
Followup = Literal["inferred", "inferred_in_public", "ignore"]
T = TypeVar("T")

TEAM_PREFIX: Final = "team:"
_FORGE_TEAM: Final = re.compile(r"@[^\s@/]+/[^\s/]+")


# Defaults are left out of the encoding, so a field that a later release adds changes no old hash.
class _PolicyTable(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Rule(_PolicyTable, frozen=True):
    text: Word
    enabled: bool = True
    trial: bool = False
    keywords: tuple[Word, ...] = ()
    labels: tuple[Word, ...] = ()
    process: str | None = None


class Admission(_PolicyTable, frozen=True):
    listed_unaddressed: Literal["inferred", "ignore"] = "inferred"
    unlisted_addressed: Literal["explicit", "inferred", "ignore"] = "ignore"
    unlisted_unaddressed: Literal["inferred", "ignore"] = "ignore"


DEFAULT_ADMISSION: Final = Admission()


class Approval(_PolicyTable, frozen=True):
    paths: Annotated[tuple[Word, ...], msgspec.Meta(min_length=1)]
    """Patterns as in .gitignore, so their order and case matter."""
    by: tuple[Word, ...]


class SpendingLimit(_PolicyTable, frozen=True, kw_only=True):
    who: tuple[Word, ...] | None = None
    """None: everyone."""
    tokens_per_month: Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class PlaceTable(_PolicyTable, frozen=True):
    """The settings for one place, or for all with a prefix. None: the Source's setting holds."""

    allow: tuple[Word, ...] | None = None
    from_: tuple[Word, ...] | None = msgspec.field(default=None, name="from")
    bots: tuple[Word, ...] | None = None
    mode: Mode | None = None
    rules: tuple[Word, ...] | None = None
    unlisted_followup: Followup | None = None
    admission: dict[str, Admission] | None = None
    executor: Word | None = None
    approvals: dict[str, Approval] = {}
    spending: dict[str, SpendingLimit] = {}


class SourcePolicy(_PolicyTable, frozen=True):
    allow: tuple[Word, ...] = ()
    bots: tuple[Word, ...] = ()
    unlisted_followup: Followup = "inferred"
    admission: dict[str, Admission] = {}
    mode: Mode | None = None
    rules: tuple[Word, ...] | None = None
    executor: Word | None = None
    teams: dict[str, tuple[Word, ...]] = {}
    approvals: dict[str, Approval] = {}
    spending: dict[str, SpendingLimit] = {}
    places: dict[str, PlaceTable] = {}

    def tables(self) -> "Iterator[tuple[str | None, SourcePolicy | PlaceTable]]":
        """The Source's own table, which has no name, and then those of its places."""
        yield None, self
        yield from self.places.items()

    def cells(self, scope: str) -> Admission:
        return self.admission.get(scope, DEFAULT_ADMISSION)

    def takes_followups(self, *, public: bool) -> bool:
        """Whether unlisted senders' messages on a Ticket's Thread are admitted in such a place."""
        return self.unlisted_followup == "inferred_in_public" or (self.unlisted_followup == "inferred" and not public)


class Changes(_PolicyTable, frozen=True):
    second_person: bool = False


_DEFAULT_CHANGES: Final = Changes()


class Policy(_PolicyTable, frozen=True, dict=True):
    mode: Mode = "observe"
    rules: dict[str, Rule] = {}
    sources: dict[str, SourcePolicy] = {}
    changes: Changes = _DEFAULT_CHANGES

    @cached_property
    def indexes(self) -> dict[str, Any]:
        """By Source, what `eventlog.places` has worked out. It lives as long as this version is in memory."""
        return {}

    @cached_property
    def by_place(self) -> dict[str, Any]:
        """Likewise, the settings of the places that were looked up."""
        return {}

    @cached_property
    def gate_results(self) -> dict[Any, Any]:
        """Likewise, what the Gate gave for the inputs that it has seen."""
        return {}

    @cached_property
    def needs_model(self) -> bool:
        """An enabled rule has neither keywords nor labels."""
        return not all(rule.keywords or rule.labels for rule in self.enabled_rules.values())

    @cached_property
    def has_approvals(self) -> bool:
        return any(table.approvals for source in self.sources.values() for _, table in source.tables())

    @cached_property
    def enabled_rules(self) -> dict[str, Rule]:
        return {name: rule for name, rule in self.rules.items() if rule.enabled}


_MANY_ACCENTS: Final = re.compile(r"([^\w\x00-\x7f]{100})")


def fold_case(text: str) -> str:
    """The form in which names, keywords and labels compare. `casefold` would make Weiß and Weiss one account."""
    if text.isascii():
        return text.lower()
    # Python sorts the accents on one letter in quadratic time, so a long run of them is split.
    return "".join(normalize("NFC", part) for part in _MANY_ACCENTS.split(text.lower()))


def as_listed(name: str, list: ListName) -> str:
    """Normalizes a name on a list, or a sender's name for looking it up there."""
    name = fold_case(name)
    return re.sub(r"(\s*\[bot\])+$", "", name) if list == "bots" and name.endswith("]") else name


def is_forge_team(entry: str) -> bool:
    """For an entry in canonical form, where only `@org/team` keeps its `@`."""
    return entry.startswith("@")


def table_key(source: str, table: str | None = None, *keys: str) -> str:
    """Where something is in the policy's file, such as `sources.gh.places."acme/*".allow`."""
    path = ("sources", source, *(() if table is None else ("places", table)), *keys)
    return ".".join(key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _quoted(key) for key in path)


def _quoted(key: str) -> str:
    return msgspec.json.encode(key).decode().replace("\x7f", "\\u007f")


def canonical(policy: Policy) -> Policy:
    """The one spelling that all policies of this meaning share. Raises BadInput for an empty or repeated name."""
    rules = {
        name: replace(rule, keywords=_as_set(rule.keywords), labels=_as_set(rule.labels), process=rule.process or None)
        for name, rule in sorted(policy.rules.items())
    }
    sources = {name: _canonical_source(name, source) for name, source in sorted(policy.sources.items())}
    # The encoder leaves a default out only if it is the very same object.
    changes = _DEFAULT_CHANGES if policy.changes == _DEFAULT_CHANGES else policy.changes
    return replace(policy, rules=rules, sources=sources, changes=changes)


def policy_hash(policy: Policy) -> str:
    return sha256(msgspec.json.encode(canonical(policy), order="sorted")).hexdigest()


def _canonical_source(name: str, source: SourcePolicy) -> SourcePolicy:
    teams = {
        team: _names(members, "allow", name, None, "teams", team)
        for team, members in _by_folded_name(source.teams, name, "teams").items()
    }
    places = {
        place: replace(table, from_=_places(table.from_), **_shared_keys(table, name, place))
        for place, table in _by_folded_name(source.places, name, "places").items()
    }
    return replace(source, teams=teams, places=places, **_shared_keys(source, name, None))


def _shared_keys(table: SourcePolicy | PlaceTable, source: str, place: str | None) -> dict[str, Any]:
    """The canonical values of the keys that both a Source and a place have."""

    def names(written: tuple[str, ...] | None, *keys: str) -> tuple[str, ...] | None:
        return written and _names(written, "bots" if keys == ("bots",) else "allow", source, place, *keys)

    return {
        "allow": names(table.allow, "allow"),
        "bots": names(table.bots, "bots"),
        "rules": table.rules and tuple(sorted(set(table.rules))),
        "admission": table.admission
        and {scope: cells for scope, cells in sorted(table.admission.items()) if cells != DEFAULT_ADMISSION},
        "approvals": {
            name: replace(each, by=names(each.by, "approvals", name, "by"))
            for name, each in sorted(table.approvals.items())
        },
        "spending": {
            name: replace(each, who=names(each.who, "spending", name, "who"))
            for name, each in sorted(table.spending.items())
        },
    }


def _by_folded_name(tables: dict[str, T], source: str, key: str) -> dict[str, T]:
    written: dict[str, str] = {}
    for name in tables:
        if not (folded := fold_case(name.strip())):
            raise BadInput(f"{table_key(source, None, key)}: `{name}` is no name")
        if (first := written.setdefault(folded, name)) != name:
            raise BadInput(f"{table_key(source, None, key)}: `{first}` and `{name}` are the same name; merge the two")
    return {folded: tables[name] for folded, name in sorted(written.items())}


def _places(places: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return places and tuple(sorted({fold_place(place.strip()) for place in places}))


def fold_place(place: str) -> str:
    """The form in which places such as `gh:Acme/Web` compare. The Source's name keeps its case."""
    source, colon, name = place.partition(":")
    return source + colon + fold_case(name)


def _names(names: Iterable[str], list: ListName, source: str, table: str | None, *keys: str) -> tuple[str, ...]:
    listed = {name: _entry(name, list) for name in names}
    for written, name in listed.items():
        if not name:
            raise BadInput(f"{table_key(source, table, *keys)}: `{written}` is no name")
    return _as_set(listed.values())


def _entry(written: str, list: ListName) -> str:
    if _FORGE_TEAM.fullmatch(written.strip()):
        return written
    return as_listed(re.sub(r"^[\s@]+", "", written).rstrip(), list)


def _as_set(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({fold_case(word.strip()) for word in words}))
