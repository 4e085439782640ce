"""The daily limits on strangers, so that a flood neither fills the disk nor uses up what listed people need."""

from collections import Counter
from typing import Final

from eventlog.arrivals import Arrival
from eventlog.instants import day_of
from mandated.engine.authority.senders import is_stranger, may_direct_ticket
from mandated.engine.state import State, current_policy
from mandated.engine.work.visibility import as_trigger
from projections.records import ALL_STRANGERS, StrangerUsage

_SMALL_TEXT_BYTES: Final = 1_000
_SHARE_OF_TEXT_EACH: Final = 0.05
_SHARE_OF_CALLS_EACH: Final = 0.1
_SHARE_OF_CALLS_TOGETHER: Final = 0.5


def charge_for_text(state: State, arrival: Arrival) -> int | None:
    """The bytes that a message counts against the strangers' limit. None if its text is not to be stored."""
    size, day = len(arrival.text.encode(errors="replace")), day_of(state.now)
    # A short text takes less room than its record, and unlisted colleagues write many. They count only in public.
    if not (arrival.public or size > _SMALL_TEXT_BYTES) and not state.global_state.dropped_texts.on(day):
        return 0
    policy, sender = current_policy(state), as_trigger(state, arrival)
    if arrival.notice or not is_stranger(state, policy, sender):
        return 0
    limit = state.installation.budgets.stranger_megabytes_per_day * 1_000_000
    if _usage(state, sender.account).text_bytes.on(day) >= limit * _SHARE_OF_TEXT_EACH:
        return None
    if _usage(state, ALL_STRANGERS).text_bytes.on(day) < limit:
        return size
    # Other strangers must not be able to silence a Ticket's requester.
    tickets = (state.tickets[id] for id in state.thread(arrival.thread).owners[-1:])
    return size if any(may_direct_ticket(state, policy, ticket, sender) for ticket in tickets) else None


def has_calls_left(state: State, account: str, calls_per_day: int, under_way: Counter[str]) -> bool:
    """`under_way` counts the calls that the log does not have yet, by account and under ALL_STRANGERS."""
    shares = ((account, _SHARE_OF_CALLS_EACH), (ALL_STRANGERS, _SHARE_OF_CALLS_TOGETHER))
    day = day_of(state.now)
    return all(
        _usage(state, who).model_requests.on(day) + under_way[who] < max(1, share * calls_per_day)
        for who, share in shares
    )


def _usage(state: State, account: str) -> StrangerUsage:
    return state.strangers.get(account) or StrangerUsage(account=account)
