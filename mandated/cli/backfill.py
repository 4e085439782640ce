"""`backfill`. Each round of its two loops is a separate command, so that other commands can run in between."""

import os
import time
from contextlib import aclosing
from datetime import datetime
from pathlib import Path
from typing import Annotated

import anyio
import anyio.to_thread
import msgspec
from cyclopts import Parameter

from eventlog.arrivals import Receipt
from eventlog.instants import Instant
from mandated.cli.file_input import describe, store_file
from mandated.cli.file_options import NO_FLAGS, FileFlags
from mandated.cli.options import AsJson, Home, Reason, SourceName, person
from mandated.cli.terminal import UsageError, complain, print_result, progress_bar, warn
from mandated.commands import control
from mandated.commands.requests import HistoryCursor, JudgeHistory, Receive
from mandated.engine.state import Person, Refused
from mandated.home.installation import Installation
from mandated.queries.filters import parse_time
from mandated.queries.printable import counted
from mandated.service.backfill import BackfillStep
from sources.port import Later, Source


class _SavedBackfill(msgspec.Struct):
    asked: str
    """`--since` as it was typed: `90d` means a different time on each run, but is still the same job."""
    since: Instant
    cursor: str | None = None


def backfill(
    file: Annotated[
        Path | None, Parameter(help="As for `ingest`. Without it, the Source is read.", allow_leading_hyphen=True)
    ] = None,
    /,
    *,
    source: SourceName = None,
    since: Annotated[
        str | None, Parameter(help="Read the Source's history from this time: 2026-03-01, or 90d.")
    ] = None,
    flags: FileFlags = NO_FLAGS,
    reason: Reason = None,
    as_json: AsJson = False,
    home: Home,
) -> int:
    """Judge history as in observe mode: each message alone, with no Ticket and no reply.

    After an interruption, the same command continues where it stopped.
    """
    if (file is None) == (since is None):
        raise UsageError("give either a file, or --since to read the Source's history")
    installation = Installation(home, os.environ)
    reader = installation.source(source)
    with home.snapshot() as state:
        # History is judged only once, so it must not be spent on a policy that can admit none of it.
        if reader.name not in state.policy_in_force.sources:
            raise Refused(f"the policy in force has no [sources.{reader.name}]; `mandated policy apply` one first")
    if file:
        with control.sender(home) as send:
            receipt = store_file(file, flags.options(file, history=True), reader, send, reason)
    else:
        receipt = _store_past(installation, reader, since or "", person(reason))
    judged = _judge_all(home)
    if since and not judged.waiting:
        # The job is done. Without its bookmark, the same command starts again and finds what was written since.
        control.send(home, Receive(source=reader.name, arrivals=[], history=True, cursor="", person=person(reason)))
    print_result(
        receipt.counts() | {"decisions": judged.decided, "waiting": judged.waiting},
        as_json,
        f"{describe(receipt)} Made {counted(judged.decided, 'Decision')}. `mandated report` sums them up.",
    )
    if judged.waiting:
        waiting = counted(judged.waiting, "Trigger")
        complain(f"{waiting} could not be judged yet: {_obstacle_in_words(judged)}. Run the same command to continue.")
    return 1 if receipt.rejected or judged.waiting else 0


def _store_past(installation: Installation, source: Source, asked: str, by: Person) -> Receipt:
    home, receipt, bookmark = installation.home, Receipt(), _SavedBackfill(asked, parse_time(asked))
    if saved := control.send(home, HistoryCursor(source=source.name)):
        earlier = msgspec.json.decode(saved, type=_SavedBackfill)
        if earlier.asked == asked or earlier.since == bookmark.since:
            bookmark = earlier

    async def read_pages() -> None:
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
                    return await read_pages()
                except Later as later:
                    warn(f"{source.name} limits the rate of requests; retrying in {later.seconds:.0f} s")
                    await anyio.sleep(later.seconds)

    with progress_bar("Reading") as advance:
        anyio.run(read)
    return receipt


def _judge_all(home: Home) -> BackfillStep:
    """Returns the last step, with the total of Decisions made. It has an obstacle if Triggers still wait."""
    decided = 0
    with progress_bar("Judging") as advance:
        while True:
            step = BackfillStep(**control.send(home, JudgeHistory(read_teams=not decided)))
            step.decided = decided = decided + step.decided
            advance(decided, decided + step.waiting)
            if step.obstacle or not step.waiting:
                return step
            time.sleep(step.rest)


def _obstacle_in_words(step: BackfillStep) -> str:
    if step.obstacle == "paused":
        return "the service is paused until `mandated resume`"
    if step.obstacle == "daily_limit":
        return "the rest of today's model calls are kept for live messages; wait a day, or raise calls_per_day"
    if step.obstacle == "team":
        return f"the members of `{step.problem}` cannot be read, and `mandated status` says why"
    return f"the model keeps failing ({step.problem})"
