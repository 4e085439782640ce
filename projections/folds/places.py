"""Renamed repositories, and the members of a forge's teams."""

from collections.abc import Iterable

from eventlog import events
from eventlog.arrivals import source_of
from eventlog.instants import Instant
from eventlog.places import forge_teams
from eventlog.policy import Policy, fold_place
from projections.folds.registry import folds
from projections.records import ForgeTeam, KnownPlace, SourceTeams, place_key
from projections.working_set import WorkingSet


def note_place(state: WorkingSet, place: str, place_id: str, written: Instant) -> None:
    """Remember the repository's latest name, so that the next one is seen to be a rename."""
    key, global_state = place_key(source_of(place), place_id), state.global_state
    known = state.places.get(key)
    if known and (known.name == place or global_state.newest_name(place) == known.name):
        return
    state.places.put(key, KnownPlace(key=key, name=place, since=written))
    # A new repository has taken a name that another gave up.
    if known is None and fold_place(place) in global_state.new_names:
        del state.edit_global_state().new_names[fold_place(place)]


@folds(events.PlaceSeen)
def _seen(state: WorkingSet, event: events.PlaceSeen, position: int, at: Instant) -> None:
    note_place(state, event.place, event.place_id, event.source_time)


@folds(events.PlaceRenamed)
def _renamed(state: WorkingSet, event: events.PlaceRenamed, position: int, at: Instant) -> None:
    global_state, old, new = state.edit_global_state(), fold_place(event.place), fold_place(event.to)
    global_state.new_names[old] = event.to
    global_state.new_names.pop(new, None)
    global_state.old_names[new] = global_state.old_names.get(old, event.place)
    if fold_place(global_state.old_names[new]) == new:
        del global_state.old_names[new]
    global_state.renamed_at, global_state.teams_position = at, position


@folds(events.RenamesAccepted)
def _renames_accepted(state: WorkingSet, event: events.RenamesAccepted, position: int, at: Instant) -> None:
    global_state = state.edit_global_state()
    global_state.old_names, global_state.proposals, global_state.teams_position = {}, {}, position


def follow_policy(state: WorkingSet, policy: Policy) -> None:
    """Teams that the policy drops are no longer read, so their members must not count if a later one names them."""
    for source in state.global_state.sources_with_teams:
        known = state.teams.edit(source)
        for name in known.teams.keys() - forge_teams(policy, source):
            _remove(known, name, list(known.teams[name].members))
            del known.teams[name]


def _edit_team(state: WorkingSet, event: events.TeamEvent, position: int) -> tuple[SourceTeams, ForgeTeam]:
    global_state = state.edit_global_state()
    global_state.teams_position = position
    if event.source not in global_state.sources_with_teams:
        global_state.sources_with_teams += (event.source,)
    known = state.teams.get(event.source) or SourceTeams(source=event.source)
    state.teams.put(event.source, known)
    return known, known.teams.setdefault(event.team, ForgeTeam())


def _remove(known: SourceTeams, team: str, accounts: Iterable[str]) -> None:
    for account in accounts:
        if known.teams[team].members.pop(account, None) is not None:
            known.of_account[account].remove(team)
            if not known.of_account[account]:
                del known.of_account[account]


@folds(events.TeamChanged)
def _team_changed(state: WorkingSet, event: events.TeamChanged, position: int, at: Instant) -> None:
    known, team = _edit_team(state, event, position)
    team.unreadable_since, team.cause, team.expired = None, None, False
    _remove(known, event.team, event.left)
    for account, login in event.joined.items():
        if account not in team.members:
            known.of_account.setdefault(account, []).append(event.team)
        team.members[account] = login


@folds(events.TeamUnreadable)
def _team_unreadable(state: WorkingSet, event: events.TeamUnreadable, position: int, at: Instant) -> None:
    _, team = _edit_team(state, event, position)
    team.unreadable_since, team.cause = team.unreadable_since or event.since or at, event.cause


@folds(events.TeamExpired)
def _team_expired(state: WorkingSet, event: events.TeamExpired, position: int, at: Instant) -> None:
    _edit_team(state, event, position)[1].expired = True
