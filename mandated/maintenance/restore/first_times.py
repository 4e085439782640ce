"""A copied event has the time of the restore. An audit needs the time at which the change was made."""

from collections import defaultdict

from eventlog import events
from eventlog.instants import Instant
from eventlog.store import recorded
from mandated.audit.evidence.settings import SETTINGS_EVENTS
from mandated.maintenance.restore.replaced_log import ReplacedLog
from mandated.service.transaction import Transaction


def first_times(state: Transaction, old: ReplacedLog, backup_head: int) -> dict[int, Instant]:
    """For each change of settings that was copied, by its new position."""
    earlier = {
        position: at for each in old.events_of(events.LogRestored) for position, at in each.first_recorded.items()
    }
    times = defaultdict(list)
    for position, at, event in old.since:
        if event.type in SETTINGS_EVENTS:
            times[_identity(event)].append(earlier.get(position, at))
    state.flush_log()
    rows = (row for page in state.log.pages(backup_head) for row in page if row[1] in SETTINGS_EVENTS)
    copies = [(position, _identity(event)) for position, _, event in map(recorded, rows)]
    # From the end, because of some things only the latest change is copied.
    found = {position: own.pop() for position, identity in reversed(copies) if (own := times[identity])}
    return dict(sorted(found.items()))


def _identity(event: events.Event) -> tuple[object, ...]:
    return event.type, *(getattr(event, field, None) for field in ("hash", "source", "name", "team", "place"))
