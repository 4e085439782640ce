"""Copies transcripts and diffs from the replaced log, for the turns that the restored log has or sums up."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from eventlog import events
from eventlog.codec import texts_in
from eventlog.store import LoggedEvent
from eventlog.work_records import current_records, record_subjects
from mandated.engine.state import Events
from mandated.maintenance.restore.event_copies import EventCopies
from mandated.maintenance.restore.on_disk import flushing
from mandated.maintenance.restore.replaced_log import ReplacedLog
from mandated.service.transaction import Transaction


def carry_records(state: Transaction, old: ReplacedLog, copies: EventCopies, left: Mapping[str, str]) -> Events:
    """Call it after the Tickets' own events were copied. `left` has the request of each Ticket that is left behind."""

    def filed(each: LoggedEvent) -> LoggedEvent:
        """The transcript of a Ticket that is left behind goes by its request."""
        if isinstance(part := each.event, events.TranscriptRecorded) and state.triggers.get(
            request := part.request or left.get(part.ticket, "")
        ):
            return each._replace(event=replace(part, request=request))
        return each

    positions = defaultdict(list)
    tickets, left_subjects = set(), []
    for original in flushing(state, old.since.of_kind(events.WorkRecord)):
        if (each := filed(original)) is not original:
            left_subjects.append(each.event.subject)
        if isinstance(each.event, events.WorkRecord) and not any(map(old.is_damaged, texts_in(each.event))):
            positions[each.event.subject].append(each.position)
            tickets.add(each.event.ticket)
    state.flush_log()
    # Ids and turn numbers are used again after a restore, so they mean the same only in the history that is shared.
    same = (
        each
        for id in sorted(tickets)
        for each in state.log.about(id)
        if each.position <= old.shared or id in copies.in_sync
    )
    subjects = dict.fromkeys((*record_subjects(same), *left_subjects))
    for subject in flushing(state, filter(positions.__contains__, subjects)):
        known = {event.part for *_, event in state.log.about(subject) if isinstance(event, events.WorkRecord)}
        for _, at, event in current_records(filed(old.since.at(position)) for position in positions[subject]):
            if isinstance(event, events.TranscriptRecorded):
                event = replace(event, written_at=event.written_at or at)
            if isinstance(event, events.WorkRecord) and (event.is_copy or event.part not in known):
                yield copies.with_texts(event)
