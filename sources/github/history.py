"""The past: one Thread's, for an Executor to read, and whole repositories', for `backfill`."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import datetime

import httpx
import msgspec
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.github.ci import explained_failures
from sources.github.client import Client
from sources.github.conversation import messages, vouch
from sources.github.discovery import configured
from sources.github.edits import edits_of
from sources.github.endpoints import Endpoints, timestamp
from sources.github.payloads import Edit, Issue, IssueEvent
from sources.github.refusals import unless_refused
from sources.github.threads import Thread
from sources.github.translation import Reader, on_fork, signed
from sources.port import SourceError


class _Bookmark(msgspec.Struct, frozen=True):
    done: tuple[int, ...] = ()
    """The ids of the repositories that have been read to their end."""
    reading: dict[int, str] = {}
    """The URL of the next page, by repository."""


async def backstory(client: Client, thread: Thread) -> list[Arrival]:
    api = Endpoints(client, thread.repository)
    # Under the name that was asked for, whatever the repository is called by now.
    reader = Reader(thread.source, client.settings, replace(await api.repository(), full_name=thread.repository))
    if thread.number is None:
        return await explained_failures(api, reader, thread.commit or "", None)
    with unless_refused(404, 410):
        issue = replace(await api.issue(thread.number), number=thread.number)
        return await _conversation(api, reader, issue) + await _red_checks(api, reader, issue)
    return []


async def _red_checks(api: Endpoints, reader: Reader, issue: Issue) -> list[Arrival]:
    if not (issue.is_pull_request and issue.state == "open" and (head := (await api.pull(issue.number)).head)):
        return []
    if head.is_in(reader.repository):
        return await explained_failures(api, reader, head.sha, issue.number)
    if not reader.repository.is_public:
        return list(map(on_fork, await explained_failures(api, reader, head.sha, issue.number)))
    # The names and logs of a fork's checks are its author's words, and a failure to read them must not hide the rest.
    with suppress(SourceError):
        failures = await explained_failures(api, reader, head.sha, issue.number, of_fork=True)
        return [signed(replace(on_fork(failure), sender_kind="person"), issue.user) for failure in failures]
    return []


async def past(
    source: str, client: Client, since: datetime, cursor: str | None
) -> AsyncIterator[tuple[Sequence[Arrival], str]]:
    bookmark = msgspec.json.decode(cursor, type=_Bookmark) if cursor else _Bookmark()
    for repository in await configured(client):
        if repository.id in bookmark.done:
            continue
        api, reader = Endpoints(client, repository.full_name), Reader(source, client.settings, repository)
        # The order of creation holds still while the repository is in use.
        first = api.url("/issues", state="all", since=timestamp(since), sort="created", direction="asc")
        async for page in client.pages(api.name, httpx.URL(bookmark.reading.get(repository.id, first)), list[Issue]):
            arrivals = [
                replace(arrival, only_if_watched=False)
                for issue in page.content
                for arrival in await _conversation(api, reader, issue, since)
            ]
            if page.next:
                bookmark = _Bookmark(bookmark.done, {repository.id: str(page.next)})
            else:
                bookmark = _Bookmark((*bookmark.done, repository.id))
            yield arrivals, msgspec.json.encode(bookmark).decode()


async def _conversation(api: Endpoints, reader: Reader, issue: Issue, since: datetime | None = None) -> list[Arrival]:
    comments = [] if issue.comments == 0 else await api.comments(issue.number)
    said = [item for item in await messages(api, reader, issue, comments) if since is None or item.at >= since]
    events: Sequence[IssueEvent] = ()
    known: dict[str, list[Edit]] = {}
    # Anyone can make these answers too long, by editing or retitling a lot. An Executor still gets the texts then,
    # and each that changed at all has no sender. `backfill` stores what it reads, so it tries again.
    with suppress(*(() if since else (SourceError,))):
        if any(item.written is issue for item in said):
            events = await api.events(issue.number)
        known = await edits_of(api, [item.written for item in said])
    return vouch(said, known, events, api.client.transport.now)
