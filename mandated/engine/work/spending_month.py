"""Which month the spending limits are in.

The log's time never goes back, so it stays ahead after the host's clock has jumped forward and been put right. The
limits then go back to the host's month. They do not follow a clock that the log shows to have been set back, since
that would renew them.
"""

from typing import Final

from eventlog.events import TokensMoved
from eventlog.instants import Instant, after, month_of
from mandated.engine.state import Events, Readable, State

_DRIFT_SECONDS: Final = 60
"""The clock may have been a little fast before it jumped."""


def host_time(state: State) -> Instant:
    return after(state.now, -state.ahead) if state.ahead else state.now


def spending_time(state: Readable, now: Instant, host: Instant) -> Instant:
    """`now` is the log's time, and `host` the host's."""
    month = month_of(host)
    if month >= month_of(now):
        return now
    if not state.tokens_after_month(month):
        return host if state.has_tokens() else now
    # Some tokens are dated later. That is wrong only if the log jumped over the rest of the host's month.
    last = state.last_event_through(month)
    return host if last and last <= after(host, _DRIFT_SECONDS) else now


def has_caught_up(now: Instant, host: Instant) -> bool:
    """Whether the host's clock agrees with the log's time.

    A clock that is set back into an idle stretch looks like a jump that was put right, so tokens get moved. If the
    clock then agrees with the log in the month that they came from, they may belong there after all. After a real
    jump, the log stays ahead for ten times the jump's length.
    """
    return now <= after(host, _DRIFT_SECONDS)


def move_misdated_tokens(state: State, month: str) -> Events:
    """So that they count in this month, and not again in the one that the clock had jumped to."""
    for row in state.tokens_after_month(month) if month < month_of(state.now) else ():
        yield TokensMoved(
            source=row.source,
            sender=row.sender,
            sender_id=row.sender_id,
            places=row.places,
            tokens=row.tokens,
            month=row.month,
            to=month,
        )
