"""With `[changes] second_person`: which changes of the policy need a second person, and who counts as one."""

from typing import Final

from msgspec.structs import replace

from eventlog.events import Identity
from eventlog.policy import TEAM_PREFIX, PlaceTable, Policy, Rule, SourcePolicy
from eventlog.vocabulary import Mode

_MODES: Final[tuple[Mode, ...]] = ("off", "observe", "auto")


def same_actor(one: Identity, other: Identity) -> bool:
    """Give a token's owner in place of the token. When in doubt, they are the same."""
    if "account" in (one.kind, other.kind):
        return one.kind == other.kind and (one.account == other.account or one.actor == other.actor)
    if one.kind is None or other.kind is None:
        # Release 0.1 recorded only a name, so its `root` may be anyone who used sudo.
        return one.actor in (other.actor, other.sudo_user) or other.actor == one.sudo_user
    return one.kind == other.kind and (one.sudo_user or one.actor) == (other.sudo_user or other.actor)


def skips_approval(old: Policy, new: Policy) -> bool:
    """Whether a second person is required, and this change is exempt. Both must be in canonical form."""
    return old.changes.second_person and only_revokes(old, new)


def only_revokes(old: Policy, new: Policy) -> bool:
    """Whether the change does nothing but remove names, disable rules and lower modes.

    Each step checks the keys that may shrink, and requires all others to be equal. So a new key needs approval.
    """
    return (
        old != new
        and replace(new, mode=old.mode, rules=old.rules, sources=old.sources) == old
        and not _is_lower(old.mode, new.mode)
        and new.rules.keys() <= old.rules.keys()
        and all(_same_or_disabled(old.rules[name], rule) for name, rule in new.rules.items())
        and new.sources.keys() == old.sources.keys()
        and all(_source_revokes(old.sources[name], each, old.mode, new.mode) for name, each in new.sources.items())
    )


def _same_or_disabled(old: Rule, new: Rule) -> bool:
    return new in (old, replace(old, enabled=False))


def _source_revokes(old: SourcePolicy, new: SourcePolicy, old_mode: Mode, new_mode: Mode) -> bool:
    # Adding or removing a table changes which one applies, so either can open a place.
    if new.places.keys() != old.places.keys() or not _teams_only_shrink(old, new):
        return False
    return _table_revokes(old, replace(new, teams=old.teams, places=old.places), old_mode, new_mode) and all(
        _table_revokes(old.places[name], table, old.mode or old_mode, new.mode or new_mode)
        for name, table in new.places.items()
    )


def _teams_only_shrink(old: SourcePolicy, new: SourcePolicy) -> bool:
    """Leaving a team that a `who` uses would free someone from a spending limit."""
    limited = {entry for _, table in old.tables() for limit in table.spending.values() for entry in limit.who or ()}
    return new.teams.keys() == old.teams.keys() and all(
        members == old.teams[name] or (TEAM_PREFIX + name not in limited and set(members) <= set(old.teams[name]))
        for name, members in new.teams.items()
    )


def _table_revokes(
    old: SourcePolicy | PlaceTable, new: SourcePolicy | PlaceTable, old_default: Mode, new_default: Mode
) -> bool:
    """The defaults are the modes that the table has if it sets none."""
    return (
        replace(new, allow=old.allow, bots=old.bots, rules=old.rules, mode=old.mode) == old
        and all(_only_shrinks(getattr(old, key), getattr(new, key)) for key in ("allow", "bots", "rules"))
        and (new.mode == old.mode or _is_lower(new.mode or new_default, old.mode or old_default))
    )


def _only_shrinks(old: tuple[str, ...] | None, new: tuple[str, ...] | None) -> bool:
    """A list that is left out is not empty: the Source's holds instead."""
    return old == new or (old is not None and new is not None and set(new) <= set(old))


def _is_lower(mode: Mode, than: Mode) -> bool:
    return _MODES.index(mode) < _MODES.index(than)
