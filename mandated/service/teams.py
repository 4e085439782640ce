"""Reads the forge teams that the policy names: right after it is applied, and then every few minutes."""

import time
from typing import Final

import anyio

from eventlog.instants import Instant
from mandated.engine.state import current_policy
from mandated.engine.teams import expire_teams, record_members, record_unreadable
from mandated.home.installation import Installation
from mandated.home.teams import READS_AT_ONCE, Reading, Team, read_team, teams_in
from mandated.service.jobs import Jobs
from mandated.service.transaction import Transaction
from mandated.service.writer import Writer

_READ_EVERY_SECONDS: Final = 240
"""With the time that a read may take, two reads are at most five minutes apart."""
_RETRY_SECONDS: Final = 60
_RECORD_AGAIN_SECONDS: Final = 10
_LONGEST_HOLD_SECONDS: Final = 30


async def record_reading(
    writer: Writer, source: str, team: str, found: Reading, last_read: Instant | None = None
) -> None:
    if isinstance(found, str):
        await writer.submit(lambda state: state.run(record_unreadable(state, source, team, found)))
    else:
        await writer.submit(lambda state: state.run(record_members(state, source, team, found, last_read)))


class TeamReader:
    def __init__(self, writer: Writer, installation: Installation, jobs: Jobs) -> None:
        self._writer, self._installation, self._jobs = writer, installation, jobs
        self._applied: tuple[int, int] | None = None
        self._due: dict[Team, float] = {}
        self._unread: set[Team] = set()
        """The teams that this process has recorded no read of yet."""
        self._last_read: dict[Team, Instant] = {}
        self._hold_until = 0.0
        self._slots = {name: anyio.Semaphore(READS_AT_ONCE) for name in installation.config.sources}
        self._ready = {name: anyio.Event() for name in installation.config.sources}

    async def wait_for_first_reads(self, source: str) -> None:
        """Messages are routed as they arrive. Those from while the service was down must meet today's teams."""
        with anyio.move_on_after(_LONGEST_HOLD_SECONDS):
            await self._ready[source].wait()

    def holds_judging(self, state: Transaction) -> bool:
        """A member's request must not be refused, nor a former member's accepted, because the read was slower."""
        # A policy can be applied in the middle of a pass, after `plan` has looked.
        unplanned = self._applied is None or self._applied[0] != state.global_state.policy_position
        if unplanned and any(team not in self._due for team in teams_in(self._installation, current_policy(state))):
            return True
        return bool(self._unread) and time.monotonic() < self._hold_until

    def plan(self, state: Transaction) -> None:
        state.run(expire_teams(state))
        if (applied := (state.global_state.policy_position, self._writer.applies)) == self._applied:
            return
        teams = teams_in(self._installation, current_policy(state))
        if new := set(teams) - self._due.keys():
            self._hold_until = time.monotonic() + _LONGEST_HOLD_SECONDS
        self._applied, self._unread, self._due = applied, self._unread & {*teams} | new, dict.fromkeys(teams, 0.0)

    def start(self) -> None:
        now = time.monotonic()
        for source in sorted(self._ready.keys() - {source for source, _ in self._unread}):
            self._ready[source].set()
        for team in [team for team, due in self._due.items() if due <= now]:
            if (job := "reading the team {1} of {0}".format(*team)) not in self._jobs:
                self._due[team] = now + _READ_EVERY_SECONDS
                self._jobs.start(job, self._read, *team)

    async def _read(self, source: str, team: str) -> None:
        try:
            async with self._slots[source]:
                began = self._writer.clock.now()
                found = await read_team(self._installation, source, team)
            await record_reading(self._writer, source, team, found, self._last_read.get((source, team)))
            if isinstance(found, str):
                self._read_again_soon((source, team))
            else:
                self._last_read[source, team] = began
        except Exception:
            # It was not recorded. Judging may still be waiting for it, and not for long.
            self._read_again_soon((source, team), _RECORD_AGAIN_SECONDS if (source, team) in self._unread else None)
            raise
        self._unread = self._unread - {(source, team)}

    def _read_again_soon(self, team: Team, seconds: float | None = None) -> None:
        if team in self._due:
            self._due[team] = min(self._due[team], time.monotonic() + (seconds or _RETRY_SECONDS))
