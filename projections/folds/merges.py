"""Pushes, pull requests and merges."""

from eventlog import events
from eventlog.arrivals import source_of
from eventlog.instants import Instant
from eventlog.vocabulary import FLAGS
from projections.contributions import contribution_of, flags_of
from projections.folds.places import note_thread
from projections.folds.registry import folds
from projections.folds.weeks import week_totals
from projections.records import (
    Change,
    Commit,
    LinkKind,
    Ticket,
    Trigger,
    WorkLink,
    branch_name,
    link_key,
    pull_request_name,
)
from projections.thread_keys import spelled, spelled_for
from projections.working_set import WorkingSet


@folds(events.PushStarted)
def _push_started(state: WorkingSet, event: events.PushStarted, position: int, at: Instant) -> None:
    state.commits.prefetch(event.commits)
    for id in event.commits:
        commit = state.commits.get(id) or Commit(id=id, ticket=event.ticket)
        commit.started = position
        state.commits.put(id, commit)


def note_push(state: WorkingSet, ticket: Ticket, event: events.CommitsPushed, position: int) -> None:
    mandate = ticket.mandate
    place = event.place or mandate.works_in or state.thread(ticket.thread).place or mandate.source
    link = _link(state, "push", ticket.id, mandate.trigger, spelled(state, place), branch_name(event.branch), position)
    link.branch = ticket.branch = event.branch
    given = (
        events.PushApproval(
            by=state.triggers[grant.trigger].sender or grant.account,
            commit=grant.commit,
            rule=grant.need.rule,
            branch=event.branch,
        )
        for grant in ticket.grants
    )
    ticket.push_approvals = tuple(dict.fromkeys((*ticket.push_approvals, *given)))
    ticket.pushed_turn = event.turn or ticket.usage.turns


def note_pull_request(state: WorkingSet, ticket: Ticket, event: events.PullRequestPublished, position: int) -> None:
    name = pull_request_name(event.thread)
    link = _link(state, "pull_request", ticket.id, ticket.mandate.trigger, event.thread, name, position)
    link.url, link.branch = event.url, ticket.branch
    note_thread(state, event.thread)


def note_left_behind(state: WorkingSet, event: events.TicketLeftBehind, position: int) -> None:
    """Its work may still be merged."""
    request, merge = state.triggers.edit(event.trigger), None
    request.left_behind = event
    if thread := event.pull_request:
        link = _link(state, "pull_request", event.was, request.key, thread, pull_request_name(thread), 0)
        link.url, link.left_behind, link.stopped = event.url, True, event.outcome == "stopped"
        merge = link.merge
    for id in event.work.commits if event.work else ():
        commit = state.commits.get(id) or Commit(id=id, ticket=event.was, left_behind=request.key, merge=merge)
        commit.pushed = commit.pushed or position
        state.commits.put(id, commit)


def _link(
    state: WorkingSet, kind: LinkKind, ticket: str, request: str, where: str, name: str, position: int
) -> WorkLink:
    new = WorkLink(name=name, kind=kind, ticket=ticket, request=request, where=where, position=position)
    link = state.links.get(new.key) or new
    link.position = max(link.position, position)
    state.links.put(link.key, link)
    return link


@folds(events.MergeRecorded)
def _recorded(state: WorkingSet, event: events.MergeRecorded, position: int, at: Instant) -> None:
    _store(state, state.triggers[event.trigger], event)


def _store(state: WorkingSet, notice: Trigger, event: events.MergeRecorded) -> None:
    change = Change.of(notice, event, spelled_for(state, event.place, state.thread(notice.thread).key))
    merge = change.reported
    if replaced := state.changes.get(change.position):
        week_totals(state, replaced.merged_at, replaced.place).merges -= 1
    week_totals(state, change.merged_at, change.place).merges += 1
    state.changes.put(change.position, change)
    for each in event.contributions:
        name = pull_request_name(notice.thread)
        link = _link(state, "pull_request", each.ticket, each.request, notice.thread, name, 0)
        link.merge, link.left_behind = max(link.merge or 0, change.position), each.left_behind
        link.url = link.url or event.url
        if merge.commits is None and not each.left_behind:
            state.tickets.edit(each.ticket).merged_through = change.position
        if merge.base:
            link = _link(state, "merge", each.ticket, each.request, change.place, branch_name(merge.base), 0)
            link.left_behind = each.left_behind
    if merge.commit and not state.commits.get(merge.commit):
        first = event.contributions[0]
        left_behind = first.request if first.left_behind else None
        state.commits.put(merge.commit, Commit(id=merge.commit, ticket=first.ticket, left_behind=left_behind))
    for id in filter(None, (merge.commit, merge.head, *(merge.commits or ()))):
        if commit := state.commits.get(id):
            state.commits.edit(id).merge = commit.merge or change.position


def note_old_merge(state: WorkingSet, notice: Trigger) -> None:
    """Release 0.1 had no `merge.recorded`, so its merges get what the rest of its log shows, and nothing more."""
    thread, tickets, url = state.thread(notice.thread), [], None
    for ticket in (state.tickets[id] for id in thread.owners):
        keys = (
            link_key("pull_request", ticket.mandate.trigger, each, pull_request_name(each)) for each in thread.names
        )
        link = next(filter(None, map(state.links.get, keys)), None)
        if link and (link.merge in (None, notice.position) or (link.merge or 0) < link.position):
            tickets.append(ticket)
            url = url or link.url
    if not tickets:
        return
    flags = {flag for ticket in tickets for flag in flags_of(ticket, notice)}
    if any(ticket.removed_under == state.global_state.policy for ticket in tickets):
        flags.add("requester_removed")
    event = events.MergeRecorded(
        trigger=notice.key,
        merged_at=notice.sent_at,
        place=thread.place or source_of(thread.key),
        url=url or notice.url,
        contributions=tuple(contribution_of(ticket, state.triggers) for ticket in tickets),
        flags=tuple(flag for flag in FLAGS if flag in flags),
    )
    _store(state, notice, event)
