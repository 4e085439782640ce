"""Finds out where a watched Thread is now, after a rename or a transfer, and tells the log."""

from datetime import timedelta
from typing import Final

from sources.forge.client import Client
from sources.forge.names import RepositoryNames
from sources.forge.payloads import Repository, Time
from sources.forge.refusals import ForgeRefusal, ignore_refusal
from sources.forge.threads import parse_thread
from sources.forge.translation import moved
from sources.port import Intake, SourceError, WatchedThread

_GONE: Final = (403, 404, 410)
_CLOCKS_DIFFER: Final = timedelta(minutes=10)


class _DatedRepository(Repository, frozen=True):
    created_at: Time | None = None


class Moves:
    """It looks up each repository once, so use it for one round only."""

    def __init__(self, client: Client, intake: Intake, names: RepositoryNames, *, background: bool = False) -> None:
        self._client, self._intake, self._names, self._background = client, intake, names, background
        self._found: dict[tuple[str, str | None], Repository | None] = {}

    async def repository_of(self, watched: WatchedThread) -> Repository | None:
        """None if it was deleted, or the bot may no longer see it."""
        key = (parse_thread(watched.thread).repository, watched.place_id)
        if key not in self._found:
            self._found[key] = await self._look_up(key[0], watched)
        return self._found[key]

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

    async def _look_up(self, name: str, watched: WatchedThread) -> Repository | None:
        api = self._client.endpoints(name, background=self._background)
        with ignore_refusal(*_GONE):
            if watched.place_id in (None, str((repository := await api.repository()).id)):
                return repository
        if watched.place_id:
            with ignore_refusal(*_GONE):
                url = self._client.transport.url(f"/repositories/{watched.place_id}")
                found = (await api.page(url, _DatedRepository)).content
                # If the repositories were imported into a new server, the id belongs to another one there.
                if found.created_at and found.created_at < (watched.first_sent or watched.since) + _CLOCKS_DIFFER:
                    return found
        return None


async def follow_repository(
    client: Client, intake: Intake, names: RepositoryNames, place_id: str, name: str | None = None
) -> None:
    """Move the watched Threads of one repository. Those that already have `name` cost no request."""
    moves = Moves(client, intake, names)
    for watched in await intake.watched():
        if watched.place_id == place_id and parse_thread(watched.thread).repository != name:
            await moves.follow(watched)


async def confirm_place(client: Client, intake: Intake | None, names: RepositoryNames, thread: str, id: str) -> None:
    """Raises unless the Thread's name leads to its repository. After a rename, the next attempt has the new name."""
    name = parse_thread(thread).repository
    try:
        if str((await client.endpoints(name).repository()).id) == id:
            return
        problem = SourceError(
            f"{name} is now another repository than the one that {thread} is in. "
            "If that one was renamed, let the bot see it. If it was deleted, stop the Ticket and ask again"
        )
    except ForgeRefusal as refusal:
        if refusal.status not in _GONE:
            raise
        problem = refusal
    if intake:
        await follow_repository(client, intake, names, id)
    raise problem
