"""Asks a Source for the members of a forge's team."""

from collections.abc import Iterable
from typing import Final

import anyio

from eventlog.masking import masked
from eventlog.places import forge_teams
from eventlog.policy import Policy
from mandated.home.failures import log_failure
from mandated.home.installation import Installation
from sources.port import Later, SourceError

READS_AT_ONCE: Final = 8
_TIMEOUT_SECONDS: Final = 30
_CAUSE_CHARACTERS: Final = 500

Team = tuple[str, str]
"""A Source, and a team of its forge."""
Reading = dict[str, str] | str
"""The logins by account id, or why they cannot be read."""


async def read_team(installation: Installation, source: str, team: str) -> Reading:
    try:
        with anyio.fail_after(_TIMEOUT_SECONDS):
            return dict(await installation.sources[source].team_members(team.removeprefix("@")))
    except TimeoutError:
        cause = f"the forge gave no answer within {_TIMEOUT_SECONDS} s"
    except Later as error:
        cause = f"the forge's rate limit is used up; {error}"
    except SourceError as error:
        cause = str(error)
    except Exception as error:
        cause = log_failure(f"reading the team {team} of {source}", error)
    return masked(cause, installation.secrets())[:_CAUSE_CHARACTERS]


def teams_in(installation: Installation, policy: Policy) -> list[Team]:
    return [(source, team) for source in installation.config.sources for team in sorted(forge_teams(policy, source))]


async def read_teams(installation: Installation, teams: Iterable[Team]) -> dict[Team, Reading]:
    found, slots = dict[Team, Reading](), anyio.Semaphore(READS_AT_ONCE)

    async def read(team: Team) -> None:
        async with slots:
            found[team] = await read_team(installation, *team)

    async with anyio.create_task_group() as reads:
        for team in set(teams):
            reads.start_soon(read, team)
    return dict(sorted(found.items()))
