"""The two long loops of `backfill`. Each round is a command of its own, so that others get in between."""

import time
from contextlib import aclosing
from datetime import datetime

import anyio
import anyio.to_thread
import msgspec

from eventlog.arrivals import Receipt
from eventlog.instants import Instant
from mandated.cli.terminal import progress_bar, warn
from mandated.commands import control
from mandated.commands.requests import HistoryCursor, JudgeHistory, Receive
from mandated.engine.state import Person
from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.queries.times import parse_time
from mandated.service.backfill import Step
from sources.port import Later, Source


class _Bookmark(msgspec.Struct):
    asked: str
    """`--since` as it was typed: `90d` names another instant each time, and is still the same job."""
    since: Instant
    cursor: str | None = None


def store_past(installation: Installation, source: Source, asked: str, by: Person) -> Receipt:
    home, receipt, bookmark = installation.home, Receipt(), _Bookmark(asked, parse_time(asked))
    if saved := control.send(home, HistoryCursor(source=source.name)):
        earlier = msgspec.json.decode(saved, type=_Bookmark)
        if earlier.asked == asked or earlier.since == bookmark.since:
            bookmark = earlier

    async def read_on() -> None:
        since, start = datetime.fromisoformat(bookmark.since), bookmark.cursor
        async for arrivals, reached in source.past(since, start):
            bookmark.cursor = reached
            cursor = msgspec.json.encode(bookmark).decode()
            page = Receive(source=source.name, arrivals=list(arrivals), history=True, cursor=cursor, person=by)
            receipt.add(Receipt(**await anyio.to_thread.run_sync(control.send, home, page)))
            advance(receipt.stored + receipt.duplicates, None)

    async def read() -> None:
        async with aclosing(installation):
            while True:
                try:
                    return await read_on()
                except Later as later:
                    warn(f"{source.name} limits the rate of requests; going on in {later.seconds:.0f} s")
                    await anyio.sleep(later.seconds)

    with progress_bar("Reading") as advance:
        anyio.run(read)
    return receipt


def forget_bookmark(home: Home, source: Source, by: Person) -> None:
    """The job is done, so the same command reads afresh and finds what was written since."""
    control.send(home, Receive(source=source.name, arrivals=[], history=True, cursor="", person=by))


def judge_all(home: Home) -> Step:
    """The last step, with the Decisions of all. It has an obstacle if Triggers still wait."""
    decided = 0
    with progress_bar("Judging") as advance:
        while True:
            step = Step(**control.send(home, JudgeHistory()))
            step.decided = decided = decided + step.decided
            advance(decided, decided + step.waiting)
            if step.obstacle or not step.waiting:
                return step
            time.sleep(step.rest)


def obstacle_in_words(step: Step) -> str:
    if step.obstacle == "paused":
        return "the service is paused until `mandated resume`"
    if step.obstacle == "daily_limit":
        return "the rest of today's model calls are kept for live messages; wait a day, or raise calls_per_day"
    return f"the model keeps failing ({step.problem})"
