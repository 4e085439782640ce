"""Tells programs from people where the outside system does not."""

from msgspec.structs import replace

from eventlog.arrivals import Arrival, source_of
from eventlog.places import bound_names
from eventlog.policy import Policy, as_listed


def with_sender_kind(policy: Policy, arrival: Arrival) -> Arrival:
    """A name that is under `bots` anywhere in the Source is a bot's, even if `allow` has it too."""
    if not arrival.may_be_bot:
        return arrival
    if post := arrival.opening_post:
        arrival = replace(arrival, opening_post=with_sender_kind(policy, post))
    is_bot = arrival.sender and as_listed(arrival.sender, "bots") in bound_names(policy, source_of(arrival.key))["bots"]
    return replace(arrival, sender_kind="bot") if is_bot else arrival
