"""Reads the forge teams that the policy names: right after it is applied, and then every few minutes."""

import time
from typing import Final

import anyio

from eventlog.masking import masked
from eventlog.places import forge_teams
from mandated.engine.state import current_policy
from mandated.engine.teams import expire_teams, record_members, record_unreadable
from mandated.home.failures import log_failure
from mandated.home.installation import Installation
from mandated.service.jobs import Jobs
from mandated.service.transaction import Transaction
from mandated.service.writer import Writer
from sources.port import Later, SourceError

_READ_EVERY_SECONDS: Final = 240
"""With the time that a read may take, two reads are at most five minutes apart."""
_RETRY_SECONDS: Final = 60
_TIMEOUT_SECONDS: Final = 30
_LONGEST_HOLD_SECONDS: Final = 30
_READS_AT_ONCE: Final = 8
_CAUSE_CHARACTERS: Final = 500

Team = tuple[str, str]
"""A Source, and a team of its forge."""


class TeamReader:
    def __init__(self, writer: Writer, installation: Installation, jobs: Jobs) -> None:
        self._writer, self._installation, self._jobs = writer, installation, jobs
        self._applied: tuple[int, int] | None = None
        self._due: dict[Team, float] = {}
        self._unread: set[Team] = set()
        """The teams that this process has not tried to read yet."""
        self._hold_until = 0.0
        self._slots = {name: anyio.Semaphore(_READS_AT_ONCE) for name in installation.config.sources}

    @property
    def holds_judging(self) -> bool:
        """A member's request must not be refused, nor a former member's accepted, because the read was slower."""
        return bool(self._unread) and time.monotonic() < self._hold_until

    def plan(self, state: Transaction) -> None:
        state.run(expire_teams(state))
        if (applied := (state.global_state.policy_position, self._writer.applies)) == self._applied:
            return
        policy = current_policy(state)
        teams = [(source, team) for source in self._slots for team in sorted(forge_teams(policy, source))]
        if new := set(teams) - self._due.keys():
            self._hold_until = time.monotonic() + _LONGEST_HOLD_SECONDS
        self._applied, self._unread, self._due = applied, self._unread & {*teams} | new, dict.fromkeys(teams, 0.0)

    def start(self) -> None:
        now = time.monotonic()
        for team in [team for team, due in self._due.items() if due <= now]:
            if (job := "reading the team {1} of {0}".format(*team)) not in self._jobs:
                self._due[team] = now + _READ_EVERY_SECONDS
                self._jobs.start(job, self._read, *team)

    async def _read(self, source: str, team: str) -> None:
        try:
            found = await self._members(source, team)
            if isinstance(found, str):
                cause = masked(found, self._installation.secrets())[:_CAUSE_CHARACTERS]
                await self._writer.submit(lambda state: state.run(record_unreadable(state, source, team, cause)))
                self._read_again_soon((source, team))
            else:
                await self._writer.submit(lambda state: state.run(record_members(state, source, team, found)))
        except Exception:
            self._read_again_soon((source, team))
            raise
        finally:
            self._unread = self._unread - {(source, team)}

    async def _members(self, source: str, team: str) -> dict[str, str] | str:
        """The members, or why they cannot be read."""
        try:
            async with self._slots[source]:
                with anyio.fail_after(_TIMEOUT_SECONDS):
                    return dict(await self._installation.sources[source].team_members(team.removeprefix("@")))
        except TimeoutError:
            return f"the forge gave no answer within {_TIMEOUT_SECONDS} s"
        except Later as error:
            return f"the forge's rate limit is used up; {error}"
        except SourceError as error:
            return str(error)
        except Exception as error:
            return log_failure(f"reading the team {team} of {source}", error)

    def _read_again_soon(self, team: Team) -> None:
        if team in self._due:
            self._due[team] = min(self._due[team], time.monotonic() + _RETRY_SECONDS)
