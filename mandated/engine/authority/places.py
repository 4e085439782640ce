"""Which place a message or a Ticket is in, and so whose settings hold for it."""

from collections.abc import Iterable

from eventlog.arrivals import Arrival, source_of
from eventlog.events import Mandate
from eventlog.places import PlaceSettings, settings_at, table_at
from eventlog.policy import Policy, fold_place
from mandated.engine.state import Configuration, Projected, State
from projections.records import Thread, Ticket, Trigger
from projections.thread_keys import has_lost_name, known_place, names_behind, names_today, spelled, spelled_for


def place_of(state: Projected, trigger: Trigger) -> str:
    """A live message is where its Thread is now, since an issue can be transferred."""
    thread = None if trigger.backfilled else state.thread(trigger.thread)
    # The Thread may not have followed a rename yet, and the old name's settings are now another repository's.
    if thread and has_lost_name(state, thread.key) and (known := known_place(state, thread.key)):
        return known.name
    return (thread and thread.place) or trigger.place or trigger.source


def place_of_thread(installation: Configuration, thread: Thread) -> str | None:
    """In the form in which places compare. None if its key cannot be that of a Thread."""
    place = thread.place or installation.place(thread.key)
    return place and fold_place(place)


def own_places(state: State, ticket: Ticket) -> set[str]:
    own = (state.thread(name) for name in ticket.threads if ticket.owns_thread(name))
    return {place for thread in own if (place := place_of_thread(state.installation, thread))}


def place_of_arrival(installation: Configuration, thread: Thread, arrival: Arrival) -> str | None:
    """The place that its Trigger records. None if it has no other place than its Source."""
    place = thread.place or arrival.place or installation.place(arrival.thread)
    return place if place and ":" in place else None


def names_another_place(thread: Thread, arrival: Arrival) -> bool:
    """A Thread keeps the place of its first message. Only the Source can move it."""
    if arrival.place is None or arrival.thread != thread.key:
        return False
    if thread.place:
        return not same_place(thread.place, arrival.place)
    return bool(thread.latest or thread.owners)


def same_place(one: str, other: str) -> bool:
    return one == other or fold_place(one) == fold_place(other)


def policy_name(state: Projected, place: str) -> str:
    """The name to look up in the policy: for a repository that was renamed since the last `apply`, its old one."""
    old_names = state.global_state.old_names
    return old_names.get(fold_place(place), place) if old_names else place


def settings_for(state: Projected, policy: Policy, trigger: Trigger) -> PlaceSettings:
    return settings_at(policy, policy_name(state, place_of(state, trigger)))


def other_workplace(state: State, request: Trigger) -> str | None:
    """The repository in which the request would work, if that is another place."""
    named = state.installation.workplace(request.source)
    if named is None:
        return None
    # The configuration may still have a repository's old name, since the forge redirects it.
    repository = state.global_state.newest_name(named)
    return None if same_place(repository, place_of(state, request)) else repository


def request_place(state: Projected, mandate: Mandate) -> str:
    return place_of(state, state.triggers[mandate.trigger])


def workplace(state: Projected, mandate: Mandate) -> str:
    """Where the work was allowed to take place when it was accepted."""
    return names_behind(state, mandate.works_in).present if mandate.works_in else request_place(state, mandate)


def spelled_workplace(state: Projected, mandate: Mandate) -> str:
    return _with_other_names(state, mandate.works_in or _spelled_request_place(state, mandate))[1]


def spellings_of(state: State, ticket: Ticket) -> tuple[str, ...]:
    """The places of the request and of the work, under their old and new names.

    Work is published where the configuration says today, which may have changed since the Ticket was accepted.
    """
    mandate, configured = ticket.mandate, state.installation.workplace(source_of(ticket.thread))
    asked_in, today = _spelled_request_place(state, mandate), configured and spelled(state, configured)
    places = filter(None, (mandate.place, asked_in, mandate.works_in, today))
    return tuple(dict.fromkeys(each for place in places for each in _with_other_names(state, place)))


def _spelled_request_place(state: Projected, mandate: Mandate) -> str:
    request = state.triggers[mandate.trigger]
    return spelled_for(state, place_of(state, request), state.thread(request.thread).key)


def _with_other_names(state: Projected, spelling: str) -> list[str]:
    """As it is, with the repository's present name, and with the name whose settings that has."""
    then, now, place_id = names_behind(state, spelling)
    return [spelled(state, name, place_id) if place_id else name for name in (then, now, policy_name(state, now))]


def names_in_policy(state: Projected, spellings: Iterable[str]) -> tuple[str, ...]:
    """The names whose approvals and spending limits hold for these places today."""
    names = [name for each in spellings for name in names_today(state, each)]
    return tuple(dict.fromkeys([*names, *(policy_name(state, name) for name in names)]))


def places_of(state: State, ticket: Ticket) -> tuple[str, ...]:
    """Every place whose approvals and spending limits the Ticket's work must meet."""
    return names_in_policy(state, spellings_of(state, ticket))


def executor_of(state: Projected, policy: Policy, mandate: Mandate) -> str | None:
    """None: the default one. A repository's own table comes first, since it knows which tools the work needs."""
    asked = settings_at(policy, policy_name(state, request_place(state, mandate)))
    place = policy_name(state, workplace(state, mandate))
    return table_at(policy, place).executor or asked.executor or settings_at(policy, place).executor
