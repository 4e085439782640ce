"""Whether a pull request may be merged: the rule behind the commit status."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Literal, NamedTuple

from eventlog.events import Review
from eventlog.instants import Instant
from mandated.engine.authority.reviews import check_reviews
from mandated.engine.authority.senders import basis_holds
from mandated.engine.state import Readable, current_policy
from mandated.engine.work.links import link_of_commit, pull_request_links, work_in, work_on_branch
from projections.records import WorkLink, number_of

Clearance = Literal["left_behind", "stopped", "requester_removed", "unreviewed", "reviewed"]


class ProposedChange(NamedTuple):
    """An open pull request."""

    thread: str
    url: str | None
    head: str
    branch: str | None
    commits: Sequence[str]
    begun_at: Instant


def work_proposed(state: Readable, pull: ProposedChange, listens: Callable[[str], bool]) -> list[WorkLink]:
    """One link for each Ticket whose pull request it is, or whose push or merge its branch received."""
    found = work_in(state, pull.thread, url=pull.url, branch=pull.branch, listens=listens)
    found += _work_in_commits(state, pull)
    if pull.branch:
        on_branch = work_on_branch(state, pull.thread, pull.branch)
        found += [link for link in on_branch if not _was_merged_before(state, link, pull.begun_at)]
    first = {link.request: link for link in reversed(found)}
    return sorted(first.values(), key=lambda link: number_of(link.ticket))


def clearance(
    state: Readable, pull: ProposedChange, work: Sequence[WorkLink], reviews: Sequence[Review], stopping: Container[str]
) -> tuple[Clearance, WorkLink]:
    """The answer, and the Ticket that it is about. `stopping` has those whose stop is not in the log yet."""
    for link in work:
        if link.left_behind:
            return "left_behind", link
        ticket = state.tickets[link.ticket]
        if ticket.withdrawn or ticket.id in stopping:
            return "stopped", link
        if not basis_holds(state, current_policy(state), ticket.mandate):
            return "requester_removed", link
    checked = check_reviews(state, current_policy(state), pull.thread, work, pull.head, reviews)
    return "reviewed" if any(review.fault is None for review in checked) else "unreviewed", work[-1]


def _work_in_commits(state: Readable, pull: ProposedChange) -> Iterator[WorkLink]:
    """They give the work away under any branch name, and in a fork."""
    for commit in filter(None, map(state.commits.get, (*pull.commits, pull.head))):
        yield link_of_commit(state, commit, pull.thread)


def _was_merged_before(state: Readable, link: WorkLink, time: Instant) -> bool:
    """A branch can live for years, and people reuse its name. So earlier work counts only by its commits."""
    if link.left_behind:
        return True
    thread = state.tickets[link.ticket].last_pull_request
    own = [each for each in pull_request_links(state, thread) if each.request == link.request] if thread else []
    merge = max((each.merge or 0 for each in own), default=0)
    return merge > link.position and state.changes[merge].merged_at < time
