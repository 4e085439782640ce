"""What the log says about a merge: its work, reviews and flags. `verify` applies the same rules again."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from eventlog import events
from eventlog.arrivals import Arrival, source_of
from eventlog.instants import at_latest
from eventlog.policy import Policy
from eventlog.vocabulary import FLAGS, Flag
from mandated.engine.authority.places import place_of
from mandated.engine.authority.reviews import check_reviews, left_work_of, same_commit
from mandated.engine.authority.senders import basis_holds
from mandated.engine.state import Readable
from mandated.engine.work.links import commits_named, pull_request_links, work_in
from projections.contributions import contribution_of, flags_of, left_contribution, left_flags
from projections.records import Ticket, Trigger, WorkLink


def work_in_merge(state: Readable, notice: Arrival | Trigger, listens: Callable[[str], bool]) -> list[WorkLink]:
    merge = notice.merge or events.Merge()
    commits = merge.commits or tuple(filter(None, [merge.head]))
    return work_in(state, notice.thread, url=notice.url, branch=merge.branch, commits=commits, listens=listens)


def was_reported(state: Readable, notice: Trigger, work: Sequence[WorkLink]) -> bool:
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


def judge_merge(state: Readable, notice: Trigger, work: Sequence[WorkLink]) -> events.MergeRecorded:
    merge = notice.merge or events.Merge()
    policy = _policy_at_merge(state, notice, work)
    reviews = check_reviews(state, policy, notice.thread, work, merge.head, merge.reviews or ())
    foreign = _foreign_commits(state, merge, work)
    flags = {flag for link in work for flag in _ticket_flags(state, policy, link, notice)}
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


def with_later_push(
    state: Readable, notice: Trigger, recorded: events.MergeRecorded, ticket: Ticket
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


def _policy_at_merge(state: Readable, notice: Trigger, work: Sequence[WorkLink]) -> Policy:
    """A merge can be reported late. Whatever time it claims, it came after the request."""
    merged_by = at_latest(notice.sent_at)
    tickets = (state.tickets[link.ticket] for link in work if not link.left_behind)
    accepted = max((ticket.mandate_position for ticket in tickets), default=0)
    for hash, applied in state.policy_history():
        if not notice.dated or applied.at <= merged_by or applied.position < accepted or not applied.previous:
            return state.policy(hash)
    return state.policy(None)


def _ticket_flags(state: Readable, policy: Policy, link: WorkLink, notice: Trigger) -> Iterator[Flag]:
    if not link.left_behind:
        ticket = state.tickets[link.ticket]
        yield from flags_of(ticket, notice)
        if not basis_holds(state, policy, ticket.mandate):
            yield "requester_removed"
        return
    if link.stopped:
        yield "after_stop"
    if source_of(link.request) != notice.source:
        yield "requester_unmatched"
    if work := left_work_of(state, link):
        yield from left_flags(work)
        if not basis_holds(state, policy, work.mandate):
            yield "requester_removed"


def _contribution(state: Readable, link: WorkLink, merge: events.Merge) -> events.Contribution:
    if work := left_work_of(state, link):
        return left_contribution(link.ticket, work, state.triggers)
    if link.left_behind:
        requester = request.sender if (request := state.triggers.get(link.request)) else None
        return events.Contribution(ticket=link.ticket, request=link.request, left_behind=True, requester=requester)
    ticket = state.tickets[link.ticket]
    return replace(contribution_of(ticket, state.triggers), approvals=_approvals(ticket, link.branch or ticket.branch))


def _approvals(ticket: Ticket, branch: str | None) -> tuple[events.PushApproval, ...]:
    return tuple(each for each in ticket.push_approvals if each.branch == branch)


def _foreign_commits(state: Readable, merge: events.Merge, work: Sequence[WorkLink]) -> tuple[str, ...] | None:
    """None if the log lacks the pushes, or the Source named no commit."""
    if not all(_has_pushes(state, link) for link in work):
        return None
    commits = dict.fromkeys(filter(None, (*(merge.commits or ()), merge.head)))
    return tuple(id for id in commits if not _is_ours(state, id)) if commits else None


def _has_pushes(state: Readable, link: WorkLink) -> bool:
    if link.left_behind:
        return bool((work := left_work_of(state, link)) and work.commits)
    return state.tickets[link.ticket].branch is not None


def _is_ours(state: Readable, id: str) -> bool:
    return any(commit.pushed for commit in commits_named(state, id))
