"""Copies the merges of a replaced log, even those of Tickets that the backup lacks."""

from collections.abc import Sequence

from msgspec.structs import replace

from eventlog import events
from eventlog.instants import Instant
from mandated.engine.authority.places import place_of
from mandated.engine.state import Events
from mandated.maintenance.restore.replaced_tickets import OldTicket, same_ticket
from mandated.service.transaction import Transaction


def copy_merge(state: Transaction, event: events.MergeRecorded) -> Events:
    if (notice := state.triggers.get(event.trigger)) is None:
        return
    contributions = tuple(
        replace(each, left_behind=same_ticket(state, OldTicket(each.ticket, each.request)) is None)
        for each in event.contributions
    )
    copy, known = replace(event, contributions=contributions), state.changes.get(notice.position)
    if known is None or known.recorded != copy:
        yield copy


def copy_old_merge(
    state: Transaction, event: events.PullRequestClosed, at: Instant, tickets: Sequence[OldTicket]
) -> Events:
    """Release 0.1 kept a merge only among its Ticket's events, so it would be dropped with them."""
    notice = state.triggers.get(event.trigger)
    if not (event.merged and notice) or notice.merge or state.changes.get(notice.position):
        return
    old = next(each for each in tickets if each.id == event.ticket and not each.is_summary)
    if request := state.triggers.get(old.request or ""):
        part = events.Contribution(ticket=old.id, request=request.key, requester=request.sender)
        merge = events.MergeRecorded(
            trigger=notice.key,
            merged_at=notice.sent_at if notice.dated else at,
            place=place_of(state, notice),
            url=notice.url,
            contributions=(part,),
        )
        yield from copy_merge(state, merge)
