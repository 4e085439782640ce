"""Records the results of publishing. `request` is the position of the event that asked for it."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from msgspec.structs import asdict

from eventlog import events
from mandated.engine.state import Events, State
from mandated.engine.work.links import commits_named
from mandated.engine.work.merges import catch_up_on_merge
from mandated.engine.work.replies import tell_requester
from mandated.engine.work.tickets import blocked_by_host
from projections.thread_keys import thread_key

_MOST_REFUSALS: Final = 3
_WAITED: Final = "The Ticket waited for a person to fix that. Unless you are told otherwise, report again."


def still_wanted(state: State, id: str, request: int) -> bool:
    ticket = state.tickets[id]
    return ticket.publishing == request and not (ticket.screening or state.global_state.paused)


class Push(NamedTuple):
    request: int = 0
    turn: int | None = None
    """The latest turn whose work it can have."""
    place: str | None = None
    files: str | None = None


def start_push(state: State, id: str, branch: str, commits: Sequence[str], push: Push) -> Events:
    known = state.commits.get(commits[-1]) if commits else None
    if commits and not (known and known.ticket == id and known.started):
        yield _started(state, id, branch, commits, push)


def record_push(state: State, id: str, branch: str, commits: Sequence[str], push: Push | None = None) -> Events:
    ticket, push = state.tickets[id], push or Push(state.position)
    if not commits or commits[-1] == ticket.head:
        return
    yield _pushed(state, _started(state, id, branch, commits, push))
    for thread in dict.fromkeys(filter(None, (ticket.last_pull_request, ticket.thread))):
        yield from catch_up_on_merge(state, ticket, thread, push.request)


def confirm_pushes(state: State, merge: events.Merge) -> Events:
    """A merge that has the commits of a push proves that it went out, though a crash kept that from the log."""
    for id in filter(None, (merge.head, *reversed(merge.commits or ()))):
        for commit in commits_named(state, id):
            started = state.event(commit.started) if commit.started and not commit.pushed else None
            if isinstance(started, events.PushStarted):
                yield _pushed(state, started)


def _started(state: State, id: str, branch: str, commits: Sequence[str], push: Push) -> events.PushStarted:
    return events.PushStarted(
        ticket=id,
        branch=branch,
        commits=tuple(commits),
        place=push.place,
        turn=push.turn or state.tickets[id].usage.turns,
        files=None if push.files is None else state.keep(push.files),
    )


def _pushed(state: State, started: events.PushStarted) -> events.CommitsPushed:
    ticket = state.tickets[started.ticket]
    read = (input.id for input in state.inputs_of(ticket) if ticket.pushed_turn < input.first_turn <= started.turn)
    return events.CommitsPushed(**asdict(started), inputs=tuple(read))


def record_pull_request(
    state: State,
    id: str,
    request: int,
    thread: str,
    url: str | None,
    warning: str | None = None,
    checkpoint: int | None = None,
    place_id: str | None = None,
) -> Events:
    ticket, asked = state.tickets[id], state.event(request)
    thread = thread_key(state, thread, place_id)
    wanted = ticket.publishing == request
    # Record a new pull request even if a stop came meanwhile, but do not reopen one that was just merged.
    if wanted or thread != ticket.last_pull_request:
        yield events.PullRequestPublished(ticket=id, thread=thread, url=url, checkpoint=checkpoint)
    if wanted and isinstance(asked, events.PublishingRequested):
        if ticket.threads.get(thread) not in ("accepted", "pull_request"):
            yield events.SubscriptionAdded(ticket=id, thread=thread, role="pull_request")
        notes = [state.keep(warning)] if warning else []
        yield tell_requester(ticket, "result", f"{id} is ready for review: {url or thread}", *notes, asked.summary)
    yield from catch_up_on_merge(state, ticket, thread, request)


def record_refusal(state: State, id: str, request: int, cause: str, needs_person: bool = False) -> Events:
    """The agent gets the cause, and a turn to fix it. If it cannot, the Ticket waits and the Thread is told."""
    if not still_wanted(state, id, request):
        return
    ticket, why = state.tickets[id], state.keep(cause)
    yield events.PublishingRefused(ticket=id, cause=why)
    yield events.InputAdded(ticket=id, kind="refusal", text=state.keep(f"{cause} {_WAITED}") if needs_person else why)
    if needs_person or ticket.refused_in_a_row >= _MOST_REFUSALS:
        # A budget's hold is stricter, so it stays.
        if ticket.hold != "over_budget":
            yield blocked_by_host(state, ticket, cause)
        yield tell_requester(
            ticket, "attention", f"{id} could not publish its work, and waits for a reply or a retry.", why
        )


def record_resolved(state: State, id: str, trigger: str, *, withdrawn: bool = False) -> Events:
    if trigger in state.tickets[id].unresolved:
        yield events.ResolveEnded(ticket=id, trigger=trigger, withdrawn=withdrawn)
