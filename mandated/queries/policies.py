"""The policy's versions, and what differs between two."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from eventlog.events import PolicyChanged
from eventlog.policy import DEFAULT_ADMISSION, Policy
from eventlog.untrusted import BadInput
from mandated.engine.state import Unknown
from projections.snapshot import Snapshot

Json = dict[str, Any]


def policy_json(hash: str | None, policy: Policy) -> Json:
    """The whole policy, with its defaults spelled out."""
    return {"hash": hash, **_with_defaults(policy)}


def _with_defaults(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    return {key: _with_defaults(each) for key, each in value.items()} if isinstance(value, dict) else value


def history(state: Snapshot) -> list[Json]:
    return [
        {
            "position": position,
            "at": at,
            "policy": event.hash,
            "previous": event.previous,
            "mode": event.policy.mode,
            "actor": event.by.actor,
            "reason": state.text(event.by.reason.id) if event.by.reason else None,
            "origin": event.origin,
            "changes": differences(state.policy(event.previous), event.policy),
        }
        for position, at, event in state.log.about("policy")
        if isinstance(event, PolicyChanged) and (state.through is None or position <= state.through)
    ]


def version_named(state: Snapshot, beginning: str) -> str:
    table = state.tables.policies
    found = state.policies.find(table.select.where(table.c.hash.startswith(beginning.lower(), autoescape=True)))
    if not found:
        raise Unknown(f"no version of the policy has a hash that starts {beginning}")
    if len(found) > 1:
        raise BadInput(f"more than one version of the policy has a hash that starts {beginning}")
    return found[0].hash


def differences(old: Policy, new: Policy) -> list[Json]:
    """Each setting that differs, as `key`, `from` and `to`. A side that lacks it has None."""
    before, after = dict(_settings(old, new)), dict(_settings(new, old))
    return [
        {"key": key, "from": before.get(key), "to": after.get(key)}
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _settings(policy: Policy, other: Policy) -> Iterator[tuple[str, Any]]:
    whole = policy_json(None, policy)
    del whole["hash"]
    for name, source in whole["sources"].items():
        # A scope that only the other side names has the defaults here.
        for scope in other.sources[name].admission if name in other.sources else ():
            source["admission"].setdefault(scope, msgspec.structs.asdict(DEFAULT_ADMISSION))
    return _flat(whole, "")


def _flat(table: Json, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{toml_key(key)}.")
        elif value != ():
            yield prefix + toml_key(key), value


def as_toml(policy: Policy) -> str:
    """A file that, applied, gives this very version."""

    def table(header: str, values: Json) -> list[str]:
        return ["", f"[{header}]", *(f"{key} = {toml_value(value)}" for key, value in values.items())]

    lines = [f"mode = {toml_value(policy.mode)}"]
    for name, rule in policy.rules.items():
        lines += table(f"rules.{toml_key(name)}", msgspec.to_builtins(rule))
    for name, source in policy.sources.items():
        values = msgspec.to_builtins(source)
        scopes = values.pop("admission", {})
        lines += table(f"sources.{toml_key(name)}", values)
        for scope, cells in scopes.items():
            lines += table(f"sources.{toml_key(name)}.admission.{toml_key(scope)}", cells)
    return "\n".join(lines) + "\n"


def toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_value(key)


def toml_value(value: Any) -> str:
    """For strings, booleans and lists of them, JSON's spelling is TOML's, but for DEL."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return msgspec.json.encode(value).decode().replace("\x7f", "\\u007f")
