"""Notices that a repository has a new name, so that it cannot slip out from under its table in the policy."""

from typing import Final

from eventlog.arrivals import Arrival, source_of
from eventlog.events import PlaceRenamed, PlaceSeen, TriggerReceived
from eventlog.instants import after, instant
from mandated.engine.authority.places import same_place
from mandated.engine.state import Events, State
from projections.records import Thread, place_key

_CLOCKS_DIFFER_SECONDS: Final = 600
"""A message has its time from the forge, and a rename from the log."""


def note_rename(state: State, arrival: Arrival) -> Events:
    """The Source may name the old place. Otherwise it is the name under which the log knows the repository's id."""
    new = arrival.place or state.installation.place(arrival.thread)
    old = new and (arrival.former_place or _known_name(state, arrival, new))
    if new and old and not same_place(old := state.global_state.newest_name(old), new):
        backwards = not arrival.former_place and _is_older_than_known_name(state, arrival, new)
        yield PlaceRenamed(place=new, to=old) if backwards else PlaceRenamed(place=old, to=new)


def note_sighting(state: State, arrival: Arrival) -> Events:
    """Otherwise the log would not know the first name of a repository that never had a message."""
    yield from note_rename(state, arrival)
    name, id = arrival.thread, arrival.place_id or ""
    known = state.places.get(place_key(source_of(name), id))
    if known is None or (known.name != name and same_place(state.global_state.newest_name(known.name), name)):
        yield PlaceSeen(place=name, place_id=id, source_time=instant(arrival.sent_at) if arrival.sent_at else state.now)


def has_taken_name(state: State, arrival: Arrival, thread: Thread) -> bool:
    """Whether the message's Thread has the former name of `thread`, which is in a repository that was renamed."""
    # An issue that is transferred gets another number, and no other issue gets its old one.
    kept_number = thread.key.rpartition("#")[2] == arrival.thread.rpartition("#")[2]
    if thread.key == arrival.thread or not (kept_number and arrival.place_id):
        return False
    # Only another id proves it. The message may be a late one of the same repository.
    ids = _ids_under(state, thread, state.installation.place(arrival.thread) or "")
    return bool(ids) and arrival.place_id not in ids


def _ids_under(state: State, thread: Thread, name: str) -> set[str]:
    """The ids that the Thread's opening post and its Tickets' requests gave for the repository of this name."""
    keys = filter(None, [thread.opening, *(state.tickets[id].mandate.trigger for id in thread.owners)])
    written_there = (each for key in keys if (each := state.triggers[key]).place and same_place(each.place, name))
    received = (state.event(trigger.position) for trigger in written_there)
    return {event.place_id for event in received if isinstance(event, TriggerReceived) and event.place_id}


def _is_older_than_known_name(state: State, arrival: Arrival, name: str) -> bool:
    """Then it was delivered late, and has the earlier name. A notice or an edit may have the time of an old text."""
    if arrival.sent_at is None or arrival.notice or arrival.edited_at:
        return False
    return instant(arrival.sent_at) < state.places[place_key(source_of(name), arrival.place_id or "")].since


def _known_name(state: State, arrival: Arrival, name: str) -> str | None:
    known = state.places.get(place_key(source_of(name), arrival.place_id or ""))
    if known is None:
        return None
    # A message that was delivered late still has the old name. A later one means that the name was changed back.
    was_renamed = not same_place(state.global_state.newest_name(name), name)
    if not was_renamed:
        return known.name
    renamed_by = max(known.since, after(state.global_state.renamed_at, _CLOCKS_DIFFER_SECONDS))
    return known.name if arrival.sent_at and instant(arrival.sent_at) > renamed_by else None
