"""The Triggers that wait to be judged, oldest first."""

from typing import Final

import sqlalchemy as sa

from projections.records import Trigger
from projections.snapshot import Snapshot
from projections.tables import LIVE

_trigger = LIVE.triggers.c
_OLDEST: Final = LIVE.triggers.select.order_by(_trigger.position).limit(sa.bindparam("limit"))
_LIVE: Final = _OLDEST.where(_trigger.queue.is_not(None), _trigger.position > sa.bindparam("after"))
_is_history = _trigger.unjudged_history == sa.true()
_HISTORY: Final = _OLDEST.where(_is_history)


def waiting_after(state: Snapshot, position: int, limit: int) -> list[Trigger]:
    return state.triggers.find(_LIVE, {"after": position, "limit": limit})


def waiting_history(state: Snapshot, limit: int) -> list[Trigger]:
    return state.triggers.find(_HISTORY, {"limit": limit})


def count_waiting_history(state: Snapshot) -> int:
    state.triggers.flush()
    return state.connection.scalar(sa.select(sa.func.count()).where(_is_history)) or 0
