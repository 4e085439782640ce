"""Held commits, and their approvals."""

from eventlog import events
from eventlog.instants import Instant
from projections.folds.registry import changes_nothing
from projections.folds.schedule import schedule_publishing
from projections.folds.tickets import folds_ticket, without
from projections.records import Cutoff, Grant, HeldWork, Ticket
from projections.working_set import MissingRecord, WorkingSet

changes_nothing(events.ApprovalIgnored)


@folds_ticket(events.ApprovalRequested)
def _held(state: WorkingSet, ticket: Ticket, event: events.ApprovalRequested, position: int, at: Instant) -> None:
    if ticket.publishing is None:
        raise MissingRecord(f"{ticket.id} had not asked to publish")
    earlier = ticket.held_work
    ticket.held_work = HeldWork(
        commit=event.commit,
        position=position,
        request=ticket.publishing,
        policy=event.policy,
        places=event.places,
        needs=event.needs,
        rejected=earlier.rejected if earlier and earlier.commit == event.commit else {},
    )
    ticket.ever_held = (*without(ticket.ever_held, event.commit), event.commit)
    ticket.directors |= ticket.heard_in_turn
    ticket.publishing, ticket.last_trouble = None, position
    schedule_publishing(state, ticket)


@folds_ticket(events.ApprovalGiven)
def _given(state: WorkingSet, ticket: Ticket, event: events.ApprovalGiven, position: int, at: Instant) -> None:
    held, account = _held_work(ticket), state.triggers[event.trigger].account
    held.rejected.pop(account, None)
    needs = {need.rule: need for need in held.needs if need.rule in event.rules}
    # An approval of something else under the same rule is replaced.
    kept = [
        grant
        for grant in ticket.grants
        if grant.need.rule not in needs or (grant.need == needs[grant.need.rule] and grant.account != account)
    ]
    given = [Grant(need=need, commit=event.commit, trigger=event.trigger, account=account) for need in needs.values()]
    ticket.grants = (*kept, *given)


@folds_ticket(events.ApprovalRejected)
def _rejected(state: WorkingSet, ticket: Ticket, event: events.ApprovalRejected, position: int, at: Instant) -> None:
    held, message = _held_work(ticket), state.triggers[event.trigger]
    written = Cutoff.of(message) if message.dated else Cutoff("")
    held.rejected[message.account] = written.joined(held.rejected.get(message.account))
    ticket.grants = tuple(grant for grant in ticket.grants if grant.account != message.account)


def _held_work(ticket: Ticket) -> HeldWork:
    if ticket.held_work is None:
        raise MissingRecord(f"no commit of {ticket.id} was held")
    return ticket.held_work
