"""`status`: whether anything needs a person, and the main counts."""

import msgspec

from eventlog.vocabulary import Mode, Phase
from mandated.queries.health import Condition, HostStatus, SourceHealth, conditions, source_health
from mandated.queries.tickets import tickets_by_phase
from projections.queries.health import count_waiting_triggers
from projections.snapshot import Snapshot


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
