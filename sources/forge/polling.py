"""Polls a forge: on its own, or to catch up on missed webhooks, which forges never resend."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from typing import Final

import anyio
from msgspec.structs import replace

from sources.forge.client import Client
from sources.forge.cursor import OVERLAP, Cursor, Position
from sources.forge.discovery import is_under, notified, repositories_of
from sources.forge.issue_changes import LookupBudget
from sources.forge.moves import Lookups, Moves
from sources.forge.names import RepositoryNames
from sources.forge.payloads import Repository
from sources.forge.refusals import collect_errors
from sources.forge.scan import QuietIssues, RepositoryScan
from sources.forge.threads import ThreadKey, find_thread, parse_thread
from sources.forge.translation import Translator
from sources.port import Intake, Later, SourceError, WatchedThread

_LISTING_ROUNDS: Final = 4
"""The repositories behind `owner/*` are listed once in this many rounds."""
_LIVE_SECONDS: Final = 10
"""A long round goes back to the live Tickets' Threads every `poll_seconds`, but no more often than this."""
_REREAD_WITHOUT_CURSOR: Final = timedelta(hours=1)
"""The last Trigger may have come by webhook, or ahead of a backlog. The log refuses the duplicates."""
_FAILURES_SHOWN: Final = 5
_ROUNDS_WAITED_FOR: Final = 5
"""One repository that keeps failing must not hold up the search for missed merges in the others."""


class Poller:
    def __init__(
        self, source: str, client: Client, intake: Intake, names: RepositoryNames, polled: Callable[[datetime], None]
    ) -> None:
        """`polled` is told up to which time the messages have been read."""
        self._polled = polled
        self._source = source
        self._client = client
        self._settings = client.settings
        self._intake = intake
        self._names = names
        self._cursor = Cursor()
        self._started = datetime.now(UTC), time.monotonic()
        self._scans: dict[int, RepositoryScan] = {}
        self._quiet: dict[int, QuietIssues] = {}
        self._found: Lookups = {}
        self._gone: set[tuple[str, int]] = set()
        self._next_listing = 0.0
        self._next_live = 0.0
        self._failures: list[str] = []

    async def run(self) -> None:
        await self._begin()
        failed_rounds = 0
        while True:
            began = self._client.transport.now
            self._failures, self._scans, self._found = [], {}, {}
            pause = self._settings.poll_seconds
            try:
                with collect_errors(self._failures):
                    await self._round()
            except Later as later:
                name = self._settings.forge_name
                self._failures.insert(0, f"{name}'s rate limit is reached; reading resumes in {later.seconds:.0f} s")
                pause = later.seconds
            await self._commit()
            self._quiet |= {repository_id: scan.quiet for repository_id, scan in self._scans.items()}
            failed_rounds = failed_rounds + 1 if self._failures else 0
            if not 0 < failed_rounds < _ROUNDS_WAITED_FOR:
                self._polled(began)
            if self._failures:
                await self._intake.failed("; ".join(list(dict.fromkeys(self._failures))[:_FAILURES_SHOWN]))
            else:
                await self._intake.caught_up()
            await anyio.sleep(pause)

    async def _begin(self) -> None:
        """Store the time from which each repository is read. It makes no request, so it works with the forge down."""
        since, cursor = self._started[0], Cursor.decode(await self._intake.cursor())
        if cursor is None:
            cursor = Cursor()
            if last := await self._intake.last_received():
                # A webhook can bring a message of any age. That must not move the start back before the first run.
                since = await self._intake.first_received() or since
                cursor.not_before = last - _REREAD_WITHOUT_CURSOR
        entries = [entry.lower() for entry in self._settings.repositories]
        cursor.undated = {entry: cursor.undated.get(entry, since) for entry in entries if entry not in cursor.entries}
        cursor.entries = {entry: cursor.entries[entry] for entry in entries if entry in cursor.entries}
        self._cursor = cursor
        await self._intake.receive((), cursor.encode())

    async def _round(self) -> None:
        with collect_errors(self._failures):
            await self._client.identify()
        await self._sync_clock()
        if self._failures:
            return
        began, named = self._client.transport.time_now(), await self._named_repositories()
        await self._read_live()
        # Follow moves first, so that a Thread has its new name before any message arrives under that name.
        for watched in await self._intake.watched():
            if not (watched.live or watched.pull_request):
                await self._follow_move(self._moves(background=True), watched)
                await self._return_to_live()
        repositories = await self._all_repositories(named)
        await self._names.report(self._intake.receive, repositories, began)
        for repository in repositories:
            with collect_errors(self._failures):
                await self._read_changes(self._scan(repository))
            await self._commit(repository.id)
            await self._return_to_live()

    async def _sync_clock(self) -> None:
        transport, before = self._client.transport, self._cursor.encode()
        if transport.answered_at is not None:
            # Measure the time since the start with the monotonic clock, in case the host's clock has jumped.
            host_now = self._started[0] + timedelta(seconds=transport.answered_at - self._started[1])
            self._cursor.use_forge_clock(transport.now, host_now)
        if (after := self._cursor.encode()) != before:
            await self._intake.receive((), after)

    async def _named_repositories(self) -> dict[int, Repository]:
        found = {}
        for entry, since in self._cursor.entries.items():
            if not entry.endswith("/*"):
                with collect_errors(self._failures):
                    repository = await self._client.endpoints(entry).repository()
                    await self._names.report_rename(self._intake.receive, entry, repository)
                    found[repository.id] = self._found[repository.full_name, str(repository.id)] = repository
                    self._add_repository(repository, since)
                    # A repository that takes the name later must not bring months of old mentions.
                    self._cursor.entries[entry] = max(since, self._client.transport.now - OVERLAP)
                    self._names.follow(entry, repository)
        return found

    async def _all_repositories(self, named: dict[int, Repository]) -> list[Repository]:
        found, owners = dict(named), [entry for entry in self._cursor.entries if entry.endswith("/*")]
        if owners and time.monotonic() >= self._next_listing:
            with collect_errors(self._failures):
                await self._list(owners)
        for repository_id, position in list(self._cursor.positions.items()):
            if repository_id not in found:
                with collect_errors(self._failures):
                    if (known := await self._still_covered(repository_id, position, owners)) is not None:
                        found[repository_id] = known
                await self._return_to_live()
        return sorted(found.values(), key=lambda repository: repository.id)

    async def _still_covered(self, repository_id: int, position: Position, owners: list[str]) -> Repository | None:
        """Look up a repository that no entry names. It is forgotten unless an `owner/*` covers it."""
        if any(is_under(owner, position.name) for owner in owners):
            if repository := await self._moves(background=True).repository(position.name, str(repository_id)):
                await self._names.report_rename(self._intake.receive, position.name, repository)
                if any(is_under(owner, repository.full_name) for owner in owners):
                    return repository
        elif self._failures:
            # It may be a configured repository whose lookup just failed.
            return None
        if not self._names.has_strays(position.name):
            del self._cursor.positions[repository_id]
            self._scans.pop(repository_id, None)
        return None

    async def _list(self, owners: list[str]) -> None:
        cursor, now = self._cursor, self._client.transport.now
        wait = _LISTING_ROUNDS * self._settings.poll_seconds
        for entry in owners:
            # A repository that appears later is read only from then on, or it could bring months of old mentions.
            since = cursor.entries[entry]
            since = max(since, cursor.listed_at - OVERLAP) if cursor.listed_at else since
            notifying, asked_wait = await notified(self._client, entry, since)
            wait = max(wait, asked_wait)
            for repository in (*await repositories_of(self._client, entry), *notifying):
                self._add_repository(repository, since)
        cursor.listed_at = now
        self._next_listing = time.monotonic() + wait

    def _add_repository(self, repository: Repository, since: datetime) -> None:
        self._cursor.positions.setdefault(repository.id, Position(name=repository.full_name, floor=since, newest=since))

    def _moves(self, *, background: bool = False) -> Moves:
        return Moves(self._client, self._intake, self._names, self._found, background=background)

    async def _read_live(self) -> None:
        moves = self._moves()
        for watched in await self._live():
            await self._follow_move(moves, watched)
        live = await self._live()
        self._names.keep_listening(live)
        heard = [each for each in live if self._names.listens(parse_thread(each.thread))]
        for (name, _), threads in _by_repository(heard).items():
            with collect_errors(self._failures):
                repository = await moves.repository_of(first := next(iter(threads.values())))
                if repository and repository.full_name == name:
                    if not self._names.covers(name):
                        self._add_repository(repository, first.first_sent or first.since)
                    if repository.id in self._cursor.positions:
                        await self._scan(repository).read_live(threads)
                        await self._commit(repository.id)
        self._next_live = time.monotonic() + max(self._settings.poll_seconds, _LIVE_SECONDS)

    async def _live(self) -> list[WatchedThread]:
        """The live Tickets' Threads, followed by the open pull requests of ended Tickets."""
        watched = [each for each in await self._intake.watched() if each.live or each.pull_request]
        return sorted(watched, key=lambda each: not each.live)

    async def _return_to_live(self) -> None:
        if time.monotonic() >= self._next_live:
            await self._commit()
            self._found = {}
            await self._read_live()

    async def _follow_move(self, moves: Moves, watched: WatchedThread) -> None:
        if find_thread(watched.thread) and (key := (watched.thread, watched.moves)) not in self._gone:
            with collect_errors(self._failures):
                # A repository that the bot cannot see may come back, so a live Ticket keeps looking for it.
                if not await moves.follow(watched) and (not watched.live or await moves.repository_of(watched)):
                    self._gone.add(key)

    async def _read_changes(self, scan: RepositoryScan) -> None:
        name = scan.repository.full_name
        with collect_errors(self._failures):
            await scan.list_changes(self._return_to_live)
        if changed := [str(ThreadKey(self._source, name, number)) for number in scan.position.pending]:
            watched = _by_repository(await self._intake.watched(changed, id := str(scan.repository.id)))
            await scan.read_changes(watched[name, None] | watched[name, id], self._return_to_live)
        if "ci" in self._settings.listen:
            await scan.read_default_branch()

    def _scan(self, repository: Repository) -> RepositoryScan:
        if repository.id not in self._scans:
            self._scans[repository.id] = RepositoryScan(
                self._client,
                Translator(self._source, self._settings, repository),
                self._cursor.positions[repository.id],
                self._quiet.get(repository.id, set()),
                self._failures,
                LookupBudget(self._intake),
            )
        return self._scans[repository.id]

    async def _commit(self, only: int | None = None) -> None:
        """Store what the scans have found, together with how far they have read."""
        for repository_id in list(self._scans) if only is None else self._scans.keys() & {only}:
            scan, positions = self._scans[repository_id], self._cursor.positions
            position = scan.position
            if not (scan.arrivals or position != positions[repository_id]):
                continue
            if await self._has_lost_name(scan.repository):
                # It may have read another repository. The next round reads again under the new name.
                del self._scans[repository_id]
            else:
                arrivals = sorted(scan.arrivals, key=lambda arrival: arrival.sent_at or position.start)
                cursor = replace(self._cursor, positions={**positions, repository_id: deepcopy(position)})
                self._failures += (await self._intake.receive(arrivals, cursor.encode())).problems
                self._cursor = cursor
                scan.arrivals.clear()

    async def _has_lost_name(self, repository: Repository) -> bool:
        # If the forge does not answer, what was read is kept: it may hold a stop.
        with suppress(SourceError, Later):
            return (await self._client.endpoints(repository.full_name).repository()).id != repository.id
        return False


def _by_repository(watched: Sequence[WatchedThread]) -> dict[tuple[str, str | None], dict[int, WatchedThread]]:
    """By name and id, and then by number."""
    found: dict[tuple[str, str | None], dict[int, WatchedThread]] = defaultdict(dict)
    for each in watched:
        if (thread := find_thread(each.thread)) and thread.number:
            found[thread.repository, each.place_id][thread.number] = each
    return found
