"""Records each merge of a Ticket's work, whatever has become of the Ticket."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from eventlog import events
from eventlog.arrivals import Arrival, source_of
from eventlog.vocabulary import FLAGS, Flag
from mandated.engine.authority.places import place_of
from mandated.engine.authority.reviews import check_reviews, same_commit
from mandated.engine.authority.senders import basis_holds
from mandated.engine.state import Events, State, current_policy
from mandated.engine.work.links import pull_request_links, work_in
from mandated.engine.work.tickets import end_ticket
from projections.contributions import contribution_of, flags_of
from projections.records import Ticket, Trigger, WorkLink


def merged_work(state: State, notice: Arrival | Trigger) -> list[WorkLink]:
    merge = notice.merge or events.Merge()
    commits = merge.commits or tuple(filter(None, [merge.head]))
    listens = state.installation.listens
    return work_in(state, notice.thread, url=notice.url, branch=merge.branch, commits=commits, listens=listens)


def closed_tickets(state: State, notice: Trigger) -> list[str]:
    """The Tickets whose current pull request the notice is about."""
    thread = state.thread(notice.thread)
    return [id for id in thread.owners if state.tickets[id].pull_request == thread.key]


def take_closing(state: State, notice: Trigger, work: Sequence[WorkLink]) -> Events:
    """A Thread was closed or, if there is `work` in it, merged."""
    if work and _was_reported(state, notice, work):
        return
    if work:
        yield _record(state, notice, work)
    closed = {link.ticket: _thread_of(state, link, notice) for link in work if not link.left_behind}
    for id, name in (closed | dict.fromkeys(closed_tickets(state, notice), state.thread(notice.thread).key)).items():
        yield from _close(state, state.tickets[id], name, notice)


def catch_up_on_merge(state: State, ticket: Ticket, thread: str, request: int) -> Events:
    """Someone may merge while the host publishes, before the log has the push or the pull request.

    `request` is the position of the request to publish.
    """
    key = state.thread(thread).merged
    if key is None or (notice := state.triggers[key]).position < request:
        return
    work, change = merged_work(state, notice), state.changes.get(notice.position)
    if not work or (change is None and _was_reported(state, notice, work)):
        return
    known = {each.request: each for each in change.recorded.contributions} if change else {}
    if change and known.keys() >= {link.request for link in work}:
        updated = _with_later_push(state, notice, change.recorded, ticket)
        if updated != change.recorded:
            yield updated
    else:
        yield _record(state, notice, work)
    is_new = ticket.mandate.trigger not in known and any(link.ticket == ticket.id for link in work)
    if is_new or ticket.pull_request == state.thread(thread).key:
        yield from _close(state, ticket, state.thread(thread).key, notice)


def _thread_of(state: State, link: WorkLink, notice: Trigger) -> str:
    """The name under which the Ticket knows the pull request."""
    return state.thread(link.where if link.kind == "pull_request" else notice.thread).key


def _close(state: State, ticket: Ticket, thread: str, notice: Trigger) -> Events:
    was_current, merged = ticket.pull_request == thread, notice.notice == "merged"
    commit = notice.merge.commit if notice.merge else None
    yield events.PullRequestClosed(
        ticket=ticket.id, thread=thread, trigger=notice.key, merged=merged, merge_commit=commit
    )
    if was_current and ticket.live:
        yield from end_ticket(state, ticket, "merged" if merged else "closed", notice)


def _was_reported(state: State, notice: Trigger, work: Sequence[WorkLink]) -> bool:
    """Whether the log has this merge under another key. Only an inbox can merge one Thread more than once."""
    requests, commit = {link.request for link in work}, notice.merge.commit if notice.merge else None
    links = [link for link in pull_request_links(state, notice.thread) if link.request in requests]
    latest = max((link.merge or 0 for link in links), default=0)
    if not latest:
        return False
    if commit and (known := state.commits.get(commit)) and known.merge:
        return True
    if commit and (earlier := state.changes[latest].merge_commit):
        return same_commit(commit, earlier)
    return all(link.position < latest for link in links)


def _record(state: State, notice: Trigger, work: Sequence[WorkLink]) -> events.MergeRecorded:
    merge = notice.merge or events.Merge()
    reviews = check_reviews(state, notice.thread, work, merge.head, merge.reviews or ())
    foreign = _foreign_commits(state, merge, work)
    flags = {flag for link in work for flag in _ticket_flags(state, link, notice)}
    independent = [review for review in reviews if review.fault is None]
    if not independent:
        flags.add("unreviewed")
    elif all(review.directed for review in independent):
        flags.add("reviewer_directed")
    if foreign:
        flags.add("foreign_commits")
    return events.MergeRecorded(
        trigger=notice.key,
        merged_at=notice.sent_at,
        place=place_of(state, notice),
        url=next((link.url for link in work if link.url and link.where == notice.thread), notice.url),
        contributions=tuple(_contribution(state, link, merge) for link in work),
        reviews=None if merge.reviews is None else reviews,
        foreign_commits=foreign,
        flags=tuple(flag for flag in FLAGS if flag in flags),
    )


def _with_later_push(
    state: State, notice: Trigger, recorded: events.MergeRecorded, ticket: Ticket
) -> events.MergeRecorded:
    """The rest stays as it was at the merge."""
    foreign = recorded.foreign_commits and tuple(id for id in recorded.foreign_commits if not _is_ours(state, id))
    if foreign == recorded.foreign_commits:
        return recorded
    approvals = _approvals(ticket, ticket.branch)
    return replace(
        recorded,
        contributions=tuple(
            replace(each, approvals=approvals) if each.request == ticket.mandate.trigger else each
            for each in recorded.contributions
        ),
        foreign_commits=foreign,
        flags=tuple(flag for flag in recorded.flags if foreign or flag != "foreign_commits"),
    )


def _ticket_flags(state: State, link: WorkLink, notice: Trigger) -> Iterator[Flag]:
    if not link.left_behind:
        ticket = state.tickets[link.ticket]
        yield from flags_of(ticket, notice)
        if not basis_holds(state, current_policy(state), ticket.mandate):
            yield "requester_removed"
        return
    if link.stopped:
        yield "after_stop"
    if source_of(link.request) != notice.source:
        yield "requester_unmatched"


def _contribution(state: State, link: WorkLink, merge: events.Merge) -> events.Contribution:
    if link.left_behind:
        requester = request.sender if (request := state.triggers.get(link.request)) else None
        return events.Contribution(ticket=link.ticket, request=link.request, left_behind=True, requester=requester)
    ticket = state.tickets[link.ticket]
    return replace(contribution_of(ticket, state.triggers), approvals=_approvals(ticket, link.branch or ticket.branch))


def _approvals(ticket: Ticket, branch: str | None) -> tuple[events.PushApproval, ...]:
    return tuple(each for each in ticket.push_approvals if each.branch == branch)


def _foreign_commits(state: State, merge: events.Merge, work: Sequence[WorkLink]) -> tuple[str, ...] | None:
    """None if the log lacks the pushes, or the Source named no commit."""
    if not all(not link.left_behind and state.tickets[link.ticket].branch for link in work):
        return None
    commits = dict.fromkeys(filter(None, (*(merge.commits or ()), merge.head)))
    return tuple(id for id in commits if not _is_ours(state, id)) if commits else None


def _is_ours(state: State, id: str) -> bool:
    return any(commit.pushed and same_commit(commit.id, id) for commit in state.commits_starting_with(id.lower()))
