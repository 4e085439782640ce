"""A Ticket's held commit, its diff, and the approvals that it has had."""

from collections.abc import Sequence

from msgspec import Struct

from eventlog import events
from eventlog.instants import Instant
from eventlog.store import LoggedEvent
from mandated.engine.authority.approvers import rules_at, valid_grants
from mandated.engine.state import Refused, Unknown
from mandated.engine.work.approvals import no_thread, shown_id, thread_for
from mandated.queries.answers import view_of
from projections.records import Ticket
from projections.snapshot import Snapshot


class TouchedRule(Struct):
    rule: str
    """Its key in the policy."""
    by: tuple[str, ...]
    approved_by: list[str]


class HeldView(Struct):
    commit: str
    rules: list[TouchedRule]
    """Under today's policy."""
    rejected: bool
    line: str
    """What an approver writes."""
    obstacle: str | None = None
    """Why no approver can write it, and what to do instead."""

    @property
    def summary(self) -> str:
        commit = f"Commit {self.commit[:12]}{', which was rejected,' * self.rejected}"
        lacking = [f"{' or '.join(each.by) or 'nobody'} ({each.rule})" for each in self.rules if not each.approved_by]
        if self.obstacle:
            return f"{commit} touches guarded paths. {self.obstacle}"
        if lacking:
            return f"{commit} needs `{self.line}` from {', and from '.join(lacking)}, on the Ticket's Thread."
        return f"{commit} {'waits for the next `ready`' if self.rejected else 'needs no more approvals'}."


class VerdictView(Struct):
    at: Instant
    verdict: str
    commit: str
    rules: tuple[str, ...]
    sender: str
    sender_id: str | None
    trigger: str


class DiffView(Struct):
    ticket: str
    commit: str
    held_at: Instant
    held: HeldView | None
    """None if this commit is no longer held."""
    files: str
    """The guarded files, as the reply lists them."""
    diff: str


def held_view(state: Snapshot, ticket: Ticket) -> HeldView | None:
    if (held := ticket.held_work) is None:
        return None
    policy, touched, obstacle = state.policy_in_force, [], None
    rules = rules_at(policy, held.places)
    for need in held.needs:
        if rule := rules.get(need.rule):
            grants = valid_grants(state, policy, ticket, rule, need)
            senders = [state.triggers[grant.trigger].sender or "" for grant in grants]
            touched.append(TouchedRule(need.rule, rule.rule.by, senders))
            if not (grants or thread_for(ticket, rule)):
                obstacle = no_thread(ticket.id, rule.source)
    return HeldView(held.commit, touched, bool(held.rejected), f"approve {shown_id(ticket, held.commit)}", obstacle)


def verdict_views(story: Sequence[LoggedEvent]) -> list[VerdictView]:
    """Those that counted."""
    return [
        view_of(event, VerdictView, at=at, verdict="approved" if type(event) is events.ApprovalGiven else "rejected")
        for _, at, event in story
        if isinstance(event, events.ApprovalGiven | events.ApprovalRejected)
    ]


def held_diff(state: Snapshot, ticket: Ticket, commit: str | None = None) -> DiffView:
    """For the commit that is held or, given the start of its id, for any that was."""
    held = ticket.held_work
    if not commit and held is None:
        earlier = f"; the last one that did is {ticket.ever_held[-1]}" if ticket.ever_held else ""
        raise Refused(f"no commit of {ticket.id} waits for approval{earlier}")
    digits = commit.strip().lower() if commit else held.commit if held else ""
    fitting = [id for id in ticket.ever_held if id.startswith(digits)]
    if not fitting:
        raise Unknown(f"no commit {commit} has been held for {ticket.id}")
    if fitting[1:]:
        raise Refused(f"{commit} fits more than one commit: {', '.join(fitting)}")
    at, event = next(
        (at, event)
        for _, at, event in reversed(state.events_about(ticket.id))
        if isinstance(event, events.ApprovalRequested) and event.commit == fitting[0]
    )
    current = held_view(state, ticket) if held and held.commit == event.commit else None
    return DiffView(ticket.id, event.commit, at, current, state.text(event.files.id), state.text(event.diff.id))
