"""Judges each merge again, and checks that none which a Source reported was left out."""

from typing import Final

import msgspec

from eventlog import events
from eventlog.instants import Instant
from mandated.audit.verify.chain_check import VerifyFailure
from mandated.engine.state import Readable
from mandated.engine.work.merge_rules import judge_merge, was_reported, with_later_push, work_in_merge
from mandated.queries.printable import one_line
from projections.records import Trigger, number_of

MERGE_EVENTS: Final = {events.TriggerReceived, events.MergeRecorded, events.LogRestored}


class MergeCheck:
    """A failure waits for the end of its transaction, whose events share one time.

    That may be a restore, which copies merges without all the events that they were judged by.
    """

    def __init__(self, state: Readable) -> None:
        self._state = state
        self.at: Instant | None = None
        self._unrecorded: dict[str, int] = {}
        self._failure: VerifyFailure | None = None

    def check(self, event: events.Event, position: int, at: Instant) -> None:
        """Call it before the event is folded, if it is one of `MERGE_EVENTS` or its time is not `at`."""
        if at != self.at:
            self.end()
            self.at = at
        if type(event) is events.TriggerReceived and event.merge and not event.backfilled:
            notice = Trigger.received(event, position, at)
            work = work_in_merge(self._state, notice, listens=lambda _: True)
            if work and not was_reported(self._state, notice, work):
                self._unrecorded[notice.key] = position
        elif type(event) is events.MergeRecorded:
            self._unrecorded.pop(event.trigger, None)
            if not self._failure and (problem := self._problem(event)):
                self._failure = VerifyFailure(position, f"the merge {one_line(event.trigger)} {problem}")
        elif type(event) is events.LogRestored:
            self._unrecorded, self._failure = {}, None

    def end(self) -> None:
        if self._failure:
            raise self._failure
        for key, position in self._unrecorded.items():
            raise VerifyFailure(position, f"{one_line(key)} reports a merge of a Ticket's work, which was not recorded")

    def _problem(self, event: events.MergeRecorded) -> str | None:
        state, notice = self._state, self._state.triggers[event.trigger]
        if earlier := state.changes.get(notice.position):
            tickets = (state.tickets[each.ticket] for each in earlier.recorded.contributions if not each.left_behind)
            if any(event == with_later_push(state, notice, earlier.recorded, ticket) for ticket in tickets):
                return None
        # Whether a Source still covered a moved repository is not in the log, so both answers count.
        certain, possible = (work_in_merge(state, notice, listens) for listens in (lambda _: True, lambda _: False))
        named = {each.request for each in event.contributions}
        mixed = certain + [link for link in possible if link.request in named - {each.request for each in certain}]
        mixed.sort(key=lambda link: number_of(link.ticket))
        judged = [judge_merge(state, notice, work) for work in (mixed, possible) if work]
        if not judged:
            return "has no work of a Ticket"
        if event in judged:
            return None
        pairs = ((name, getattr(event, name), getattr(judged[0], name)) for name in event.__struct_fields__)
        wrong = [f"{name} is {_shown(was)} and should be {_shown(right)}" for name, was, right in pairs if was != right]
        return f"does not follow from the log: {'; '.join(wrong)}"


def _shown(value: object) -> str:
    return one_line(msgspec.json.encode(value).decode(), 200)
