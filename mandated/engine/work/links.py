"""Finds the Tickets whose work is in a pull request or on a branch."""

from collections.abc import Callable, Iterable, Sequence
from typing import Final

from eventlog.arrivals import source_of
from eventlog.policy import fold_case
from eventlog.thread_names import repository_of
from mandated.engine.authority.reviews import same_commit
from mandated.engine.state import Readable
from projections.records import Commit, WorkLink, branch_name, number_of, pull_request_name
from projections.thread_keys import known_place, place_id_of, spelled

_WHOLE_IDS: Final = (40, 64)
"""The lengths with SHA-1 and SHA-256."""


def work_in(
    state: Readable,
    thread: str,
    *,
    url: str | None = None,
    branch: str | None = None,
    commits: Sequence[str] = (),
    listens: Callable[[str], bool] = lambda _: True,
) -> list[WorkLink]:
    """One link for each Ticket that opened the pull request or pushed to it, the oldest Ticket first.

    `branch` is its head branch, unless that is in a fork. `listens` says whether a Thread's Source still covers it.
    """
    found = [link for link in pull_request_links(state, thread) if _is_same(link, thread, url, branch, listens)]
    # After a restore, a new Ticket can get the id of one that was left behind, and with it the same inbox Thread.
    ids = {link.ticket for link in found if not link.left_behind}
    found = [link for link in found if not (link.left_behind and link.ticket in ids)]
    # People reuse the names of their own branches. The host never does.
    if branch and branch.startswith("mandated/"):
        found += [link for link in state.links_named([branch_name(branch)]) if link.kind == "push"]
    # A commit that was merged before is not news when its base branch is merged further.
    for commit in (commit for id in commits for commit in commits_named(state, id) if commit.merge is None):
        merged_through = 0 if commit.left_behind else state.tickets[commit.ticket].merged_through
        if (commit.pushed or commit.started or 0) > merged_through:
            found.append(link_of_commit(state, commit, thread))
    return _one_for_each_ticket(found)


def commits_named(state: Readable, id: str) -> list[Commit]:
    """An inbox line may shorten an id."""
    if len(id) in _WHOLE_IDS:
        return list(filter(None, [state.commits.get(id.lower())]))
    return [commit for commit in state.commits_starting_with(id.lower()) if same_commit(commit.id, id)]


def link_of_commit(state: Readable, commit: Commit, thread: str) -> WorkLink:
    """For a pull request that has the commit."""
    request = commit.left_behind or state.tickets[commit.ticket].mandate.trigger
    summary = state.triggers[request].left_behind if commit.left_behind else None
    return WorkLink(
        name="",
        kind="push",
        ticket=commit.ticket,
        request=request,
        where=thread,
        position=0,
        left_behind=commit.left_behind is not None,
        stopped=summary is not None and summary.outcome == "stopped",
    )


def work_on_branch(state: Readable, thread: str, branch: str) -> list[WorkLink]:
    """One link for each Ticket that pushed to this branch of the Thread's repository, or had work merged into it."""
    names = _names_of(state, thread)
    links = state.links_named([branch_name(branch)])
    return _one_for_each_ticket(link for link in links if fold_case(link.where.partition(":")[2]) in names)


def pull_request_links(state: Readable, thread: str) -> Sequence[WorkLink]:
    """Those with this Thread's name in any Source, also from before its repository was renamed."""
    names = {pull_request_name(name) for name in (thread, *state.thread(thread).names)}
    if "#" in thread:
        names |= {f"{name}#{thread.rpartition('#')[2]}" for name in _names_of(state, thread)}
    return [link for link in state.links_named(names) if link.kind == "pull_request"]


def _names_of(state: Readable, thread: str) -> set[str]:
    """Every name that the Thread's repository has had, as its Threads spell it, and without the Source."""

    def bare(name: str) -> str:
        return fold_case(name.partition(":")[2])

    place, known, id = repository_of(thread), known_place(state, thread), place_id_of(state, thread)
    names = known.names if known else (place,)
    # It may have been renamed while it was in another Source.
    renames = state.global_state.new_names.items()
    earlier = (old for old, new in renames if source_of(old) != source_of(place) and bare(new) == bare(names[-1]))
    return set(map(bare, (*(spelled(state, name, id) for name in names), *(spelled(state, old) for old in earlier))))


def _is_same(link: WorkLink, thread: str, url: str | None, branch: str | None, listens: Callable[[str], bool]) -> bool:
    """Two forges can each have an `acme/shop#1`, so in another Source the name alone is not enough."""
    if source_of(link.where) == source_of(thread) or (branch and link.branch == branch):
        return True
    if url and link.url and _host(url) == _host(link.url):
        return True
    return not (branch and link.branch) and not listens(link.where)


def _host(url: str) -> str:
    return url.partition("://")[2].partition("/")[0].lower()


def _one_for_each_ticket(links: Iterable[WorkLink]) -> list[WorkLink]:
    first: dict[str, WorkLink] = {}
    for link in links:
        first.setdefault(link.request, link)
    return sorted(first.values(), key=lambda link: number_of(link.ticket))
