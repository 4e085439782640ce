"""Polling: alone, or as the catch-up behind webhooks, which GitHub never sends twice."""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Final

import anyio
from msgspec.structs import replace

from sources.github.client import Client
from sources.github.cursor import OVERLAP, Cursor, Position
from sources.github.discovery import is_under, notified, repositories_of
from sources.github.endpoints import Endpoints, present_name
from sources.github.lookups import Lookups
from sources.github.payloads import Repository
from sources.github.refusals import collect_errors, unless_refused
from sources.github.scan import Settled, Sweep
from sources.github.threads import Thread, find_thread
from sources.github.translation import Reader, moved
from sources.port import Intake, Later, WatchedThread

_LISTING_ROUNDS: Final = 4
"""The repositories behind `owner/*` are listed once in this many rounds."""
_LIVE_SECONDS: Final = 10
"""A long round goes back to the live Tickets' Threads every `poll_seconds`, but no more often than this."""
_REREAD_WITHOUT_CURSOR: Final = timedelta(hours=1)
"""The last Trigger may have come by webhook, or ahead of a backlog. The log refuses what is read twice."""
_FAILURES_SHOWN: Final = 5


class Poller:
    def __init__(self, source: str, client: Client, intake: Intake, renamed: set[str]) -> None:
        """`renamed` is filled with the new names, in lower case, of the repositories configured by an old one."""
        self._source = source
        self._client = client
        self._settings = client.settings
        self._intake = intake
        self._renamed = renamed
        self._cursor = Cursor()
        self._began = datetime.now(UTC), time.monotonic()
        self._sweeps: dict[int, Sweep] = {}
        self._settled: dict[int, Settled] = {}
        self._gone: set[Thread] = set()
        self._next_listing = 0.0
        self._next_live = 0.0
        self._failures: list[str] = []

    async def run(self) -> None:
        await self.begin()
        while True:
            await anyio.sleep(await self.poll())

    async def begin(self) -> None:
        """Fix the time from which each repository counts, before GitHub has a chance to be down."""
        since, cursor = self._began[0], Cursor.decode(await self._intake.cursor())
        if cursor is None:
            cursor = Cursor()
            if last := await self._intake.last_received():
                # A webhook can bring a message of any age, and nothing from before the first start may follow it.
                since = await self._intake.first_received() or since
                cursor.not_before = last - _REREAD_WITHOUT_CURSOR
        entries = [entry.lower() for entry in self._settings.repositories]
        cursor.undated = {entry: cursor.undated.get(entry, since) for entry in entries if entry not in cursor.entries}
        cursor.entries = {entry: cursor.entries[entry] for entry in entries if entry in cursor.entries}
        self._cursor = cursor
        await self._intake.receive((), cursor.encode())

    async def poll(self) -> float:
        """One round. Returns the seconds until the next."""
        self._failures, self._sweeps = [], {}
        pause = self._settings.poll_seconds
        try:
            with collect_errors(self._failures):
                await self._round()
        except Later as later:
            self._failures.insert(0, f"GitHub's rate limit is reached; reading goes on in {later.seconds:.0f} s")
            pause = later.seconds
        await self._commit()
        self._settled |= {identity: sweep.settled for identity, sweep in self._sweeps.items()}
        if self._failures:
            await self._intake.failed("; ".join(list(dict.fromkeys(self._failures))[:_FAILURES_SHOWN]))
        else:
            await self._intake.caught_up()
        return pause

    async def _round(self) -> None:
        with collect_errors(self._failures):
            await self._client.identify()
        await self._adopt_githubs_clock()
        if self._failures:
            return
        named = await self._named_repositories()
        await self._read_live()
        # In this order, a Thread has its new name before anything is handed in under it.
        for watched in await self._intake.watched():
            if not (watched.live or watched.pull_request):
                await self._follow_move(watched, can_wait=True)
                await self._return_to_live()
        for repository in await self._all_repositories(named):
            with collect_errors(self._failures):
                await self._read_changes(self._sweep(repository))
            await self._commit(repository.id)
            await self._return_to_live()

    async def _adopt_githubs_clock(self) -> None:
        transport, before = self._client.transport, self._cursor.encode()
        if transport.answered_at is not None:
            # The steady clock bridges the time since the start, whatever the host's has done meanwhile.
            host_now = self._began[0] + timedelta(seconds=transport.answered_at - self._began[1])
            self._cursor.adopt(transport.now, host_now)
        if (after := self._cursor.encode()) != before:
            await self._intake.receive((), after)

    async def _named_repositories(self) -> dict[int, Repository]:
        found = {}
        for entry, since in self._cursor.entries.items():
            if not entry.endswith("/*"):
                with collect_errors(self._failures):
                    repository = await Endpoints(self._client, entry).repository()
                    found[repository.id] = repository
                    self._enter(repository, since)
                    self._renamed.add(repository.full_name.lower())
        return found

    async def _all_repositories(self, named: dict[int, Repository]) -> list[Repository]:
        found, owners = dict(named), [entry for entry in self._cursor.entries if entry.endswith("/*")]
        if owners and time.monotonic() >= self._next_listing:
            with collect_errors(self._failures):
                await self._list(owners)
        for identity, position in list(self._cursor.positions.items()):
            if identity not in found:
                with collect_errors(self._failures):
                    if (known := await self._still_covered(identity, position, owners)) is not None:
                        found[identity] = known
                await self._return_to_live()
        return sorted(found.values(), key=lambda repository: repository.id)

    async def _still_covered(self, identity: int, position: Position, owners: list[str]) -> Repository | None:
        """A repository that no entry names. It is forgotten unless it is under an `owner/*`."""
        if any(position.name.lower().startswith(owner.removesuffix("*")) for owner in owners):
            with unless_refused(404):
                repository = await Endpoints(self._client, position.name, can_wait=True).repository()
                if repository.id == identity and any(is_under(owner, repository) for owner in owners):
                    return repository
        elif self._failures:
            # It may be the very one that could not be looked up.
            return None
        del self._cursor.positions[identity]
        self._sweeps.pop(identity, None)
        return None

    async def _list(self, owners: list[str]) -> None:
        cursor, now = self._cursor, self._client.transport.now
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

    async def _read_live(self) -> None:
        for watched in await self._live():
            await self._follow_move(watched, can_wait=False)
        for name, threads in _by_repository(await self._live()).items():
            if self._settings.covers(name) or name.lower() in self._renamed:
                with collect_errors(self._failures), unless_refused(404):
                    repository = await Endpoints(self._client, name).repository()
                    if repository.id in self._cursor.positions and repository.full_name == name:
                        await self._sweep(repository).read_live(threads)
                        await self._commit(repository.id)
        self._next_live = time.monotonic() + max(self._settings.poll_seconds, _LIVE_SECONDS)

    async def _live(self) -> list[WatchedThread]:
        """With the open pull requests of ended Tickets, last."""
        watched = [each for each in await self._intake.watched() if each.live or each.pull_request]
        return sorted(watched, key=lambda each: not each.live)

    async def _return_to_live(self) -> None:
        if time.monotonic() >= self._next_live:
            await self._commit()
            await self._read_live()

    async def _follow_move(self, watched: WatchedThread, *, can_wait: bool) -> None:
        old, new = find_thread(watched.thread), None
        if old is None or old in self._gone:
            return
        with collect_errors(self._failures):
            with unless_refused(403, 404, 410):
                new = await present_name(Endpoints(self._client, old.repository, can_wait=can_wait), old)
            if new is not None and new != old:
                ends = [await Endpoints(self._client, end.repository).repository() for end in (old, new)]
                await self._intake.receive([moved(old, new, None, public=any(end.is_public for end in ends))])
            if new != old:
                self._gone.add(old)

    async def _read_changes(self, sweep: Sweep) -> None:
        name = sweep.repository.full_name
        with collect_errors(self._failures):
            await sweep.list_changes(self._return_to_live)
        if changed := [str(Thread(self._source, name, number)) for number in sweep.changed]:
            watched = _by_repository(await self._intake.watched(changed))[name]
            await sweep.read_changes(watched, self._return_to_live)
        if "ci" in self._settings.listen:
            await sweep.read_default_branch()

    def _sweep(self, repository: Repository) -> Sweep:
        if repository.id not in self._sweeps:
            self._sweeps[repository.id] = Sweep(
                Endpoints(self._client, repository.full_name),
                Reader(self._source, self._settings, repository),
                self._cursor.positions[repository.id],
                self._settled.get(repository.id, set()),
                self._failures,
                Lookups(self._intake),
            )
        return self._sweeps[repository.id]

    async def _commit(self, only: int | None = None) -> None:
        """Hand in what the sweeps have found, together with how far they have come."""
        for identity in list(self._sweeps) if only is None else self._sweeps.keys() & {only}:
            sweep, positions = self._sweeps[identity], self._cursor.positions
            position = sweep.position
            if sweep.arrivals or position != positions[identity]:
                arrivals = sorted(sweep.arrivals, key=lambda arrival: arrival.sent_at or position.start)
                cursor = replace(self._cursor, positions={**positions, identity: position})
                await self._intake.receive(arrivals, cursor.encode())
                self._cursor = cursor
                sweep.arrivals.clear()


def _by_repository(watched: Sequence[WatchedThread]) -> dict[str, dict[int, WatchedThread]]:
    found: dict[str, dict[int, WatchedThread]] = defaultdict(dict)
    for each in watched:
        if (thread := find_thread(each.thread)) and thread.number:
            found[thread.repository][thread.number] = each
    return found
