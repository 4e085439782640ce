"""Polling: alone, or as the catch-up behind webhooks, which GitHub never sends twice."""

import time
from collections.abc import Container
from datetime import UTC, datetime
from typing import Final

import anyio
from msgspec.structs import replace

from sources.github.client import Client
from sources.github.cursor import OVERLAP, Cursor, Position
from sources.github.discovery import is_under, notified, repositories_of
from sources.github.endpoints import Endpoints, present_name
from sources.github.payloads import Repository
from sources.github.refusals import outliving, unless_refused
from sources.github.sweep import Settled, Sweep
from sources.github.threads import Thread, find_thread
from sources.github.translation import Reader, moved
from sources.port import Intake, Later

_LISTING_ROUNDS: Final = 4
"""The repositories behind `owner/*` are listed once in this many rounds."""


class Poller:
    def __init__(self, source: str, client: Client, intake: Intake, renamed: set[str], hooked: Container[str]) -> None:
        """`renamed` is filled with the new names, in lower case, of the repositories configured by an old one.

        `hooked` holds the keys that the requests which came by webhook would have without their mention.
        """
        self._source = source
        self._client = client
        self._settings = client.settings
        self._intake = intake
        self._renamed = renamed
        self._hooked = hooked
        self._cursor = Cursor()
        self._settled: dict[int, Settled] = {}
        self._gone: set[Thread] = set()
        self._next_listing = 0.0
        self._failures: list[str] = []

    async def run(self) -> None:
        await self.begin()
        while True:
            await anyio.sleep(await self.poll())

    async def begin(self) -> None:
        """Fix the time from which each repository counts, before GitHub has a chance to be down."""
        now = datetime.now(UTC)
        stored = Cursor.decode(await self._intake.cursor())
        since = (now if stored else await self._intake.last_received() or now).replace(microsecond=0)
        cursor = self._cursor = stored or Cursor()
        cursor.entries = {
            entry: cursor.entries.get(entry, since) for entry in map(str.lower, self._settings.repositories)
        }
        await self._intake.receive((), cursor.encode())

    async def poll(self) -> float:
        """One round. Returns the seconds until the next."""
        self._failures = []
        pause = self._settings.poll_seconds
        try:
            with outliving(self._failures):
                await self._round()
        except Later as later:
            self._failures.append(f"GitHub's rate limit is reached; reading goes on in {later.seconds:.0f} s")
            pause = later.seconds
        if self._failures:
            await self._intake.failed("; ".join(dict.fromkeys(self._failures)))
        else:
            await self._intake.caught_up()
        return pause

    async def _round(self) -> None:
        await self._client.identify()
        # In this order, a Thread has its new name before anything is handed in under it.
        repositories = await self._repositories()
        await self._follow_moves()
        for repository in repositories:
            with outliving(self._failures):
                await self._sweep(repository)

    async def _repositories(self) -> list[Repository]:
        cursor = self._cursor
        found: dict[int, Repository] = {}
        owners = [entry for entry in cursor.entries if entry.endswith("/*")]
        for entry in cursor.entries.keys() - owners:
            with outliving(self._failures):
                repository = await Endpoints(self._client, entry).repository()
                found[repository.id] = repository
                self._enter(repository, cursor.entries[entry])
                self._renamed.add(repository.full_name.lower())
        if owners and time.monotonic() >= self._next_listing:
            with outliving(self._failures):
                await self._list(owners)
        for identity, position in list(cursor.positions.items()):
            if identity not in found:
                with outliving(self._failures):
                    if (known := await self._still_covered(identity, position, owners)) is not None:
                        found[identity] = known
        return sorted(found.values(), key=lambda repository: repository.id)

    async def _still_covered(self, identity: int, position: Position, owners: list[str]) -> Repository | None:
        """A repository that no entry names. It is forgotten unless it is under an `owner/*`."""
        if any(position.name.lower().startswith(owner.removesuffix("*")) for owner in owners):
            with unless_refused(404):
                repository = await Endpoints(self._client, position.name).repository()
                if repository.id == identity and any(is_under(owner, repository) for owner in owners):
                    return repository
        elif self._failures:
            # It may be the very one that could not be looked up.
            return None
        del self._cursor.positions[identity]
        return None

    async def _list(self, owners: list[str]) -> None:
        cursor, now = self._cursor, datetime.now(UTC)
        wait = _LISTING_ROUNDS * self._settings.poll_seconds
        for entry in owners:
            # A repository that turns up later counts from when it did, or it could bring months of mentions along.
            since = max(
                cursor.entries[entry], cursor.listed_at - OVERLAP if cursor.listed_at else cursor.entries[entry]
            )
            calls = await notified(self._client, entry, since)
            wait = max(wait, calls.wait_seconds)
            for repository in (*await repositories_of(self._client, entry), *calls.repositories):
                self._enter(repository, since)
        cursor.listed_at = now
        self._next_listing = time.monotonic() + wait

    def _enter(self, repository: Repository, since: datetime) -> None:
        self._cursor.positions.setdefault(repository.id, Position(name=repository.full_name, floor=since, newest=since))

    async def _follow_moves(self) -> None:
        for watched in await self._intake.watched():
            old = find_thread(watched.thread)
            if old is None or old in self._gone:
                continue
            with outliving(self._failures):
                new = None
                with unless_refused(403, 404, 410):
                    new = await present_name(self._client, old)
                if new is not None and new != old:
                    public = any(
                        [(await Endpoints(self._client, end.repository).repository()).is_public for end in (old, new)]
                    )
                    await self._intake.receive([moved(old, new, None, public=public)])
                if new != old:
                    self._gone.add(old)

    async def _sweep(self, repository: Repository) -> None:
        watched = {
            thread.number: item
            for item in await self._intake.watched()
            if (thread := find_thread(item.thread)) and thread.number and thread.repository == repository.full_name
        }
        positions = self._cursor.positions
        sweep = Sweep(
            Endpoints(self._client, repository.full_name),
            Reader(self._source, self._settings, repository),
            positions[repository.id],
            watched,
            self._settled.get(repository.id, {}),
        )
        arrivals, position = await sweep.run()
        self._failures += sweep.failures
        # An edit between the webhook and this round makes no second message.
        arrivals = [arrival for arrival in arrivals if arrival.key not in self._hooked]
        if arrivals or position != positions[repository.id]:
            cursor = replace(self._cursor, positions={**positions, repository.id: position})
            await self._intake.receive(arrivals, cursor.encode())
            self._cursor = cursor
        self._settled[repository.id] = sweep.settled
