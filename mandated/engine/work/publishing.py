"""Records the results of publishing. `request` is the position of the event that asked for it."""

from collections.abc import Sequence

from eventlog import events
from mandated.engine.state import Events, State
from mandated.engine.work.replies import tell_requester


def still_wanted(state: State, id: str, request: int) -> bool:
    ticket = state.tickets[id]
    return ticket.publishing == request and not (ticket.screening or state.global_state.paused)


def record_push(state: State, id: str, branch: str, commits: Sequence[str]) -> Events:
    if commits and commits[-1] != state.tickets[id].head:
        yield events.CommitsPushed(ticket=id, branch=branch, commits=tuple(commits))


def record_pull_request(state: State, id: str, request: int, thread: str, url: str | None) -> Events:
    ticket, asked = state.tickets[id], state.event(request)
    wanted = ticket.publishing == request
    # Record a new pull request even if a stop came meanwhile, but do not reopen one that was just merged.
    if wanted or thread != ticket.last_pull_request:
        yield events.PullRequestPublished(ticket=id, thread=thread, url=url)
    if wanted and isinstance(asked, events.PublishingRequested):
        if ticket.threads.get(thread) not in ("accepted", "pull_request"):
            yield events.SubscriptionAdded(ticket=id, thread=thread, role="pull_request")
        yield tell_requester(ticket, "result", f"{id} is ready for review: {url or thread}", asked.summary)


def record_refusal(state: State, id: str, request: int, cause: str) -> Events:
    if still_wanted(state, id, request):
        why = state.keep(cause)
        yield events.PublishingRefused(ticket=id, cause=why)
        yield events.InputAdded(ticket=id, kind="refusal", text=why)


def record_resolved(state: State, id: str, trigger: str, *, withdrawn: bool = False) -> Events:
    if trigger in state.tickets[id].unresolved:
        yield events.ResolveEnded(ticket=id, trigger=trigger, withdrawn=withdrawn)
