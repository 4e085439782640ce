"""The rule that a stop goes ahead of everything else that the service does."""

from collections.abc import Callable, Generator
from typing import Concatenate, Final, ParamSpec, TypeVar

import anyio

from eventlog.events import Event
from mandated.engine.intake.stops import decide_stops
from mandated.engine.state import State
from mandated.service.transaction import Transaction
from mandated.service.writer import Unwritable, Writer

T = TypeVar("T")
P = ParamSpec("P")
_Decision = Callable[Concatenate[State, P], Generator[Event, None, T]]

_RETRY_SECONDS: Final = 2


def stops_first(command: Callable[[Transaction], T]) -> Callable[[Transaction], T]:
    """The same command, except that it first decides the stop messages that wait."""

    def run(state: Transaction) -> T:
        state.run(decide_stops(state))
        return command(state)

    return run


class StopsFirstWriter:
    """The only writer that passes, model calls, effects and agents get, so none of them can overtake a stop.

    Storing messages and carrying out a person's command use the plain `Writer`: `ingest` alone decides nothing.
    """

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.stops, self.clock = writer.stops, writer.clock

    async def submit(self, command: Callable[[Transaction], T]) -> T:
        return await self._writer.submit(stops_first(command))

    async def decide(self, decision: _Decision[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run one of the Engine's decisions."""
        return await self.submit(lambda state: state.run(decision(state, *args, **kwargs)))

    async def decide_with_retry(self, decision: _Decision[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.submit_with_retry(lambda state: state.run(decision(state, *args, **kwargs)))

    async def submit_with_retry(self, command: Callable[[Transaction], T]) -> T:
        """For a result that nobody would send again. It retries for as long as the log cannot be written."""
        while True:
            try:
                return await self.submit(command)
            except Unwritable:
                await anyio.sleep(_RETRY_SECONDS)
