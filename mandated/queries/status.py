"""`status`: whether anything needs a person, and the main counts."""

from typing import Final, get_args

import msgspec

from eventlog.vocabulary import Mode, Phase
from mandated.queries.health import Condition, HostStatus, SourceHealth, conditions, source_health
from projections.queries.health import count_tickets, count_waiting_triggers
from projections.snapshot import Snapshot

_LIVE_PHASES: Final[tuple[Phase, ...]] = tuple(phase for phase in get_args(Phase) if phase != "ended")


class LogHead(msgspec.Struct):
    position: int
    hash: str


class Status(msgspec.Struct):
    ok: bool
    conditions: list[Condition]
    paused: bool
    head: LogHead
    policy: str | None
    mode: Mode | None
    decisions: int
    waiting_triggers: int
    tickets: dict[Phase, int]
    sources: list[SourceHealth]


def status(state: Snapshot, host: HostStatus) -> Status:
    found, global_state, head = conditions(state, host), state.global_state, state.log.head()
    return Status(
        ok=not found,
        conditions=found,
        paused=global_state.paused,
        head=LogHead(head.position, head.hash),
        policy=global_state.policy,
        mode=state.policy_in_force.mode if global_state.policy else None,
        decisions=global_state.decisions,
        waiting_triggers=count_waiting_triggers(state),
        tickets=tickets_by_phase(state),
        sources=source_health(state, host),
    )


def tickets_by_phase(state: Snapshot) -> dict[Phase, int]:
    """`queued` and `ended` can grow without bound, so they are worked out from the totals instead of counted."""
    totals = state.global_state
    live = dict.fromkeys(_LIVE_PHASES, 0) | count_tickets(state, [each for each in _LIVE_PHASES if each != "queued"])
    return live | {"queued": totals.live_tickets - sum(live.values()), "ended": totals.tickets - totals.live_tickets}
