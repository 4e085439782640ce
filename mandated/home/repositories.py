"""Which repository a Ticket works in, and who opens its pull request."""

import re
from collections.abc import Awaitable, Callable
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from eventlog.arrivals import source_of
from eventlog.thread_names import plain_thread, repository_of
from executors.port import Repository
from mandated.engine.state import Projected
from mandated.home.hosted_places import is_place_name
from mandated.home.installation import Installation
from projections.records import Ticket, Trigger
from projections.thread_keys import place_id_of
from sources.port import Forge, Request


class Destination(NamedTuple):
    branch: str
    url: str | None
    """A git URL or path from the configuration."""
    place: str | None
    """A repository that a Source hosts."""
    forge: Forge | None
    """None while that Source has no credentials."""
    thread: str | None
    """Where the request was made, if that is in `place`."""
    request: Request
    published: str | None
    own_issue: tuple[str, ...]
    confirm: Callable[[], Awaitable[None]]
    """Raises SourceError or Later if another repository has taken the name in the Ticket's Thread or pull request."""

    async def repository(self) -> Repository | None:
        await self.confirm()
        if self.url:
            return Repository(url=self.url, branch=self.branch, published=self.published, own_issue=self.own_issue)
        if not (self.place and self.forge):
            return None
        remote = await self.forge.remote(self.place, self.thread, self.request)
        return Repository(
            url=remote.url,
            place=self.place,
            id=remote.place_id and f"{source_of(self.place)}:{remote.place_id}",
            authorization=remote.authorization,
            base=remote.base,
            default_branch=remote.default_branch,
            start=remote.start,
            branch=remote.branch or self.branch,
            borrowed=remote.borrowed,
            closed=remote.closed,
            published=self.published,
            own_issue=self.own_issue,
        )


def destination_of(installation: Installation, state: Projected, ticket: Ticket) -> Destination:
    trigger = state.triggers[ticket.mandate.trigger]
    settings = installation.config.sources.get(source_of(ticket.thread))
    named = settings.repository if settings else None
    own_place = installation.place(ticket.thread) if settings and settings.hosts_repositories else None
    place, url = (named, None) if named and is_place_name(installation.config, named) else (own_place, named)
    if url and ":" not in url:
        url = str(installation.home.path / url)
    # Another home may work on the same repository and have a T-1 too. The hash keeps their branches apart.
    branch = f"mandated/{ticket.id}-{sha256(ticket.accepted_at.encode()).hexdigest()[:6]}"
    if ticket.closed_pull_requests:
        branch += f"-{ticket.closed_pull_requests + 1}"
    forge = installation.sources[source_of(place)].forge if place else None
    mandate, current = ticket.mandate, ticket.pull_request
    last = ticket.last_pull_request
    last = last if last and place and source_of(last) == source_of(place) else None
    is_listed = mandate.listed and mandate.sender_kind == "person" and mandate.strength == "explicit"
    request = Request(
        sent_at=datetime.fromisoformat(trigger.sent_at),
        facts=trigger.facts or {},
        current=last if current else None,
        closed=None if current else last,
        listed_sender=mandate.sender_id if is_listed else None,
    )
    thread, own_issue = ticket.thread if place == own_place else None, _own_issue(ticket, trigger, own_place, place)
    # One for each repository.
    threads = {(repository_of(each), place_id_of(state, each)): each for each in (ticket.thread, current) if each}

    async def confirm() -> None:
        for (_, place_id), each in threads.items():
            await installation.confirm_place(each, place_id)

    return Destination(branch, url, place, forge, thread, request, ticket.head, own_issue, confirm)


def _own_issue(ticket: Ticket, trigger: Trigger, asked_in: str | None, works_in: str | None) -> tuple[str, ...]:
    """The ways to name the Ticket's issue in the repository that it works in. A pull request or a chat is no issue."""
    page = (trigger.url or "").partition("#")[0]
    if not (asked_in and works_in and re.search(r"/issues/[0-9]+$", page)):
        return ()
    name, number = plain_thread(ticket.thread).partition(":")[2], ticket.thread.rpartition("#")[2]
    if asked_in == works_in:
        return page, name, f"#{number}", f"GH-{number}"
    return (page, name) if source_of(asked_in) == source_of(works_in) else (page,)
