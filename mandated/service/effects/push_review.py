"""The last check before a push: commits that touch guarded paths go out only with their approvals."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import anyio

from executors.port import PlannedPush
from mandated.engine.authority.places import places_of
from mandated.engine.state import current_policy
from mandated.engine.work.approvals import Guards, Inspection, guards_at, hold, may_push, touches_of
from mandated.engine.work.publishing import Push, start_push, still_wanted
from mandated.service.stops_first import StopsFirstWriter
from mandated.service.transaction import Transaction


@dataclass
class PushReview:
    writer: StopsFirstWriter
    ticket: str
    request: int
    commit: str | None
    may_go_out: Callable[[Callable[[Transaction], bool]], Awaitable[bool]]
    """Asks whether the work is still wanted and whether a condition holds, in one transaction."""
    mask: Callable[[str], str]
    branch: str
    push: Push

    async def allows(self, push: PlannedPush) -> bool:
        """Git works outside the transaction. If the policy changes meanwhile, the push is inspected again."""
        id = self.ticket
        while guarded := await self.writer.submit(self._guarded):
            places, guards = guarded
            touches = await anyio.to_thread.run_sync(touches_of, guards, await push.changes()) if guards else []
            found = Inspection(push.tip, places, guards, touches)
            if await self.may_go_out(lambda state: may_push(state, id, found)):  # noqa: B023
                return True
            if touches:
                await push.keep()
                diff = self.mask(await push.diff(found.paths, found.detours))
                if await self.writer.decide(hold, id, self.request, found, diff):
                    break
        return False

    async def starting(self, commits: Sequence[str], files: str | None) -> None:
        push = self.push._replace(files=files and self.mask(files))
        await self.writer.decide(start_push, self.ticket, self.branch, commits, push)

    def _guarded(self, state: Transaction) -> tuple[tuple[str, ...], Guards] | None:
        if not still_wanted(state, self.ticket, self.request) or self.ticket in self.writer.stops:
            return None
        places = places_of(state, state.tickets[self.ticket])
        return places, guards_at(current_policy(state), places)
