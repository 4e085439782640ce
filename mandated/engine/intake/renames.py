"""Keeps track of which repository has which name.

A renamed repository must not slip out from under its table in the policy, and one that takes another's name must not
reach that one's Threads.
"""

from typing import Final

from msgspec.structs import replace

from eventlog.arrivals import Arrival, source_of
from eventlog.events import PlaceRenamed, PlaceReplaced, PlaceSeen
from eventlog.instants import Instant, after, instant
from eventlog.policy import fold_place
from eventlog.thread_names import split_thread
from mandated.engine.authority.places import same_place
from mandated.engine.state import Events, Projected, Readable, State
from projections.records import KnownPlace, Thread, place_key
from projections.thread_keys import known_place, thread_key

_CLOCKS_DIFFER_SECONDS: Final = 600
"""A message has its time from the forge, and a rename from the log."""


def with_log_keys(state: Projected, arrival: Arrival) -> Arrival:
    """A Source names a Thread as the forge does, which is not enough if two repositories have had the name."""
    thread, target = thread_key(state, arrival.thread, arrival.place_id), arrival.target
    if target and arrival.notice == "moved":
        target = thread_key(state, target, arrival.target_place_id)
    is_same = thread == arrival.thread and target == arrival.target
    return arrival if is_same else replace(arrival, thread=thread, target=target)


def on_known_thread(state: Readable, arrival: Arrival) -> Arrival:
    """Like `with_log_keys`, but it also finds the Thread under another name that its repository has had."""
    arrival = with_log_keys(state, arrival)
    thread = _under_another_name(state, arrival)
    return replace(arrival, thread=thread.key) if thread else arrival


def overdue_move(state: State, arrival: Arrival) -> Arrival | None:
    """The notice that a Thread needs if the message has its repository's new name, and the Thread still an old one."""
    if arrival.notice == "moved" or (old := _under_another_name(state, keyed := with_log_keys(state, arrival))) is None:
        return None
    known, new = known_place(state, keyed.thread), split_thread(keyed.thread)
    if not (known and new and same_place(known.name, new.place)):
        return None
    return Arrival(
        key=f"{arrival.key}-moved",
        thread=old.key,
        scope=arrival.scope,
        text=f"This Thread is now {new.plain}.",
        notice="moved",
        target=keyed.thread,
        public=arrival.public,
    )


def _under_another_name(state: Readable, arrival: Arrival) -> Thread | None:
    """A rename keeps the numbers. None if the log has the Thread under the message's own name."""
    if not arrival.place_id or state.thread(arrival.thread).since or not (name := split_thread(arrival.thread)):
        return None
    known = _known(state, name.place, arrival.place_id)
    for place in known.names if known else ():
        prefix = state.thread_prefixes.get(place.partition(":")[2].lower())
        for key in (spelling + name.rest for spelling in (prefix.spellings if prefix else ())):
            is_own = key != arrival.thread and known_place(state, key) == known
            if is_own and (thread := state.thread(key)).since and known_place(state, thread.key) == known:
                return thread
    return None


def note_names(state: State, arrival: Arrival) -> Events:
    """Record what a message, a sighting or the news of a rename shows about the names of repositories."""
    name, id = arrival.place or state.installation.place(arrival.thread), arrival.place_id
    at = instant(arrival.sent_at) if arrival.sent_at else None
    if name and id and arrival.former_place:
        yield from _note_reported_rename(state, arrival.former_place, name, id)
    elif name and id:
        # A notice or an edit may have the time of an old text.
        yield from _note_name(state, name, id, at, is_dated=not (arrival.notice or arrival.edited_at))
        if arrival.is_sighting:
            yield from _note_sighting(state, name, id, at or state.now)
    if arrival.target_place_id and (there := state.installation.place(arrival.target or "")):
        yield from _note_name(state, there, arrival.target_place_id, None, is_dated=False)
        if _known(state, there, arrival.target_place_id) is None:
            yield PlaceSeen(place=there, place_id=arrival.target_place_id, source_time=state.now)


def _note_reported_rename(state: State, old: str, new: str, id: str) -> Events:
    known = _known(state, new, id)
    present = known.name if known else old
    if known and not known.has_had(old) and not same_place(old, new):
        yield PlaceRenamed(place=old, to=present, place_id=id)
    yield from _take_name(state, new, id, None)
    if not same_place(present, new):
        yield PlaceRenamed(place=present, to=new, place_id=id)


def _note_name(state: State, name: str, id: str, at: Instant | None, *, is_dated: bool) -> Events:
    known = _known(state, name, id)
    if known is None or same_place(known.name, name):
        yield from _take_name(state, name, id, at, is_new=known is None)
    elif known.has_had(name):
        # A message that was delivered late still has the old name. A later one means that the name was changed back.
        if at and at > max(known.since, after(state.global_state.renamed_at, _CLOCKS_DIFFER_SECONDS)):
            yield from _rename(state, known, name, id, at)
    elif at and is_dated and at < known.since:
        # It was delivered late, and has an earlier name.
        yield PlaceRenamed(place=name, to=known.name, place_id=id)
    else:
        yield from _rename(state, known, name, id, at)


def _rename(state: State, known: KnownPlace, name: str, id: str, at: Instant | None) -> Events:
    yield from _replace(state, name, id, at)
    yield PlaceRenamed(place=known.name, to=name, place_id=id)


def _take_name(state: State, name: str, id: str, at: Instant | None, *, is_new: bool = True) -> Events:
    """A late message of the repository that had the name before does not take it back."""
    held = state.place_names.get(fold_place(name))
    if held and held.holder != id and ((at > held.since or (is_new and at == held.since)) if at else is_new):
        yield from _replace(state, name, id, at)


def _replace(state: State, name: str, id: str, at: Instant | None) -> Events:
    if (held := state.place_names.get(fold_place(name))) and held.holder != id:
        had_threads = _has_threads(state, name)
        yield PlaceReplaced(place=name, place_id=id, source_time=at or state.now, had_threads=had_threads)


def _has_threads(state: State, name: str) -> bool:
    prefix = state.thread_prefixes.get(name.partition(":")[2].lower())
    has_numbered = prefix is not None and source_of(name) in map(source_of, prefix.spellings)
    return has_numbered or state.seen_places.get(fold_place(name)) is not None


def _note_sighting(state: State, name: str, id: str, at: Instant) -> Events:
    """Otherwise the log would not know the first name of a repository that never had a message."""
    known = _known(state, name, id)
    if known is None or (known.seen_as != name and same_place(known.name, name)):
        yield PlaceSeen(place=name, place_id=id, source_time=at)


def _known(state: Projected, name: str, id: str) -> KnownPlace | None:
    return state.places.get(place_key(source_of(name), id))
