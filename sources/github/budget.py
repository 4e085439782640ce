"""Limits the requests spent on messages that the policy ignores, so that strangers cannot delay listed people."""

from collections.abc import Sequence
from typing import Final

from sources.github.conversation import TimelineItem
from sources.github.payloads import Review
from sources.port import Intake, Standing

_MAX_IGNORED_ISSUES: Final = 3


class LookupBudget:
    """For one round in one repository."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._left = _MAX_IGNORED_ISSUES

    async def standing(self, items: Sequence[TimelineItem]) -> Sequence[Standing]:
        return await self._intake.standing([item.arrival for item in items])

    def spend_on(self, ignored: Sequence[TimelineItem]) -> bool:
        """Whether to look up these texts. An edited one otherwise loses its sender, whom an operator may list."""
        changed = any(isinstance(item.written, Review) or item.written.updated_at != item.at for item in ignored)
        self._left -= changed
        return changed and self._left >= 0
