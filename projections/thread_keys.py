"""Which key the log has for a Thread that a forge names, and which repository a key belongs to.

A repository's *spelling* is how its Threads' keys begin. Unlike a name, it never comes to mean another repository, so
records of the past hold spellings.
"""

from typing import NamedTuple, Protocol

from eventlog.arrivals import source_of
from eventlog.policy import fold_place
from eventlog.thread_names import split_thread
from projections.lookup import Lookup
from projections.records import KnownPlace, PlaceName, place_key


class Repositories(Protocol):
    @property
    def place_names(self) -> Lookup[str, PlaceName]: ...

    @property
    def places(self) -> Lookup[str, KnownPlace]: ...


def spelled(state: Repositories, place: str, place_id: str | None = None) -> str:
    """Without an id, it is the repository that has the name now."""
    name = state.place_names.get(fold_place(place))
    return name.spell(place, place_id) if name else place


def spelled_for(state: Repositories, place: str, thread: str) -> str:
    """`place` is a name of the Thread's repository."""
    return spelled(state, place, place_id_of(state, thread))


class Names(NamedTuple):
    then: str
    present: str
    place_id: str | None


def names_behind(state: Repositories, spelling: str) -> Names:
    """The name in the spelling, and the repository's latest one. Other repositories may have taken either."""
    place, _, place_id = spelling.partition("~")
    if (name := state.place_names.get(fold_place(place))) is None:
        return Names(spelling, spelling, None)
    known = state.places.get(place_key(source_of(place), place_id := place_id or name.owner))
    return Names(place, known.name if known and fold_place(known.name) != name.name else place, place_id)


def names_today(state: Repositories, spelling: str) -> tuple[str, str]:
    """As `names_behind`, for matching. A name that was taken gets the id: it is in `acme/*`, but is not `acme/shop`."""
    then, now, place_id = names_behind(state, spelling)

    def today(place: str) -> str:
        name = state.place_names.get(fold_place(place)) if place_id else None
        return f"{place}~{place_id}" if name and name.holder != place_id else place

    return today(then), today(now)


def thread_key(state: Repositories, thread: str, place_id: str | None = None) -> str:
    """`thread` may have its id already."""
    parts = split_thread(thread)
    if parts and (name := state.place_names.get(fold_place(parts.place))):
        return name.spell(parts.place, parts.place_id or place_id) + parts.rest
    return thread


def place_id_of(state: Repositories, key: str) -> str | None:
    """None if no forge has given an id for the Thread's repository."""
    parts = split_thread(key)
    if parts and (name := state.place_names.get(fold_place(parts.place))):
        return parts.place_id or name.owner
    return None


def known_place(state: Repositories, key: str) -> KnownPlace | None:
    place_id = place_id_of(state, key)
    return state.places.get(place_key(source_of(key), place_id)) if place_id else None


def has_lost_name(state: Repositories, key: str) -> bool:
    """Whether another repository has taken the name that is in the Thread's key."""
    parts = split_thread(key)
    name = parts and state.place_names.get(fold_place(parts.place))
    return bool(parts and name and name.holder != (parts.place_id or name.owner))
