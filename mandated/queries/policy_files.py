"""The file that `policy show` prints, and the checks that a policy's text is whole and up to date."""

import re
import tomllib
from collections.abc import Iterator
from typing import Final

from eventlog.policy import Policy, policy_hash
from eventlog.untrusted import BadInput
from mandated.queries import policies
from projections.snapshot import Snapshot

_VERSION: Final = re.compile(r"^# Version ([0-9a-f]{64})\r?\n# Based on change ([0-9a-f]*)", re.MULTILINE)
_TEAM: Final = re.compile(r"sources\.[^.]+\.teams\..+")
_END: Final = "# End of the policy."


def as_file(state: Snapshot, hash: str) -> str:
    """The header names the change that last applied this version. The hash is not enough: a rollback repeats it."""
    change = _change_id(state, state.policies[hash].position)
    header = f"# Version {hash}\n# Based on change {change}. Keep these two lines and the last one.\n"
    return f"{header}{policies.as_toml(state.policy(hash))}\n{_END}\n"


def _change_id(state: Snapshot, position: int) -> str:
    """The start of the event's hash. Its position would not do, because a restore reuses positions."""
    return state.log.row(position)[5][:16]


def require_whole(text: str) -> None:
    """Refuse what a failed write leaves behind: an empty or truncated file is often still valid TOML."""
    if not any(tomllib.loads(text).values()):
        raise BadInput(
            "the policy is empty, and would remove everyone; `mandated policy show` prints the one in force. "
            'To admit nobody on purpose, apply a policy that has only the line: mode = "off"'
        )
    if _VERSION.search(text) and _END not in text:
        raise BadInput(
            f"the policy seems to be cut off: `policy show` printed it, and its last line, `{_END}`, is missing. "
            "Print it again, or put that line back if nothing else is missing"
        )


def overwritten_changes(state: Snapshot, draft: Policy, text: str) -> list[str]:
    """What the file would undo without knowing it.

    That is any change from the panel or the API and, for an edited copy from `policy show`, any removal of a name.
    """
    based_on = match[2] if (match := _VERSION.search(text)) else None
    is_edited_copy = match is not None and match[1] != policy_hash(draft)
    changed_elsewhere: dict[str, bool] = {}
    for version in policies.policy_history(state):
        changed_elsewhere |= dict.fromkeys(_settings(version.changes), version.origin != "file")
        if is_edited_copy:
            changed_elsewhere |= dict.fromkeys(_settings(list(_removed_names(version.changes))), True)
        if based_on and based_on == _change_id(state, version.position):
            changed_elsewhere.clear()
    changes = policies.differences(state.policy_in_force, draft)
    return [setting for setting in _settings(changes) if changed_elsewhere.get(setting)]


def _removed_names(changes: list[policies.Change]) -> Iterator[policies.Change]:
    for change in changes:
        if change["key"].endswith((".allow", ".bots", ".from", ".by")) or _TEAM.fullmatch(change["key"]):
            yield {"key": change["key"], "from": tuple({*(change["from"] or ())} - {*(change["to"] or ())}), "to": ()}
        # A table's own list takes the Source's names off that place.
        if change["from"] is None and change["to"] == ():
            yield change


def _settings(changes: list[policies.Change]) -> Iterator[str]:
    """Each entry of a list counts as a setting of its own."""
    for change in changes:
        key, old, new = change["key"], change["from"], change["to"]
        if (isinstance(old, tuple) or isinstance(new, tuple)) and (old or new or old == new):
            yield from (f"{policies.toml_value(entry)} in {key}" for entry in sorted({*(old or ())} ^ {*(new or ())}))
        else:
            yield key
