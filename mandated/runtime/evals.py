"""Feeding the waiting Triggers to the Engine, in batches and in order of arrival."""

from typing import Final

import sqlalchemy as sa

from eventlog.vocabulary import Strength
from mandated.engine.evals import judge
from mandated.runtime.transaction import Transaction
from mandated.runtime.writer import Writer
from projections.tables import LIVE

_BATCH: Final = 2_000

_trigger = LIVE.triggers.c
_QUEUE: Final = (
    sa.select(_trigger.position, _trigger.key, _trigger.thread)
    .where(_trigger.queue.is_not(None), _trigger.position > sa.bindparam("after"))
    .order_by(_trigger.position)
    .limit(_BATCH)
)


class Evals:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.for_model: dict[str, Strength] = {}
        """The lanes whose next candidate needs the model. They are not looked at again until it has answered."""
        self._policy_position = 0

    async def judge(self) -> None:
        """One batch. If it decided anything, another pass follows at once."""
        self._policy_position, found, known = await self._writer.submit(self._judge)
        if not known:
            self.for_model.clear()
        self.for_model |= found

    def _judge(self, state: Transaction) -> tuple[int, dict[str, Strength], bool]:
        known = state.ledger.policy_position == self._policy_position
        found: dict[str, Strength] = {}
        after, start = 0, state.position
        state.triggers.flush()
        while not state.ledger.paused and state.position == start:
            page = state.connection.execute(_QUEUE, {"after": after}).all()
            parked = self.for_model | found if known else found
            keys = [key for _, key, thread in page if thread not in parked]
            state.triggers.prefetch(keys)
            waiting = [state.triggers[key] for key in keys]
            state.threads.prefetch(trigger.thread for trigger in waiting)
            if state.policy(state.ledger.policy).rules:
                state.prefetch_texts(trigger.text for trigger in waiting)
            found |= state.run(judge(state, waiting))
            if len(page) < _BATCH:
                break
            after = page[-1].position
        return state.ledger.policy_position, found, known
