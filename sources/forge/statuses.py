"""Keeps the commit status `mandated` on the open pull requests of one repository.

Nothing is queued. Each round compares what the forge shows with what it should show, so a restart loses nothing.
"""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Final

import anyio
from msgspec.structs import replace

from sources.forge.client import Client, Endpoints
from sources.forge.listings import common_fields
from sources.forge.merges import read_reviews
from sources.forge.payloads import Issue, Payload
from sources.forge.refusals import collect_errors, ignore_refusal
from sources.forge.translation import Translator
from sources.forge.watch_memory import WatchMemory
from sources.port import SourceError
from sources.watch_port import STATES, STATUS_NAME, OpenPullRequest, Status, WatchHost

_OTHERS_A_ROUND: Final = 20
"""Hundreds of other people's pull requests must not delay the Tickets' own."""
_OTHERS_READ_AGAIN: Final = 5
"""How many unchanged ones each full round reads, in case someone overwrote their status."""
_DESCRIPTION_CHARACTERS: Final = 140
_UNCHECKED: Final = Status("pending", "It could not be checked yet. The service keeps trying.")
_RETIRED: Final = Status("pending", "No open pull request ended in this commit when it was last checked.")


@dataclass
class _WatchedCommit:
    """A status belongs to a commit, so all pull requests that end in it share one."""

    bases: dict[int, str]
    pulls: list[OpenPullRequest]
    guarded: bool
    settled: bool
    """False while the forge or the log has not caught up with its latest push."""
    read_at: float
    shown: Status | None = None


class RepositoryStatuses:
    def __init__(self, client: Client, translator: Translator, host: WatchHost, memory: WatchMemory) -> None:
        self.translator = translator
        self._client, self._host, self._memory = client, host, memory
        self._heads: dict[str, _WatchedCommit] = {}
        self._writing = anyio.Lock()
        self.has_more = False
        """The latest round left some pull requests for the next."""

    @property
    def is_settled(self) -> bool:
        return all(head.settled for head in self._heads.values())

    @property
    def _api(self) -> Endpoints:
        return self._client.endpoints(self.translator.repository.full_name)

    @property
    def _green(self) -> dict[str, int]:
        return self._memory.green.setdefault(self.translator.repository.id, {})

    async def follow_log(self, failures: list[str]) -> list[str]:
        """Take back each green that the log no longer supports. Returns the commits to read again."""
        wanted = await self._wanted([commit for commit, head in self._heads.items() if head.guarded])
        outdated = [commit for commit, status in wanted.items() if self._is_outdated(commit, status)]
        for commit in outdated:
            async with self._writing:
                # Only a fresh reading of the reviews may turn it green.
                status = (await self._wanted([commit])).get(commit)
                if status and status.state != "success" and self._is_outdated(commit, status):
                    with collect_errors(failures):
                        await self._write(commit, status)
        return [commit for commit in outdated if wanted[commit].state == "success"]

    async def update(
        self,
        asked: Collection[int | str],
        unrecorded_bases: Callable[[], Awaitable[Collection[str]]],
        failures: list[str],
        *,
        full: bool,
    ) -> None:
        """`asked` has the numbers and commits that a webhook named. A `full` round also reads unchanged ones.

        `unrecorded_bases` gives the branches that took a Ticket's merge which the log does not have yet.
        """
        self.has_more = False
        groups: dict[str, list[Issue]] = defaultdict(list)
        # One that is opened meanwhile pushes another onto the next page, which then comes twice.
        for pull in {each.number: each for each in await self._api.all("/pulls", list[Issue], state="open")}.values():
            if pull.head and pull.head.sha:
                groups[pull.head.sha].append(pull)
        self._heads = {commit: head for commit, head in self._heads.items() if commit in groups}
        for commit in self._green.keys() - groups.keys():
            with collect_errors(failures):
                await self._retire(commit)
        unsettled = {commit for commit in groups if commit not in self._heads or not self._heads[commit].settled}
        waiting: Collection[str] | None = None if unsettled else ()
        if unsettled:
            with collect_errors(failures):
                waiting = await unrecorded_bases()
        for commit in await self._due(groups, asked, full=full):
            with collect_errors(failures):
                await self._refresh(commit, groups[commit], waiting if commit in unsettled else ())

    async def _due(self, groups: dict[str, list[Issue]], asked: Collection[int | str], *, full: bool) -> list[str]:
        wanted = await self._wanted(list(self._heads))
        urgent, others, unchanged = list[str](), list[str](), list[str]()
        for commit, pulls in groups.items():
            head = self._heads.get(commit)
            if head is None:
                is_ours = commit in self._green or any(self.translator.is_our_bot(pull.user) for pull in pulls)
                (urgent if is_ours else others).append(commit)
                continue
            has_changed = head.bases != _bases(pulls) or head.shown != wanted[commit] or not head.settled
            if has_changed or (full and head.guarded) or any(each in asked for each in (commit, *head.bases)):
                urgent.append(commit)
            elif full:
                unchanged.append(commit)
        self.has_more = len(others) > _OTHERS_A_ROUND
        unchanged.sort(key=lambda commit: self._heads[commit].read_at)
        return [*urgent, *others[:_OTHERS_A_ROUND], *unchanged[:_OTHERS_READ_AGAIN]]

    async def _refresh(self, commit: str, listed: list[Issue], waiting: Collection[str] | None) -> None:
        """`waiting` is None if it is not known which branches wait for a merge to be recorded."""
        try:
            head = await self._read(commit, listed, waiting)
            async with self._writing:
                self._heads[commit] = head
                current = await self._api.own_status(commit)
                status = (await self._wanted([commit]))[commit]
                if status.state == "success" and status.guarded and commit not in self._green:
                    self._green[commit] = listed[0].number
                    await self._memory.save(self._host)
                if current != replace(status, guarded=True):
                    await self._write(commit, status)
                head.shown = status
        except SourceError:
            if commit in self._green:
                async with self._writing:
                    if known := self._heads.get(commit):
                        known.settled = False
                    await self._write(commit, _UNCHECKED)
            raise

    async def _read(self, commit: str, listed: list[Issue], waiting: Collection[str] | None) -> _WatchedCommit:
        is_ours = any(self.translator.is_our_bot(pull.user) or pull.number in self._green.values() for pull in listed)
        api, pulls = self._client.endpoints(self._api.name, background=not is_ours), []
        for each in listed:
            commits = await api.commits(each)
            times = [each.created_at or api.client.transport.now, *filter(None, (c.written_at for c in commits))]
            fields = common_fields(self.translator, each)
            pulls.append(
                OpenPullRequest(**fields, head=commit, commits=tuple(c.sha for c in commits), begun_at=min(times))
            )
        statuses = await self._host.statuses(pulls)
        for index, (each, status) in enumerate(zip(listed, statuses, strict=True)):
            if status.guarded:
                pulls[index] = replace(pulls[index], reviews=await read_reviews(self._api, each, commit))
        settled = waiting is not None and all(
            pull.branch not in waiting and (commit in pull.commits or not pull.commits) for pull in pulls
        )
        return _WatchedCommit(_bases(listed), pulls, any(each.guarded for each in statuses), settled, time.monotonic())

    async def _wanted(self, commits: Sequence[str]) -> dict[str, Status]:
        heads = {commit: self._heads[commit] for commit in commits if commit in self._heads}
        pulls = [pull for head in heads.values() for pull in head.pulls]
        statuses = iter(await self._host.statuses(pulls) if pulls else ())
        wanted = {}
        for commit, head in heads.items():
            own = {number: next(statuses) for number in head.bases}
            number = min(own, key=lambda each: (STATES.index(own[each].state), not own[each].guarded, each))
            worst = own[number]
            if len(own) > 1 and worst.state != "success":
                worst = replace(worst, description=f"#{number}: {worst.description}")
            if worst.state == "success" and not head.settled:
                worst = replace(_UNCHECKED, link=worst.link)
            wanted[commit] = replace(worst, description=worst.description[:_DESCRIPTION_CHARACTERS])
        return wanted

    def _is_outdated(self, commit: str, status: Status) -> bool:
        return commit in self._heads and self._heads[commit].shown != status

    async def _retire(self, commit: str) -> None:
        """Otherwise reopening its pull request, or pushing the commit again, would bring the old green back."""
        is_merged = False
        with ignore_refusal(404, 410):
            is_merged = (await self._api.pull(self._green[commit])).is_merged
        if not is_merged:
            with ignore_refusal(404, 422):
                await self._write(commit, _RETIRED)
        self._green.pop(commit, None)
        await self._memory.save(self._host)

    async def _write(self, commit: str, status: Status) -> None:
        if head := self._heads.get(commit):
            head.shown = None
        fields = {"context": STATUS_NAME, "state": status.state, "description": status.description}
        link = {"target_url": status.link} if status.link else {}
        await self._api.write("POST", f"/statuses/{commit}", fields | link, Payload)
        if head:
            head.shown = status
        if status.state != "success" and commit in self._green:
            del self._green[commit]
            await self._memory.save(self._host)


def _bases(pulls: Sequence[Issue]) -> dict[int, str]:
    return {pull.number: pull.base.ref if pull.base else "" for pull in pulls}
