"""The policy's structs, and a hash that is the same for all policies that mean the same."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Annotated, Final, Literal
from unicodedata import normalize

import msgspec
from msgspec.structs import replace

from eventlog.untrusted import BadInput
from eventlog.vocabulary import ListName, Mode

Word = Annotated[str, msgspec.Meta(pattern=r"\S")]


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


class SourcePolicy(_PolicyTable, frozen=True):
    allow: tuple[Word, ...] = ()
    bots: tuple[Word, ...] = ()
    unlisted_followup: Literal["inferred", "inferred_in_public", "ignore"] = "inferred"
    admission: dict[str, Admission] = {}

    def cells(self, scope: str) -> Admission:
        return self.admission.get(scope, DEFAULT_ADMISSION)

    def takes_followups(self, *, public: bool) -> bool:
        """Whether unlisted senders' messages on a Ticket's Thread are admitted in such a place."""
        return self.unlisted_followup == "inferred_in_public" or (self.unlisted_followup == "inferred" and not public)


class Policy(_PolicyTable, frozen=True):
    mode: Mode = "observe"
    rules: dict[str, Rule] = {}
    sources: dict[str, SourcePolicy] = {}

    @property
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


def canonical(policy: Policy) -> Policy:
    """The one spelling that all policies of this meaning share. Raises BadInput for an empty name."""
    rules = {
        name: replace(rule, keywords=_as_set(rule.keywords), labels=_as_set(rule.labels), process=rule.process or None)
        for name, rule in sorted(policy.rules.items())
    }
    sources = {
        name: replace(
            source,
            allow=_names(source.allow, "allow", name),
            bots=_names(source.bots, "bots", name),
            admission={scope: cells for scope, cells in sorted(source.admission.items()) if cells != DEFAULT_ADMISSION},
        )
        for name, source in sorted(policy.sources.items())
    }
    return replace(policy, rules=rules, sources=sources)


def policy_hash(policy: Policy) -> str:
    return sha256(msgspec.json.encode(canonical(policy), order="sorted")).hexdigest()


def _names(names: Iterable[str], list: ListName, source: str) -> tuple[str, ...]:
    listed = {name: as_listed(re.sub(r"^[\s@]+", "", name).rstrip(), list) for name in names}
    for written, name in listed.items():
        if not name:
            raise BadInput(f"sources.{source}.{list}: `{written}` is no name")
    return _as_set(listed.values())


def _as_set(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({fold_case(word.strip()) for word in words}))
