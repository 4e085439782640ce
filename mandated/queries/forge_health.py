"""The teams that cannot be read, and the renamed repositories whose settings a person must look at."""

from collections.abc import Iterator

from eventlog.arrivals import source_of
from eventlog.places import index_of, matches
from eventlog.policy import Policy
from mandated.engine.authority.names import forge_team, unknown_teams
from projections.records import ForgeTeam
from projections.snapshot import Snapshot


def unreadable_teams(state: Snapshot) -> Iterator[tuple[str, str, ForgeTeam]]:
    """Each with its Source and its name."""
    for source in state.global_state.sources_with_teams:
        yield from ((source, name, team) for name, team in state.teams[source].teams.items() if team.unreadable_since)


def unread_team_warnings(state: Snapshot, draft: Policy) -> list[str]:
    return [
        f"`{team}` cannot be read, so it counts as empty here; see `mandated status`"
        if forge_team(state, source, team)
        else f"`{team}` counts as empty here, because the service reads a team only once the policy in force names it"
        for source in draft.sources
        for team in sorted(unknown_teams(state, draft, source))
    ]


def renames_that_matter(state: Snapshot) -> Iterator[tuple[str, str]]:
    """The old and the new name, where the policy treats the two differently."""
    global_state = state.global_state
    for new, old in global_state.old_names.items():
        policy = state.policy_in_force
        if global_state.newest_name(new) == new and _mentions(policy, old) != _mentions(policy, new):
            yield old, new


def _mentions(policy: Policy, place: str) -> tuple[list[str], list[str]]:
    """The tables that match the place, and the entries of any `from` that do."""
    index = index_of(policy, source_of(place))
    tables = (table for source in policy.sources.values() for table in source.places.values())
    origins = [origin for table in tables for origin in table.from_ or () if matches(origin, place)]
    return index.tables_matching(place) if index else [], origins
