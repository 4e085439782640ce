"""The `Watch` of a Source: finds the merges and renames that nothing else brings, and keeps the commit status."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Final

import anyio

from eventlog.untrusted import BadInput, parse
from sources.forge import listings
from sources.forge.client import Client
from sources.forge.cursor import OVERLAP
from sources.forge.discovery import of_entry
from sources.forge.merges import merge_notice
from sources.forge.moves import find_repository
from sources.forge.names import RepositoryNames
from sources.forge.payloads import Payload, Repository, User
from sources.forge.refusals import collect_errors, ignore_refusal
from sources.forge.statuses import RepositoryStatuses
from sources.forge.translation import Translator
from sources.forge.watch_memory import WatchMemory
from sources.port import Later
from sources.watch_port import STATUS_NAME, PullRequestList, WatchHost

_STATUS_SECONDS: Final = 30
"""Between two full rounds, if polling is off. Gitea sends no webhook when a review is dismissed."""
_MERGES_SECONDS: Final = 600
_NAMES_SECONDS: Final = 60
_RETRY_SECONDS: Final = 30
_FIRST_RETRY_SECONDS: Final = 0.5
_LISTING_SECONDS: Final = 120
_CLOCKS_DIFFER: Final = timedelta(days=1)


class _Numbered(Payload, frozen=True):
    number: int = 0


class _Hint(Payload, frozen=True):
    repository: Repository
    sender: User | None = None
    pull_request: _Numbered | None = None
    sha: str = ""
    context: str = ""


class ForgeWatch:
    def __init__(self, source: str, client: Client, names: RepositoryNames) -> None:
        self._source, self._client, self._settings = source, client, client.settings
        self._names = names
        self._repositories_changed: anyio.Event | None = None
        self._memory = WatchMemory()
        self._repositories: dict[str, list[Repository]] = {}
        self._listed_at, self._name_changes = -math.inf, 0
        self._statuses: dict[int, RepositoryStatuses] = {}
        self._asked: dict[int, set[int | str]] = {}
        """By repository id, the numbers and commits to read again."""
        self._woken: anyio.Event | None = None
        self._polled_to: datetime | None = None
        self._host: WatchHost | None = None
        self._merge_unread: anyio.Event | None = None

    def polled(self, until: datetime) -> None:
        """Polling has read every message from before this time."""
        self._polled_to = until

    def webhook(self, event: str, body: bytes) -> None:
        """A webhook only says where to look. The status is always worked out from the API's answers."""
        if event == "repository" and self._repositories_changed:
            self._repositories_changed.set()
        if not self._settings.status_check or (event != "status" and not event.startswith("pull_request")):
            return
        with suppress(BadInput):
            hint = parse(body, _Hint)
            is_bots = hint.sender is not None and self._settings.is_bot(hint.sender.login)
            if hint.pull_request:
                self._ask(hint.repository.id, hint.pull_request.number)
            elif hint.context.lower() == STATUS_NAME and not is_bots:
                self._ask(hint.repository.id, hint.sha)

    def published(self, repository: Repository, number: int) -> None:
        if self._settings.status_check:
            self._ask(repository.id, number)

    async def read_later(self, repository: Repository, number: int) -> bool:
        """Take over a merge whose facts cannot be read now. False if the Watch is not running."""
        if self._host is None:
            return False
        self._memory.unread_merges.add((repository.full_name, repository.id, number))
        await self._memory.save(self._host)
        if self._merge_unread:
            self._merge_unread.set()
        return True

    async def list_all(self, more_places: Sequence[str], former_places: Sequence[str]) -> Sequence[PullRequestList]:
        return await listings.list_all(self._source, self._client, more_places, former_places)

    async def run(self, host: WatchHost) -> None:
        self._memory, self._statuses = await WatchMemory.load(host), {}
        self._host = host
        async with anyio.create_task_group() as group:
            group.start_soon(self._find_merges, host)
            if self._memory.unread_merges or not self._settings.poll_seconds:
                group.start_soon(self._read_merges, host)
            if not self._settings.poll_seconds:
                group.start_soon(self._follow_names, host)
            if self._settings.status_check:
                group.start_soon(self._follow_forge, host)
                group.start_soon(self._follow_log, host)

    async def run_once(self, host: WatchHost) -> None:
        if self._settings.status_check:
            self._memory, self._statuses = await WatchMemory.load(host), {}
            failed = await self._round(host, {}, full=True)
            while not failed and any(each.has_more for each in self._statuses.values()):
                failed = await self._round(host, {}, full=False)

    def _ask(self, repository_id: int, *subjects: int | str) -> None:
        self._asked.setdefault(repository_id, set()).update(subjects)
        if self._woken:
            self._woken.set()

    async def _follow_forge(self, host: WatchHost) -> None:
        next_full, retry = 0.0, _FIRST_RETRY_SECONDS
        while True:
            self._woken, asked, self._asked = anyio.Event(), self._asked, {}
            is_full = time.monotonic() >= next_full
            failed = await self._round(host, asked, full=is_full)
            if is_full:
                next_full = time.monotonic() + (self._settings.poll_seconds or _STATUS_SECONDS)
            if not failed and any(each.has_more for each in self._statuses.values()):
                continue
            wait = next_full - time.monotonic()
            if failed or not all(each.is_settled for each in self._statuses.values()):
                wait, retry = min(wait, retry), min(retry * 2, _RETRY_SECONDS)
                # What was asked for may not have been done.
                for id, subjects in asked.items() if failed else ():
                    self._asked.setdefault(id, set()).update(subjects)
            else:
                retry = _FIRST_RETRY_SECONDS
            with anyio.move_on_after(wait):
                await self._woken.wait()

    async def _round(self, host: WatchHost, asked: dict[int, set[int | str]], *, full: bool) -> bool:
        """Returns whether anything failed."""
        with _reporting(host, "statuses") as failures:
            for translator in await self._translators(failures):
                id = translator.repository.id
                if id not in self._statuses:
                    self._statuses[id] = RepositoryStatuses(self._client, translator, host, self._memory)
                statuses = self._statuses[id]
                statuses.translator = translator
                if full or id in asked or statuses.has_more or not statuses.is_settled:
                    unrecorded = partial(self._record_missed, host, translator)
                    with collect_errors(failures):
                        await statuses.update(asked.get(id, set()), unrecorded, failures, full=full)
        if failures:
            # The cause may be that a name leads to another repository now.
            self._listed_at = -math.inf
        return bool(failures)

    async def _follow_log(self, host: WatchHost) -> None:
        """It runs beside the rounds, so that a stop need not wait for one to end."""
        while True:
            with _reporting(host, "stops") as failures:
                for id, statuses in list(self._statuses.items()):
                    if commits := await statuses.follow_log(failures):
                        self._ask(id, *commits)
            with anyio.move_on_after(_RETRY_SECONDS if failures else math.inf):
                await host.changed()

    async def _follow_names(self, host: WatchHost) -> None:
        """Gitea sends no webhook for a rename, and GitHub's can be lost."""
        while True:
            self._repositories_changed = anyio.Event()
            with _reporting(host, "names") as failures:
                for entry in self._settings.repositories:
                    with collect_errors(failures):
                        await self._report_names(host, entry)
            with anyio.move_on_after(_RETRY_SECONDS if failures else _NAMES_SECONDS):
                await self._repositories_changed.wait()

    async def _report_names(self, host: WatchHost, entry: str) -> None:
        await self._client.identify()
        began, found = self._client.transport.time_now(), await of_entry(self._client, entry)
        if not entry.endswith("/*"):
            await self._names.report_rename(host.receive, entry, found[0])
            self._names.follow(entry, found[0])
        await self._names.report(host.receive, found, began)

    async def _read_merges(self, host: WatchHost) -> None:
        retry = _FIRST_RETRY_SECONDS
        while True:
            self._merge_unread = anyio.Event()
            with _reporting(host, "unread merges") as failures:
                for name, id, number in sorted(self._memory.unread_merges):
                    with collect_errors(failures):
                        if repository := await find_repository(self._client.endpoints(name), str(id)):
                            api = self._client.endpoints(repository.full_name)
                            translator = Translator(self._source, self._settings, repository)
                            with ignore_refusal(404, 410):
                                await host.receive([await merge_notice(api, translator, await api.pull(number), None)])
                        self._memory.unread_merges.discard((name, id, number))
                        await self._memory.save(host)
            with anyio.move_on_after(retry if failures else math.inf):
                await self._merge_unread.wait()
            retry = min(retry * 2, _RETRY_SECONDS) if failures else _FIRST_RETRY_SECONDS

    async def _find_merges(self, host: WatchHost) -> None:
        """Polling begins when a repository is added to a Source, and a webhook that was lost never comes again."""
        polls = self._settings.poll_seconds
        while polls and self._polled_to is None:
            await anyio.sleep(min(polls, 1))
        while True:
            waiting = set()
            with _reporting(host, "merges") as failures:
                for translator in await self._translators(failures) if await host.first_accepted() else ():
                    with collect_errors(failures):
                        waiting |= await self._record_missed(host, translator, background=True)
            if polls and not (failures or waiting):
                return
            await anyio.sleep(_RETRY_SECONDS if failures or waiting else _MERGES_SECONDS)

    async def _record_missed(self, host: WatchHost, translator: Translator, *, background: bool = False) -> set[str]:
        """Returns the base branches of the merges that are left to polling."""
        if (first := await host.first_accepted()) is None:
            return set()
        repository, read_to = translator.repository, self._memory.merges_read_to
        api, began = self._client.endpoints(repository.full_name, background=background), self._client.transport.now
        since = read_to[repository.id] - OVERLAP if repository.id in read_to else first - _CLOCKS_DIFFER
        merged = [pull for pull in await listings.closed_since(api, min(since, began)) if pull.is_merged][::-1]
        lacking = await host.unrecorded([listings.listed(translator, pull) for pull in merged]) if merged else ()
        waiting = set()
        for pull in (pull for pull, lacks in zip(merged, lacking, strict=True) if lacks):
            # A stop that was written before the merge has to reach the log first.
            is_polled = self._polled_to and (pull.merged_at or began) < self._polled_to
            if self._settings.poll_seconds and not is_polled:
                waiting.add(pull.base.ref if pull.base else "")
            else:
                await host.receive([await merge_notice(api, translator, await api.pull(pull.number), None)])
        if not waiting and began - since > 2 * OVERLAP:
            read_to[repository.id] = began
            await self._memory.save(host)
        return waiting

    async def _translators(self, failures: list[str]) -> list[Translator]:
        """One for each repository that has pull requests. One that cannot be looked up stays as it was last seen."""
        is_due = time.monotonic() - self._listed_at > _LISTING_SECONDS or self._name_changes != self._names.changes
        if is_due:
            self._listed_at, self._name_changes = time.monotonic(), self._names.changes
        for entry in self._settings.repositories:
            if is_due or entry not in self._repositories:
                with collect_errors(failures):
                    self._repositories[entry] = await of_entry(self._client, entry)
        found = {each.id: each for listed in self._repositories.values() for each in listed}
        usable = (each for each in found.values() if each.has_pull_requests and not each.archived)
        return [Translator(self._source, self._settings, each) for each in usable]


@contextmanager
def _reporting(host: WatchHost, part: str) -> Iterator[list[str]]:
    failures: list[str] = []
    try:
        with collect_errors(failures):
            yield failures
    except Later as later:
        failures.append(f"the forge's rate limit is reached; {later}")
    host.report(part, failures)
