"""What the referee knows of each Thread, Trigger and Ticket."""

from dataclasses import dataclass, field

from tests.simulation.gate_model import Admission, Standing


@dataclass(eq=False)
class Thread:
    owned_since: float = float("inf")
    owners: set = field(default_factory=set)
    last_ticket: int = 0
    last_stop: int = 0
    moved_in: int = 0
    place: str | None = None
    """Only where its name does not say."""


@dataclass(eq=False)
class Trigger:
    position: int
    said: object
    """The Arrival, as the simulated person wrote it."""
    stop: bool
    backfilled: bool
    waiting: bool
    arrived_at: float
    transaction: int
    waits_since: int
    """The transaction that last put it in the queue."""
    settled: int = 0
    """The position at which it last left the queue."""
    decided: bool = False
    stopped_work: bool = False
    reason: str | None = None
    owners: set = field(default_factory=set)

    @property
    def source(self):
        return self.said.key.partition(":")[0]


@dataclass
class Ticket:
    request: Trigger
    standing: Standing
    admission: Admission
    places: tuple
    """Those of the request and the work, when it was accepted."""
    rules: list | None = None
    """None until its Mandate is issued."""
    outcome: str | None = None
    stopped_at: float | None = None
    wants_publishing: bool = False
    pushed_in: int = 0
    turn: list | None = None
    undelivered: set = field(default_factory=set)
    owned: set = field(default_factory=set)
