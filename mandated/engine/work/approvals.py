"""Holds commits that touch guarded paths, and releases them once every touched rule has its approval."""

from collections.abc import Generator, Iterable, Sequence
from typing import Final, NamedTuple

from msgspec.structs import replace

from eventlog import events
from eventlog.arrivals import source_of
from eventlog.file_changes import FileChanges
from eventlog.places import Scoped
from eventlog.policy import Approval, Policy
from eventlog.texts import Text
from mandated.engine.authority.approvers import missing, rules_at
from mandated.engine.authority.guarded_paths import Touched, touched
from mandated.engine.authority.places import places_of
from mandated.engine.state import Events, State, current_policy
from mandated.engine.work.publishing import still_wanted
from mandated.engine.work.replies import tell_requester
from projections.records import HeldWork, Ticket

SHOWN_DIGITS: Final = 12
_FILES_NAMED: Final = 50
_PATH_CHARACTERS: Final = 300

Guards = dict[str, tuple[str, ...]]
"""The `paths` of each rule, by its key."""


class Inspection(NamedTuple):
    """A push, compared with the paths that were guarded at the time."""

    commit: str
    places: tuple[str, ...]
    guards: Guards
    touches: Sequence[Touched]

    @property
    def needs(self) -> tuple[events.Need, ...]:
        return tuple(each.need for each in self.touches)

    @property
    def paths(self) -> list[str]:
        return sorted({path for each in self.touches for path in each.paths})

    @property
    def detours(self) -> list[str]:
        return list(dict.fromkeys(commit for each in self.touches for commit in each.detours))


def guards_at(policy: Policy, places: Iterable[str]) -> Guards:
    return {key: each.rule.paths for key, each in rules_at(policy, places).items()}


def touches_of(guards: Guards, changes: FileChanges) -> list[Touched]:
    return [found for key, paths in guards.items() if (found := touched(key, paths, changes))]


def may_push(state: State, id: str, push: Inspection) -> bool:
    ticket = state.tickets[id]
    return _is_current(state, ticket, push) and not _missing(state, ticket, push)


def hold(state: State, id: str, request: int, push: Inspection, diff: str) -> Generator[events.Event, None, bool]:
    """Returns False if things have changed since the push was inspected."""
    ticket = state.tickets[id]
    if not (
        still_wanted(state, id, request)
        and _is_current(state, ticket, push)
        and (lacking := _missing(state, ticket, push))
    ):
        return False
    earlier, files = ticket.held_work, state.keep(_list_of(push.paths))
    approved = any(grant.commit == push.commit for grant in ticket.grants)
    yield events.ApprovalRequested(
        ticket=id,
        commit=push.commit,
        policy=state.global_state.policy or "",
        places=push.places,
        needs=push.needs,
        files=files,
        diff=state.keep(diff),
    )
    if earlier is None or earlier.needs != push.needs or earlier.rejected or approved:
        yield from _announce(ticket, push.commit, files, lacking)
    return True


def _announce(ticket: Ticket, commit: str, files: Text, lacking: Sequence[Scoped[Approval]]) -> Events:
    """Tell the requester, and the approvers too if they write in another Source."""
    id, short = ticket.id, shown_id(ticket, commit)
    held = f"{id} waits for approval, and nothing was pushed. Commit {commit} changes these guarded files:"
    approvers = who_can_approve(ticket, lacking, source_of(ticket.thread))
    if not all(thread_for(ticket, rule) for rule in lacking):
        yield tell_requester(ticket, "attention", held, files, approvers)
        return
    how = (
        f"To approve it, write `approve {short}`. To send it back, write `reject {short}` and a reason. "
        f"Nobody who asked for this work or directed it can approve it. `mandated diff {id}` shows the change."
    )
    yield tell_requester(ticket, "attention", held, files, approvers, how)
    for thread in dict.fromkeys(thread_for(ticket, rule) for rule in lacking):
        if thread and source_of(thread) != source_of(ticket.thread):
            theirs = who_can_approve(ticket, lacking, source_of(thread))
            yield events.ReplyQueued(ticket=id, thread=thread, purpose="attention", parts=(held, files, theirs, how))


def thread_for(ticket: Ticket, rule: Scoped[Approval]) -> str | None:
    """One of the Ticket's own Threads on which the rule's approvers can write. None if it has none in their Source."""
    threads = (ticket.thread, *filter(None, [ticket.pull_request]), *ticket.threads)
    return next((each for each in threads if source_of(each) == rule.source and ticket.owns_thread(each)), None)


def shown_id(ticket: Ticket, commit: str) -> str:
    """Short, unless that would fit another commit that was held for the Ticket."""
    short = commit[:SHOWN_DIGITS]
    return commit if any(other != commit and other.startswith(short) for other in ticket.ever_held) else short


def who_can_approve(ticket: Ticket, rules: Sequence[Scoped[Approval]], here: str) -> str:
    """For a reply in the Source `here`. Others learn nothing of the request's, which may be a private chat."""
    lines = []
    for rule in rules:
        if rule.source == here:
            lines.append(_approvers(rule))
        elif rule.source == source_of(ticket.thread):
            lines.append("It needs an approval where it was asked for, too.")
        else:
            thread = thread_for(ticket, rule)
            lines.append(_approvers(rule) + (f" They answer on {thread}." if thread else ""))
    if out_of_reach := next((rule for rule in rules if not thread_for(ticket, rule)), None):
        lines.append(f"\n{no_thread(ticket.id, out_of_reach.source)}")
    return "\n".join(lines)


def no_thread(id: str, source: str) -> str:
    """The service opens no Thread for this: there it could not tell an approver from the person who asked."""
    return (
        f"Nobody can approve this commit, because its approvers are accounts of {source}, where {id} has no Thread. "
        f"To make this change, stop {id} and ask again on an issue in the repository. "
        "To go on without it, tell the agent to take those files out of its commits."
    )


def _approvers(rule: Scoped[Approval]) -> str:
    if not rule.rule.by:
        return f"The policy lets nobody approve `{rule.name}`."
    names = " or ".join(f"`{name}`" for name in rule.rule.by)
    return f"`{rule.name}` needs the approval of {names}."


def release(state: State, ticket: Ticket, held: HeldWork) -> Events:
    """Publish the held commit, whatever the agent has committed since. It is inspected again before the push."""
    if not ticket.publishing and isinstance(asked := state.event(held.request), events.PublishingRequested):
        yield replace(asked, commit=held.commit)


def inspect_again(state: State, old: Policy, new: Policy) -> Events:
    """After a change of policy or team, a held commit may need other approvals, or none. A rejected one stays."""
    for ticket in state.live_tickets():
        if (held := ticket.held_work) and not held.rejected:
            covered = not missing(state, new, ticket, held.places, held.needs)
            if covered or guards_at(old, held.places) != guards_at(new, held.places):
                yield from release(state, ticket, held)


def _is_current(state: State, ticket: Ticket, push: Inspection) -> bool:
    return places_of(state, ticket) == push.places and guards_at(current_policy(state), push.places) == push.guards


def _missing(state: State, ticket: Ticket, push: Inspection) -> list[Scoped[Approval]]:
    return missing(state, current_policy(state), ticket, push.places, push.needs)


def _list_of(paths: Sequence[str]) -> str:
    lines = [f"- `{_as_text(path)}`" for path in paths[:_FILES_NAMED]]
    return "\n".join(lines + [f"- and {len(paths) - _FILES_NAMED:,} more"] * (len(paths) > _FILES_NAMED))


def _as_text(path: str) -> str:
    """The agent chooses the names, so one must not be able to end its line or its backticks."""
    shown = path if len(path) <= _PATH_CHARACTERS else path[:_PATH_CHARACTERS] + "…"
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in shown).replace("`", "\\x60")
