"""What a change of the policy means for the accounts that listed names are bound to."""

from collections.abc import Iterable, Iterator

from eventlog.events import NameReleased
from eventlog.places import bound_names
from eventlog.policy import Policy
from eventlog.store import LoggedEvent
from mandated.engine.state import Readable, current_policy
from mandated.queries.printable import short_time
from projections.records import binding_key


def binding_warnings(state: Readable, name_events: Iterable[LoggedEvent], draft: Policy) -> Iterator[str]:
    """Listing a name again does not bring its account back, so someone who has taken the name over would get in."""
    released = {
        binding_key(event.source, event.list, event.name): at
        for _, at, event in name_events
        if isinstance(event, NameReleased)
    }
    in_force = current_policy(state)
    for source in in_force.sources | draft.sources:
        before, after = bound_names(in_force, source), bound_names(draft, source)
        for list in before:
            for name in sorted(before[list] ^ after[list]):
                key = binding_key(source, list, name)
                bound, added = state.bindings.get(key), name in after[list]
                if bound and not added:
                    yield (
                        f"removing `{name}` from {source} ends its binding to the account {bound.account}. "
                        "Listing the name again does not restore that"
                    )
                elif added and not bound and key in released:
                    yield (
                        f"the binding of `{name}` on {source} to its account is gone, since the name was removed on "
                        f"{short_time(released[key])} UTC. The first account that writes under that name gets it"
                    )
