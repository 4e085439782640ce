"""Which messages are worth further requests to GitHub. Anyone can write many, and listed people must not wait."""

from collections.abc import Sequence
from typing import Final

from sources.github.conversation import Said
from sources.github.payloads import Review
from sources.port import Intake, Standing

_SPARE_ISSUES: Final = 3


class Lookups:
    """For one round in one repository."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._spare = _SPARE_ISSUES

    async def standing(self, news: Sequence[Said]) -> Sequence[Standing]:
        return await self._intake.standing([item.arrival for item in news])

    def can_spare(self, ignored: Sequence[Said]) -> bool:
        """A changed text loses its sender unless it is looked up. An operator may want to list that sender."""
        changed = any(isinstance(item.written, Review) or item.written.updated_at != item.at for item in ignored)
        self._spare -= changed
        return changed and self._spare >= 0
