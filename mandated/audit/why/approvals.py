"""What `why` says about held commits and their approvals."""

from collections.abc import Iterator, Sequence

from eventlog import events
from eventlog.store import LoggedEvent
from mandated.audit.why.wording import listed, name, short_id, version
from mandated.engine.intake.verdict_faults import FAULTS
from projections.queries.lookups import ignored_verdicts
from projections.snapshot import Snapshot

ApprovalEvent = events.ApprovalRequested | events.ApprovalGiven | events.ApprovalRejected | events.ApprovalIgnored


def approval_sentence(event: ApprovalEvent) -> str:
    if isinstance(event, events.ApprovalIgnored):
        return f"{name(event.trigger)} did not count as an approval or a rejection: {FAULTS[event.reason]}."
    commit, policy = short_id(event.commit), version(event.policy)
    if isinstance(event, events.ApprovalRequested):
        rules = listed(name(need.rule) for need in event.needs)
        return f"The host held {commit} for approval, because it touches the paths of {rules} ({policy})."
    verb = "approved" if isinstance(event, events.ApprovalGiven) else "rejected"
    rules = listed(map(name, event.rules))
    return f"{name(event.sender)} {verb} {commit} of {event.ticket} under {rules} ({name(event.trigger)}, {policy})."


def with_ignored_verdicts(state: Snapshot, id: str, story: list[LoggedEvent]) -> list[LoggedEvent]:
    """An attempt that did not count is filed under its message, and no event of the Ticket names it unless answered."""
    ticket = state.tickets[id]
    named = (getattr(event, "thread", None) for *_, event in story)
    threads = set(filter(None, (ticket.thread, ticket.pull_request, *ticket.threads, *named)))
    attempts = state.log.about(*ignored_verdicts(state, threads))
    its = {event.trigger for *_, event in attempts if isinstance(event, events.ApprovalIgnored) and id in event.tickets}
    added = [each for each in attempts if each.event.subject in its]
    return sorted({each.position: each for each in (*story, *added)}.values())


def about_verdict(about_it: Sequence[LoggedEvent], key: str) -> list[str]:
    """The answer for an `approve` or `reject` message."""
    told = [approval_sentence(event) for *_, event in about_it if isinstance(event, ApprovalEvent)]
    return told or [
        f"{name(key)} was about a held commit in a log that a restore replaced. It counts for nothing here."
    ]


def about_ticket(story: Sequence[LoggedEvent]) -> Iterator[str]:
    """Who approved the Ticket's commits, and whether one is still held."""
    held = None
    for *_, event in story:
        if isinstance(event, events.ApprovalGiven):
            yield approval_sentence(event)
        elif isinstance(event, events.ApprovalRequested):
            held = event.commit
        elif isinstance(event, events.PublishingRequested | events.PublishingWithdrawn):
            held = None
    if held:
        yield f"Its commit {short_id(held)} waits for approval."
