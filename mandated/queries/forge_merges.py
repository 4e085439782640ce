"""What the log knows about a pull request that a forge has listed."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from eventlog.events import PullRequestPublished
from eventlog.thread_names import repository_of
from mandated.engine.work.links import pull_request_links, work_in
from projections.records import WorkLink
from projections.snapshot import Snapshot
from projections.thread_keys import known_place, thread_key
from sources.watch_port import ForgePullRequest, ListedPullRequest

P = TypeVar("P", bound=ForgePullRequest)


def work_of(state: Snapshot, pull: ListedPullRequest, listens: Callable[[str], bool]) -> list[WorkLink]:
    return work_in(state, pull.thread, url=pull.url, branch=pull.branch, listens=listens)


def repositories_worked_in(state: Snapshot) -> list[str]:
    """Each forge repository in which the log has a pull request, by its latest name."""
    table = state.tables.links
    stored = table.read(state.connection, table.select.where(table.c.name.like("%/%#%")))
    links = (link for link in stored if link.kind == "pull_request" and link.url)
    known = {link.where: known_place(state, link.where) for link in links}
    return sorted({place.name if place else repository_of(thread) for thread, place in known.items()})


def with_log_key(state: Snapshot, pull: P) -> P:
    return replace(pull, thread=thread_key(state, pull.thread, pull.place_id))


def has_merge(state: Snapshot, pull: ListedPullRequest) -> bool:
    """Another forge can have a pull request of the same name, but not with the same merge commit."""
    changes = (state.changes[link.merge] for link in pull_request_links(state, pull.thread) if link.merge)
    return any(
        change.merge_commit == pull.merge_commit
        if change.merge_commit and pull.merge_commit
        else change.pull_request == pull.thread or change.url == pull.url
        for change in changes
    )


def checkpoint_written(state: Snapshot, work: list[WorkLink]) -> int | None:
    """The position of the checkpoint that last went into the body of the pull request with this work."""
    own = [link for link in work if link.kind == "pull_request" and not link.left_behind]
    written = (
        event.checkpoint
        for link in own
        for event in (logged.event for logged in state.log.about(link.ticket))
        if isinstance(event, PullRequestPublished) and event.checkpoint and event.thread == link.where
    )
    return max(written, default=None)
