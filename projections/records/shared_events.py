"""Where the rare events are that can matter to any Ticket."""

from projections.records.base import Record


class SharedEvent(Record):
    position: int
    type: str
