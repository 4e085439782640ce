"""The names of repositories, and the members of a forge's teams."""

from collections.abc import Iterable

from eventlog import events
from eventlog.arrivals import source_of
from eventlog.instants import Instant
from eventlog.places import forge_teams
from eventlog.policy import Policy, fold_place
from eventlog.thread_names import repository_of
from projections.folds.registry import folds
from projections.records import (
    ForgeTeam,
    GlobalState,
    KnownPlace,
    PlaceName,
    SeenPlace,
    SourceTeams,
    ThreadPrefix,
    place_key,
)
from projections.working_set import WorkingSet


def note_place(state: WorkingSet, place: str, place_id: str, written: Instant) -> None:
    """Remember the repository's name, so that the next one is seen to be a rename."""
    known = state.places.get(key := place_key(source_of(place), place_id))
    if known is None or (known.seen_as != place and fold_place(known.name) == fold_place(place)):
        names = (*(known.names[:-1] if known else ()), place)
        state.places.put(key, KnownPlace(key=key, names=names, since=written, seen_as=place))
        _holder_of(state, place, place_id, written)


def note_use(state: WorkingSet, spelling: str) -> None:
    """For the filters by place. It also keeps the spelling from passing to a repository that takes the name."""
    if state.keeps_all and state.seen_places.get(place := fold_place(spelling)) is None:
        state.seen_places.put(place, SeenPlace(place=place))


def note_thread(state: WorkingSet, thread: str) -> None:
    """For finding a Thread by what people type, and for knowing that its repository's name is in use."""
    if state.keeps_all and (spelling := thread.rpartition("#")[0]):
        name = repository_of(thread).partition(":")[2].lower()
        known = state.thread_prefixes.get(name) or ThreadPrefix(name=name)
        if spelling not in known.spellings:
            state.thread_prefixes.put(name, ThreadPrefix(name=name, spellings=(*known.spellings, spelling)))


def _holder_of(state: WorkingSet, place: str, place_id: str, since: Instant = "") -> str:
    """A name that no repository is known to have had goes to this one, with any Threads of release 0.1."""
    if (known := state.place_names.get(name := fold_place(place))) is None:
        state.place_names.put(name, known := PlaceName(name=name, owner=place_id, holder=place_id, since=since))
    return known.holder


@folds(events.PlaceSeen)
def _seen(state: WorkingSet, event: events.PlaceSeen, position: int, at: Instant) -> None:
    note_place(state, event.place, event.place_id, event.source_time)


@folds(events.PlaceRenamed)
def _renamed(state: WorkingSet, event: events.PlaceRenamed, position: int, at: Instant) -> None:
    global_state, key = state.edit_global_state(), place_key(source_of(event.to), event.place_id)
    known = state.places.edit_or_add(key)
    if not known.has_had(event.place) or key not in global_state.old_names_by_id:
        global_state.old_names_by_id[key] = event.place
    former = {fold_place(name): name for name in (*known.names, event.place)}
    former.pop(fold_place(event.to), None)
    known.names = (*former.values(), event.to)
    for name in former:
        if _holder_of(state, name, event.place_id) == event.place_id:
            global_state.new_names[name] = event.to
    if _holder_of(state, event.to, event.place_id) == event.place_id:
        _give_name(global_state, event.to, key)
    global_state.renamed_at, global_state.teams_position = at, position


@folds(events.PlaceReplaced)
def _replaced(state: WorkingSet, event: events.PlaceReplaced, position: int, at: Instant) -> None:
    global_state, name = state.edit_global_state(), fold_place(event.place)
    earlier = state.place_names.get(name)
    owner = earlier.owner if earlier and event.had_threads else event.place_id
    state.place_names.put(name, PlaceName(name=name, owner=owner, holder=event.place_id, since=event.source_time))
    global_state.new_names = {old: new for old, new in global_state.new_names.items() if fold_place(new) != name}
    _give_name(global_state, event.place, place_key(source_of(name), event.place_id))
    global_state.teams_position = position


def _give_name(global_state: GlobalState, place: str, key: str) -> None:
    """From now on the name leads to this repository, and has the settings that this repository has."""
    name, old = fold_place(place), global_state.old_names_by_id.get(key, place)
    global_state.new_names.pop(name, None)
    global_state.old_names.pop(name, None)
    if fold_place(old) != name:
        global_state.old_names[name] = old


@folds(events.RenamesAccepted)
def _renames_accepted(state: WorkingSet, event: events.RenamesAccepted, position: int, at: Instant) -> None:
    global_state = state.edit_global_state()
    global_state.old_names, global_state.old_names_by_id = {}, {}
    global_state.proposals, global_state.teams_position = {}, position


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
