"""Records each merge of a Ticket's work, whatever has become of the Ticket."""

from collections.abc import Sequence

from eventlog import events
from eventlog.arrivals import Arrival
from mandated.engine.state import Events, State
from mandated.engine.work.merge_rules import judge_merge, was_reported, with_later_push, work_in_merge
from mandated.engine.work.tickets import end_ticket
from projections.records import Ticket, Trigger, WorkLink


def merged_work(state: State, notice: Arrival | Trigger) -> list[WorkLink]:
    return work_in_merge(state, notice, state.installation.listens)


def closed_tickets(state: State, notice: Trigger) -> list[str]:
    """The Tickets whose current pull request the notice is about."""
    thread = state.thread(notice.thread)
    return [id for id in thread.owners if state.tickets[id].pull_request == thread.key]


def take_closing(state: State, notice: Trigger, work: Sequence[WorkLink]) -> Events:
    """A Thread was closed or, if there is `work` in it, merged."""
    if work and was_reported(state, notice, work):
        return
    if work:
        yield judge_merge(state, notice, work)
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
    if not work or (change is None and was_reported(state, notice, work)):
        return
    known = {each.request: each for each in change.recorded.contributions} if change else {}
    if change and known.keys() >= {link.request for link in work}:
        updated = with_later_push(state, notice, change.recorded, ticket)
        if updated != change.recorded:
            yield updated
    else:
        yield judge_merge(state, notice, work)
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
