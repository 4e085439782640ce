"""Filling the search index, in batches between the writer's other commands."""

from typing import Final

from eventlog.instants import Instant, seconds_between
from mandated.home.failures import log_failure
from mandated.service.jobs import Jobs
from mandated.service.transaction import Transaction
from mandated.service.writer import Writer
from projections.search_index import index_batch

_EVENTS_BEHIND: Final = 1_500
_SECONDS_BEHIND: Final = 5


async def catch_up_index(writer: Writer) -> None:
    """A failure is only logged. A search reads what the index lacks, and other work must not fail because of it."""

    def step(state: Transaction) -> bool:
        state.flush_log()
        return index_batch(state.connection)

    try:
        while await writer.submit(step):
            pass
    except Exception as error:
        log_failure("filling the search index", error)


class Indexer:
    """Lets messages gather first, since a batch of one costs nearly as much as one of a hundred."""

    def __init__(self, writer: Writer, jobs: Jobs) -> None:
        self._writer, self._jobs = writer, jobs
        self._position = self._started_at_position = 0
        self._behind_since: Instant | None = None
        self._due = False

    def plan(self, state: Transaction) -> None:
        self._position = state.position
        if behind := self._position - self._started_at_position:
            self._behind_since = min(self._behind_since or state.now, state.now)
            self._due = behind >= _EVENTS_BEHIND or seconds_between(self._behind_since, state.now) >= _SECONDS_BEHIND

    def start_if_due(self) -> None:
        if self._due and "indexing" not in self._jobs:
            self._started_at_position, self._behind_since, self._due = self._position, None, False
            self._jobs.start("indexing", catch_up_index, self._writer)
