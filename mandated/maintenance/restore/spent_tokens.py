"""Tokens that were used after the backup was made. A restore must not give them back to a monthly limit."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import get_args

from eventlog import events
from eventlog.instants import Instant
from eventlog.store import LoggedEvent, recorded
from mandated.engine.state import Events
from mandated.maintenance.restore.on_disk import flushing
from mandated.maintenance.restore.replaced_log import ReplacedLog
from mandated.service.transaction import Transaction

_Spending = events.TokensSpent | events.TokensCarried


def carry_tokens(state: Transaction, old: ReplacedLog) -> Events:
    """Call it after the Tickets' events were copied. After an earlier restore, the backup may have some already."""
    state.flush_log()
    restored = (recorded(row) for page in state.log.pages(old.shared) for row in page)
    known = Counter((at, event.tokens) for at, event in _spendings(restored))
    for at, event in flushing(state, _spendings(old.since.of_kind(*get_args(_Spending)))):
        known[at, event.tokens] -= 1
        if known[at, event.tokens] < 0 and event.charge:
            yield events.TokensCarried(tokens=event.tokens, output=event.output, charge=event.charge, spent_at=at)
    yield from old.events_of(events.TokensMoved)


def _spendings(logged: Iterable[LoggedEvent]) -> Iterator[tuple[Instant, _Spending]]:
    return ((event.spent_at or at, event) for _, at, event in logged if isinstance(event, _Spending))
