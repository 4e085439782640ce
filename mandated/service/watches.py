"""The service's side of a forge's Watch: which merges the log lacks, and which status a pull request should have."""

import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Final
from urllib.parse import urlencode

import anyio

from eventlog.arrivals import Arrival, Receipt
from eventlog.instants import instant
from eventlog.masking import masked
from mandated.engine.work.status_check import Clearance, ProposedChange, clearance, work_proposed
from mandated.home.failures import log_failure, logger
from mandated.home.installation import Installation
from mandated.queries.forge_merges import has_merge, with_log_key, work_of
from mandated.queries.health import Condition
from mandated.service.source_intake import SourceIntake
from mandated.service.writer import Writer
from projections.snapshot import Snapshot
from sources.watch_port import ListedPullRequest, OpenPullRequest, Status, StatusState, Watch

_RETRY_SECONDS: Final = 30
_LOOK_SECONDS: Final = 0.2
_LONGEST_REST_SECONDS: Final = 3
_STATUSES: Final[dict[Clearance, tuple[StatusState, str]]] = {
    "left_behind": ("failure", "A restore dropped {}, so it has no Mandate."),
    "stopped": ("failure", "{} was stopped."),
    "requester_removed": ("failure", "The policy no longer admits the request of {}."),
    "unreviewed": ("pending", "{} needs an approval of this commit from someone other than the requester."),
    "reviewed": ("success", "{} has its Mandate, and this commit has an independent review."),
}


class SourceWatch:
    """`appended` gives a number that changes whenever the log grows."""

    def __init__(
        self, writer: Writer, installation: Installation, source: str, watch: Watch, appended: Callable[[], int]
    ) -> None:
        self._writer, self._installation, self._source, self._watch = writer, installation, source, watch
        self._intake = SourceIntake(writer, installation, source, row=f"{source}~watch")
        self._appended = appended
        self._seen: object = None
        self._rest = 0.0
        self._failures: dict[str, str] = {}

    async def run_forever(self) -> None:
        while True:
            try:
                self.report("all", ())
                return await self._watch.run(self)
            except Exception as error:
                self._failures["all"] = log_failure(f"watching the pull requests of {self._source}", error)
            await anyio.sleep(_RETRY_SECONDS)

    async def run_once(self) -> None:
        await self._watch.run_once(self)

    def conditions(self) -> Iterator[Condition]:
        for cause in list(self._failures.values())[:1]:
            message = f"The merges, renames or commit statuses of {self._source} may be out of date."
            advice = "It is retried automatically. `mandated doctor` checks the credentials."
            yield Condition("source_failing", f"{self._source} pull requests", message, advice, cause)

    def report(self, part: str, failures: Sequence[str]) -> None:
        if not failures:
            self._failures.pop(part, None)
            return
        cause = masked(failures[0], self._installation.secrets())
        if part not in self._failures:
            logger.warning("watching the pull requests of %s failed: %s", self._source, cause)
        self._failures[part] = cause

    async def receive(self, arrivals: Sequence[Arrival], cursor: str | None = None) -> Receipt:
        return await self._intake.receive(arrivals, cursor)

    async def cursor(self) -> str | None:
        return await self._intake.cursor()

    async def first_accepted(self) -> datetime | None:
        first = await self._writer.read(lambda state: state.tickets.get("T-1"))
        return datetime.fromisoformat(first.accepted_at) if first else None

    async def unrecorded(self, merged: Sequence[ListedPullRequest]) -> Sequence[bool]:
        def read(state: Snapshot) -> list[bool]:
            listens, pulls = self._installation.listens, [with_log_key(state, pull) for pull in merged]
            return [bool(work_of(state, pull, listens)) and not has_merge(state, pull) for pull in pulls]

        return await self._writer.read(read)

    async def changed(self) -> None:
        # The rest keeps a flood of messages from spending the service's time on statuses.
        await anyio.sleep(max(_LOOK_SECONDS, self._rest))
        while (now := (self._appended(), len(self._writer.stops.waiting))) == self._seen:
            await anyio.sleep(_LOOK_SECONDS)
        self._seen = now

    async def statuses(self, pulls: Sequence[OpenPullRequest]) -> Sequence[Status]:
        began, stopping = time.monotonic(), {stop.ticket or "" for stop in self._writer.stops.waiting}

        def read(state: Snapshot) -> list[Status]:
            state.commits.prefetch(commit for pull in pulls for commit in pull.commits)
            return [self._status(state, with_log_key(state, pull), stopping) for pull in pulls]

        found = await self._writer.read(read)
        self._rest = min(10 * (time.monotonic() - began), _LONGEST_REST_SECONDS)
        return found

    def _status(self, state: Snapshot, pull: OpenPullRequest, stopping: set[str]) -> Status:
        change = ProposedChange(pull.thread, pull.url, pull.head, pull.branch, pull.commits, instant(pull.begun_at))
        if work := work_proposed(state, change, self._installation.listens):
            answer, link = clearance(state, change, work, pull.reviews, stopping)
            result, words = _STATUSES[answer]
            return Status(
                result, words.format(link.ticket), self._why(link.request if link.left_behind else link.ticket)
            )
        if pull.by_bot:
            return Status("pending", "The bot opened it, but the log has no Ticket for it.", self._why(pull.thread))
        # The log gets a push only after the forge has it.
        if getattr(self._installation.config.sources[self._source], "on_pull_request", None) == "commit":
            for id in state.thread(pull.thread).subscribers:
                if state.tickets[id].publishing and state.tickets[id].owns_thread(pull.thread):
                    return Status("pending", f"{id} is publishing its work.", self._why(id))
        return Status("success", "It holds no work of the agent.", self._why(pull.thread), guarded=False)

    def _why(self, subject: str) -> str:
        return f"{self._installation.config.server.public_url}/why?{urlencode({'subject': subject})}"
