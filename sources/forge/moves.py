"""Finds out where a watched Thread is now, after a rename or a transfer, and tells the log."""

from datetime import datetime, timedelta
from typing import Final

from sources.forge.client import Client, Endpoints
from sources.forge.names import RepositoryNames
from sources.forge.payloads import Repository, Time
from sources.forge.refusals import ForgeRefusal, ignore_refusal
from sources.forge.threads import find_thread, parse_thread
from sources.forge.translation import moved
from sources.port import Intake, SourceError, WatchedThread

_GONE: Final = (403, 404, 410)
_CLOCKS_DIFFER: Final = timedelta(minutes=10)


class _DatedRepository(Repository, frozen=True):
    created_at: Time | None = None


Lookups = dict[tuple[str, str | None], Repository | None]
"""What a name and an id led to."""


async def find_repository(
    api: Endpoints, place_id: str | None, existed_at: datetime | None = None
) -> Repository | None:
    """The one with this id, which has or had the name in `api`. None if it was deleted, or the bot may not see it."""
    with ignore_refusal(*_GONE):
        if place_id in (None, str((repository := await api.repository()).id)):
            return repository
    if place_id:
        with ignore_refusal(*_GONE):
            found = (await api.page(api.client.transport.url(f"/repositories/{place_id}"), _DatedRepository)).content
            # If the repositories were imported into a new server, the id belongs to another one there.
            if existed_at is None or (found.created_at and found.created_at < existed_at + _CLOCKS_DIFFER):
                return found
    return None


class Moves:
    """It looks up each repository once, so use it for one round only."""

    def __init__(
        self, client: Client, intake: Intake, names: RepositoryNames, found: Lookups, *, background: bool = False
    ) -> None:
        self._client, self._intake, self._names, self._background = client, intake, names, background
        self._found = found

    async def repository(
        self, name: str, place_id: str | None, existed_at: datetime | None = None
    ) -> Repository | None:
        if (name, place_id) not in self._found:
            api = self._client.endpoints(name, background=self._background)
            self._found[name, place_id] = await find_repository(api, place_id, existed_at)
        return self._found[name, place_id]

    async def repository_of(self, watched: WatchedThread) -> Repository | None:
        name = parse_thread(watched.thread).repository
        return await self.repository(name, watched.place_id, watched.first_sent or watched.since)

    async def follow(self, watched: WatchedThread) -> bool:
        """Returns whether the Thread is still there under the same name."""
        old = parse_thread(watched.thread)
        if (repository := await self.repository_of(watched)) is None:
            return False
        await self._names.report_rename(self._intake.receive, old.repository, repository)
        api, new = self._client.endpoints(repository.full_name, background=self._background), None
        with ignore_refusal(*_GONE):
            new = await api.current_name(old._replace(repository=repository.full_name))
        if new is None or new == old:
            return new is not None
        is_transfer = new.repository != repository.full_name
        there = await self._client.endpoints(new.repository).repository() if is_transfer else repository
        await self._intake.receive([moved(old, repository, new, there, None, watched.moves)])
        return False


async def follow_repository(
    client: Client, intake: Intake, names: RepositoryNames, place_id: str, name: str | None = None
) -> Lookups:
    """Move the watched Threads of one repository. Those that already have `name` cost no request."""
    found: Lookups = {}
    # Release 0.1 stored no ids, so a Thread without one may be in this repository.
    ids = (place_id, None) if name and names.covers(name) else (place_id,)
    for watched in await intake.watched():
        thread = find_thread(watched.thread)
        if thread and watched.place_id in ids and thread.repository != name:
            await Moves(client, intake, names, found).follow(watched)
    return found


async def confirm_place(client: Client, intake: Intake | None, names: RepositoryNames, thread: str, id: str) -> None:
    """Raises unless the Thread's name leads to its repository. After a rename, the next attempt has the new name."""
    name, problem = parse_thread(thread).repository, "cannot be found"
    try:
        if str((await client.endpoints(name).repository()).id) == id:
            return
        problem = f"is now another repository than the one that {thread} is in"
    except ForgeRefusal as refusal:
        # A token that may not read the repository can still write the reply that says so.
        if refusal.status == 403:
            return
        if refusal.status not in _GONE:
            raise
    found = await follow_repository(client, intake, names, id) if intake else {}
    if renamed := next(filter(None, found.values()), None):
        raise SourceError(f"{name} was renamed to {renamed.full_name}, so the next attempt goes there")
    raise SourceError(
        f"{name} {problem}. If the Ticket's repository still exists, let the bot see it. "
        "If it was deleted, stop the Ticket and withdraw its replies"
    )
