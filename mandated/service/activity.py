"""Logs what the service does. The lines hold no text from outside, so `redact` does not have to erase them."""

import logging
from typing import Any, Final, NamedTuple

import anyio
import anyio.to_thread

from eventlog import events
from eventlog.store import PAGE, recorded
from mandated.home.failures import log_failure
from mandated.home.installation import Installation
from mandated.queries.actors import actor_words

_POLL_SECONDS: Final = 1
_BUSY_POLL_SECONDS: Final = 0.1
"""While the log grows. A whole second's lines at once would hold up the answers to webhooks."""
_logger: Final = logging.getLogger("mandated.activity")


class _Activity(NamedTuple):
    message: str
    fields: tuple[str, ...]
    level: int = logging.INFO


def _activity(event: events.Event) -> _Activity | None:
    match event:
        case events.DecisionMade() if not event.inputs.backfilled:
            return _Activity(
                f"{event.decision} {event.outcome} {event.reason or ', '.join(event.tickets)} for {event.trigger}",
                ("decision", "outcome", "reason", "trigger", "tickets", "rules", "policy"),
                logging.WARNING if event.outcome == "unavailable" else logging.INFO,
            )
        case events.TurnStarted():
            return _Activity(f"{event.ticket} began turn {event.turn}", ("ticket", "turn", "assignment"))
        case events.TurnEnded():
            went_wrong = event.outcome in ("failed", "timed_out", "not_started")
            message = f"{event.ticket} ended turn {event.turn}: {event.outcome}"
            return _Activity(message, ("ticket", "turn", "outcome"), logging.WARNING if went_wrong else logging.INFO)
        case events.BudgetReached():
            message = f"{event.ticket} reached its budget of {event.budget}"
            return _Activity(message, ("ticket", "budget", "limit"), logging.WARNING)
        case events.SpendingHeld():
            message = f"{event.ticket} is held by the spending limit {event.limit}"
            return _Activity(message, ("ticket", "limit", "month"), logging.WARNING)
        case events.PullRequestPublished():
            return _Activity(f"{event.ticket} published {event.url or event.thread}", ("ticket", "thread", "url"))
        case events.TicketEnded():
            return _Activity(f"{event.ticket} ended as {event.outcome}", ("ticket", "outcome"))
        case events.PolicyChanged(approved_by=events.Actor() as approver):
            return _Activity(f"{actor_words(approver)} approved policy {event.hash[:12]}", ("hash", "previous"))
        case events.PolicyChanged():
            return _Activity(
                f"{actor_words(event.by)} applied policy {event.hash[:12]}", ("hash", "previous", "origin")
            )
        case events.PolicyProposed():
            return _Activity(f"{actor_words(event.by)} proposed policy {event.hash[:12]}", ("hash", "base", "origin"))
        case events.ServicePaused() | events.ServiceResumed():
            return _Activity(f"{actor_words(event.by)} {event.type.partition('.')[2]} the service", ())
    return None


def _log_events_after(installation: Installation, after: int) -> int:
    with installation.home.log() as log:
        page = log.page(after)
    found = [(position, event, line) for position, _, event in map(recorded, page) if (line := _activity(event))]
    # The output holds lines back until the last one, so that one must not be filtered out.
    found = [each for each in found if _logger.isEnabledFor(each[2].level)]
    for position, event, line in found:
        fields: dict[str, Any] = {"event": event.type, "position": position}
        fields |= {name: getattr(event, name) for name in line.fields}
        _logger.log(line.level, line.message, extra={"fields": fields, "more": position < found[-1][0]})
    return page[-1][0] if page else after


async def narrate(installation: Installation) -> None:
    """Log each new event that matters, until cancelled."""

    def head() -> int:
        with installation.home.log() as log:
            return log.head().position

    position = await anyio.to_thread.run_sync(head, abandon_on_cancel=True)
    while True:
        before = position
        try:
            position = await anyio.to_thread.run_sync(_log_events_after, installation, position, abandon_on_cancel=True)
        except Exception as error:
            log_failure("following the log", error)
        if position - before < PAGE:
            await anyio.sleep(_BUSY_POLL_SECONDS if position > before else _POLL_SECONDS)
