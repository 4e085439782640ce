"""Reads history: one Thread's for an agent, and whole repositories' for `backfill`."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import datetime

import httpx
import msgspec
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.forge.client import Client, Endpoints, timestamp
from sources.forge.conversation import messages, verify_senders
from sources.forge.discovery import configured
from sources.forge.payloads import Issue, IssueEvent
from sources.forge.refusals import ignore_refusal
from sources.forge.threads import ThreadKey
from sources.forge.translation import Translator, mark_as_fork, with_sender
from sources.port import SourceError


class _Bookmark(msgspec.Struct, frozen=True):
    done: tuple[int, ...] = ()
    """The ids of the repositories that have been read to their end."""
    reading: dict[int, str] = {}
    """The URL of the next page, by repository."""


async def backstory(client: Client, thread: ThreadKey) -> list[Arrival]:
    api = client.endpoints(thread.repository)
    # Use the name that was asked for, even if the repository has been renamed.
    repository = replace(await api.repository(), full_name=thread.repository)
    translator = Translator(thread.source, client.settings, repository)
    if thread.number is None:
        return await api.explained_failures(translator, thread.commit or "", None)
    with ignore_refusal(404, 410):
        issue = replace(await api.issue(thread.number), number=thread.number)
        return await _conversation(api, translator, issue) + await _failed_checks(api, translator, issue)
    return []


async def _failed_checks(api: Endpoints, translator: Translator, issue: Issue) -> list[Arrival]:
    if not (issue.is_pull_request and issue.state == "open" and (head := (await api.pull(issue.number)).head)):
        return []
    if head.is_in(translator.repository):
        return await api.explained_failures(translator, head.sha, issue.number)
    if not translator.repository.is_public:
        return list(map(mark_as_fork, await api.explained_failures(translator, head.sha, issue.number)))
    # A fork's author controls the names and logs of its checks. A failure to read them must not hide the rest.
    with suppress(SourceError):
        failures = await api.explained_failures(translator, head.sha, issue.number, of_fork=True)
        return [with_sender(replace(mark_as_fork(failure), sender_kind="person"), issue.user) for failure in failures]
    return []


async def past(
    source: str, client: Client, since: datetime, cursor: str | None
) -> AsyncIterator[tuple[Sequence[Arrival], str]]:
    bookmark = msgspec.json.decode(cursor, type=_Bookmark) if cursor else _Bookmark()
    for repository in await configured(client):
        if repository.id in bookmark.done:
            continue
        api, translator = client.endpoints(repository.full_name), Translator(source, client.settings, repository)
        # Sorted by creation, because that order does not change while people use the repository.
        first = api.url("/issues", state="all", since=timestamp(since), sort="created", direction="asc")
        async for page in api.each_page(httpx.URL(bookmark.reading.get(repository.id, first)), list[Issue]):
            arrivals = [
                replace(arrival, only_if_watched=False)
                for issue in page.content
                for arrival in await _conversation(api, translator, issue, since)
            ]
            if page.next:
                bookmark = _Bookmark(bookmark.done, {repository.id: str(page.next)})
            else:
                bookmark = _Bookmark((*bookmark.done, repository.id))
            yield arrivals, msgspec.json.encode(bookmark).decode()


async def _conversation(
    api: Endpoints, translator: Translator, issue: Issue, since: datetime | None = None
) -> list[Arrival]:
    comments = [] if issue.comments == 0 else await api.comments(issue.number)
    timeline = [item for item in await messages(api, translator, issue, comments) if since is None or item.at >= since]
    events: Sequence[IssueEvent] = ()
    known = api.assumed_edits([item.written for item in timeline])
    # Anyone can make these responses too long, by editing or retitling a lot. An agent then still gets the texts, but
    # those that changed have no sender. `backfill` stores what it reads, so it fails and retries instead.
    with suppress(*(() if since else (SourceError,))):
        if any(item.written is issue for item in timeline):
            events = await api.events(issue.number)
        known = await api.edits(translator, issue, [item.written for item in timeline])
    return verify_senders(timeline, known, events, api.client.transport.now)
