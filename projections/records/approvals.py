"""What a Ticket remembers about approvals."""

import msgspec

from eventlog.events import Need
from projections.records.base import Record
from projections.records.cutoffs import Cutoff


class HeldWork(Record):
    """It stays after the last approval, until it is published."""

    commit: str
    position: int
    """Of the event that held it."""
    request: int
    """The position of the request to publish it."""
    policy: str
    places: tuple[str, ...]
    needs: tuple[Need, ...]
    rejected: dict[str, Cutoff] = msgspec.field(default_factory=dict)
    """By account, when the latest rejection was written. An approval from that account removes it."""


class Grant(Record):
    """One person's approval under one rule."""

    need: Need
    commit: str
    trigger: str
    account: str
