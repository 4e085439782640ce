"""Notices that a repository has a new name, so that it cannot slip out from under its table in the policy."""

from eventlog.arrivals import Arrival, source_of
from eventlog.events import PlaceRenamed
from eventlog.instants import instant
from mandated.engine.authority.places import same_place
from mandated.engine.state import Events, State
from projections.records import place_key


def note_rename(state: State, arrival: Arrival) -> Events:
    """The Source may name the old place. Otherwise it is the name under which the log knows the repository's id."""
    new = arrival.place or state.installation.place(arrival.thread)
    old = new and (arrival.former_place or _known_name(state, arrival, new))
    if new and old and not same_place(old := state.global_state.newest_name(old), new):
        yield PlaceRenamed(place=old, to=new)


def _known_name(state: State, arrival: Arrival, name: str) -> str | None:
    known = state.places.get(place_key(source_of(name), arrival.place_id or ""))
    if known is None:
        return None
    # A message that was delivered late still has the old name. A later one means that the name was changed back.
    was_renamed = not same_place(state.global_state.newest_name(name), name)
    renamed_at = state.global_state.renamed_at
    late = was_renamed and (arrival.sent_at is None or instant(arrival.sent_at) <= renamed_at)
    return None if late else known.name
