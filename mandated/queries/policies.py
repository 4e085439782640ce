"""The policy as JSON, TOML, a diff and a history. All come from its struct: a new key needs nothing here."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, TypedDict

import msgspec
import tomli_w

from eventlog.events import PolicyChanged
from eventlog.instants import Instant
from eventlog.policy import DEFAULT_ADMISSION, Admission, Policy, SourcePolicy
from eventlog.untrusted import BadInput
from eventlog.vocabulary import Mode
from mandated.engine.state import Unknown
from mandated.queries.actors import actor_fields, actor_words, reason_of
from mandated.queries.answers import Json, view_of
from projections.queries.lookups import policies_starting_with
from projections.snapshot import Snapshot

Change = TypedDict("Change", {"key": str, "from": Any, "to": Any})


def policy_json(hash: str | None, policy: Policy) -> Json:
    """The whole policy, with its defaults spelled out."""
    return {"hash": hash, **with_defaults(policy)}


def with_defaults(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        value = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
    return {key: with_defaults(each) for key, each in value.items()} if isinstance(value, dict) else value


def version_named(state: Snapshot, prefix: str) -> str:
    """The full hash of the one version whose hash starts like this."""
    found = policies_starting_with(state, prefix.lower())
    if not found:
        raise Unknown(f"no version of the policy has a hash that starts {prefix}")
    if len(found) > 1:
        raise BadInput(f"more than one version of the policy has a hash that starts {prefix}")
    return found[0].hash


def differences(old: Policy, new: Policy) -> list[Change]:
    """Each setting that differs, as `key`, `from` and `to`. A side that lacks it has None."""
    before, after = dict(_settings(old, new)), dict(_settings(new, old))
    return [
        {"key": key, "from": before.get(key), "to": after.get(key)}
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def changed_entries(change: Change) -> list[tuple[str, Any]]:
    """If a list was edited, what it lost (`-`) and gained (`+`)."""
    old, new = change["from"], change["to"]
    if not isinstance(old, list | tuple) or not isinstance(new, list | tuple):
        return []
    # The order of an approval's patterns matters, so whoever reviews a change has to see both lists whole.
    if change["key"].endswith(".paths"):
        return []
    lost, gained = set(old).difference(new), set(new).difference(old)
    return [("-", each) for each in old if each in lost] + [("+", each) for each in new if each in gained]


def _settings(table: Any, other: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The settings in a struct or a dict. `other` is the same part of the policy that it is compared with."""
    entries, others = _entries(table), _entries(other)
    if "admission" in others and isinstance(table, SourcePolicy):
        entries.setdefault("admission", {})
    if isinstance(table, dict):
        # A scope that only the other side names has the defaults here.
        entries |= {key: DEFAULT_ADMISSION for key in others if key not in table and isinstance(others[key], Admission)}
    for key, value in entries.items():
        name = prefix + toml_key(key)
        if isinstance(value, dict | msgspec.Struct):
            # An empty table is a setting too, since it keeps a wider table from applying.
            yield from list(_settings(value, others.get(key), f"{name}.")) or [(name, {})]
        else:
            yield name, value


def _entries(table: Any) -> dict[str, Any]:
    """Leaves out what is empty by default. An empty list that replaces the Source's list stays."""
    if not isinstance(table, msgspec.Struct):
        return dict(table or {})
    values = msgspec.structs.astuple(table)
    return {
        key: value
        for (key, empty), value in zip(_empty_defaults(type(table)), values, strict=True)
        if value is not None and not (empty and not value)
    }


@cache
def _empty_defaults(kind: type[msgspec.Struct]) -> list[tuple[str, bool]]:
    fields = msgspec.structs.fields(kind)
    return [(field.encode_name, field.default == () or field.default_factory is dict) for field in fields]


class PolicyRevision(msgspec.Struct):
    position: int
    at: Instant
    policy: str
    previous: str | None
    mode: Mode
    actor: str
    actor_kind: str
    sudo_user: str | None
    by: str
    reason: str | None
    origin: str
    approved_by: str | None
    approval_reason: str | None
    only_revokes: bool
    changes: list[Change]


def policy_history(state: Snapshot) -> list[PolicyRevision]:
    """List every change of the policy, with who made it and why."""
    return [
        view_of(
            event,
            PolicyRevision,
            position=position,
            at=at,
            policy=event.hash,
            mode=event.policy.mode,
            **actor_fields(event.by),
            reason=reason_of(state, event.by),
            approved_by=actor_words(event.approved_by) if event.approved_by else None,
            approval_reason=reason_of(state, event.approved_by),
            changes=differences(state.policy(event.previous), event.policy),
        )
        for position, at, event in state.events_about("policy")
        if isinstance(event, PolicyChanged)
    ]


def as_toml(policy: Policy) -> str:
    """Applying this text gives the same version. Defaults are left out, but the mode is always there."""
    return tomli_w.dumps({"mode": policy.mode} | msgspec.to_builtins(policy))


def toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_value(key)


def toml_value(value: Any) -> str:
    """A value on one line, which tomli-w cannot do for lists. JSON spells it as TOML does, except for DEL."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{toml_key(key)} = {toml_value(each)}' for key, each in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return msgspec.json.encode(value).decode().replace("\x7f", "\\u007f")
