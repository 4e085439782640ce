"""Records what a forge says about the teams that the policy names."""

from collections.abc import Mapping
from typing import Final

from eventlog.events import TeamChanged, TeamExpired, TeamUnreadable
from eventlog.instants import Instant, after, seconds_between
from eventlog.places import forge_teams
from mandated.engine.authority.names import forge_team
from mandated.engine.intake.stops import requeue_refused_stops
from mandated.engine.notices import with_notices
from mandated.engine.state import Events, State, current_policy
from mandated.engine.work.approvals import inspect_again

EXPIRES_AFTER_SECONDS: Final = 24 * 3600
_LOOK_BACK_SECONDS: Final = 24 * 3600
"""After a restart, since the last process may have died between refusing a stop and reading the team."""


def record_members(
    state: State, source: str, team: str, members: Mapping[str, str], last_read: Instant | None = None
) -> Events:
    """`members` has the login for each account id. It appends nothing if the log already says the same.

    `last_read` is when the last successful read before this one began, if that is known.
    """
    if team not in forge_teams(current_policy(state), source):
        return
    known = forge_team(state, source, team)
    before = known.members if known else {}
    joined = {account: login for account, login in sorted(members.items()) if before.get(account) != login}
    left = {account: login for account, login in sorted(before.items()) if account not in members}
    if known is None or known.unreadable_since or joined or left:
        since = last_read or after((known and known.unreadable_since) or state.now, -_LOOK_BACK_SECONDS)
        newcomers = sorted(joined.keys() - before.keys() if known and not known.expired else members)
        change = TeamChanged(source=source, team=team, joined=joined, left=left)
        yield from with_notices(state, change, lambda account: known is None or account in left)
        yield from requeue_refused_stops(state, source, team, newcomers, since)
        # An approval that had lapsed counts again if its sender is back.
        yield from inspect_again(state, current_policy(state), current_policy(state))


def record_unreadable(state: State, source: str, team: str, cause: str) -> Events:
    if team not in forge_teams(current_policy(state), source):
        return
    known = forge_team(state, source, team)
    if known is None or not known.unreadable_since:
        yield from with_notices(state, TeamUnreadable(source=source, team=team, cause=cause), lambda _: known is None)


def expire_teams(state: State) -> Events:
    """A team that could not be read for a day stops admitting people, since they may have left it."""
    for source in state.global_state.sources_with_teams:
        for name, team in state.teams[source].teams.items():
            since = None if team.expired else team.unreadable_since
            if since and seconds_between(since, state.now) >= EXPIRES_AFTER_SECONDS:
                yield from with_notices(state, TeamExpired(source=source, team=name), team.members.__contains__)
