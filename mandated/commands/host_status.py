"""Collects what `status` needs to know from the disk, the configuration and the running service."""

import msgspec

from eventlog.database import backend
from executors.port import waiting_turns
from mandated.commands.responses import report_of_service
from mandated.home.clock import log_time, wall_clock
from mandated.home.installation import Installation
from mandated.home.last_checkpoint import last_checkpoint
from mandated.queries.health import NO_ANSWER, Condition, HostStatus
from mandated.service import saved_stops
from projections.snapshot import Snapshot


def host_status(state: Snapshot, installation: Installation) -> HostStatus:
    home, config = installation.home, installation.config
    return HostStatus(
        unrecorded_stops=list(saved_stops.saved(home.path)),
        service_conditions=_ask_service(state, installation),
        now=log_time(state.connection),
        clock=wall_clock(),
        max_lag_seconds=config.health.max_lag_minutes * 60,
        free_bytes=home.free_bytes(),
        min_free_megabytes=config.health.min_free_megabytes,
        sources=list(config.sources),
        can_reply=lambda source: installation.sources[source].channel is not None,
        has_executor=installation.has_executor,
        has_model=installation.has_model,
        checkpoint_failure=last_checkpoint(state.connection, config.checkpoints).failure
        if config.checkpoints
        else None,
        waiting_for_worker=waiting_turns(home.path),
    )


def _ask_service(state: Snapshot, installation: Installation) -> list[Condition] | None:
    try:
        report = report_of_service(installation.home)
    except TimeoutError:
        return [NO_ANSWER]
    if report is None:
        return [] if backend(state.connection).is_locked_elsewhere(state.connection) else None
    return msgspec.convert(report, list[Condition])
