"""Makes up for the ids that a file saved from a forge lacks."""

from collections.abc import Sequence

from msgspec.structs import replace

from eventlog.arrivals import EXPORTED, Arrival, source_of, twin_key
from eventlog.policy import as_listed
from eventlog.vocabulary import ListName
from mandated.engine.intake.renames import with_log_keys
from projections.queries.lookups import triggers_on
from projections.records import Trigger, binding_key
from projections.snapshot import Snapshot


def with_stored_keys(state: Snapshot, arrivals: Sequence[Arrival], *, history: bool) -> Sequence[Arrival]:
    """An opening post's key may differ between a file and the forge. If the log has the post, it keeps that key."""
    posts_given = (each for each in arrivals if each.opening and _is_post(each))
    new = [with_log_keys(state, each) for each in posts_given if not state.triggers.get(each.key)]
    if not new:
        return arrivals
    posts: dict[str, list[Trigger]] = {}
    for stored in triggers_on(state, {each.thread for each in new}):
        if stored.opening and _is_post(stored) and (history or not stored.backfilled):
            posts.setdefault(stored.thread, []).append(stored)
    keys = {
        arrival.key: twin_key(stored.key) if stored.backfilled else stored.key
        for arrival in new
        for stored in posts.get(arrival.thread, ())
        if (EXPORTED in arrival.facts or EXPORTED in (stored.facts or ()))
        # An edit that adds a mention is a new message.
        and (stored.addressed or not arrival.addressed)
    }
    return [replace(each, key=keys[each.key]) if each.key in keys else each for each in arrivals]


def _is_post(message: Arrival | Trigger) -> bool:
    """Assigning or labelling an issue repeats its text, and is another message."""
    return "request" not in (message.facts or ())


def with_known_account(state: Snapshot, arrival: Arrival) -> Arrival:
    """Without an id, a listed person would be judged as a stranger. It is only for history, which starts no work."""
    if EXPORTED not in arrival.facts or arrival.sender_id or not arrival.sender:
        return arrival
    source = source_of(arrival.key)
    names: ListName = "bots" if arrival.sender_kind == "bot" else "allow"
    name = as_listed(arrival.sender, names)
    if binding := state.bindings.get(binding_key(source, names, name)):
        return replace(arrival, sender_id=binding.account)
    teams = state.teams[source].teams.values() if source in state.global_state.sources_with_teams else ()
    accounts = (id for team in teams for id, login in team.members.items() if as_listed(login, names) == name)
    return replace(arrival, sender_id=next(accounts, None))
