"""Processes that check pages of the log on the other cores.

A helper reports only the pages that it finds intact, and nobody waits for it. The main process checks every other page
itself, in its own snapshot. So the findings are those of one process, even if a helper dies or sees a later state of
the log, in which a text has been redacted.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from threading import Thread
from typing import IO, Final

import msgspec
import sqlalchemy as sa

from eventlog.chain import GENESIS
from eventlog.database import connect
from eventlog.store import PAGE, Head, Log
from mandated.audit.verify.chain_check import ChainCheck, VerifyResult
from mandated.audit.verify.pages import IntactPage, check_page
from mandated.audit.verify.signatures import Checkpoint

_MOST_HELPERS: Final = 2
"""Each needs about 80 MB."""
_PAGES_FOR_A_HELPER: Final = 20
"""Fewer are checked in the time that it takes to start."""


class _PagesToCheck(msgspec.Struct):
    database: str
    pages: tuple[int, int, int]
    """The start, stop and step of the positions that they follow."""
    erased: set[int]
    checkpoints: Sequence[Checkpoint]


def helpers_for(events: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores - 1, _MOST_HELPERS, events // PAGE // _PAGES_FOR_A_HELPER)


@contextmanager
def check_elsewhere(
    log: Log, pages: range, helpers: int, erased: set[int], checkpoints: Sequence[Checkpoint]
) -> Iterator[dict[Head, IntactPage]]:
    """The helpers take the pages in the given order. Each intact one appears in the dict, under the head before it."""
    intact: dict[Head, IntactPage] = {}
    database = log.connection.engine.url.render_as_string(hide_password=False)
    with ExitStack() as stack:
        for share in (pages[number::helpers] for number in range(helpers)):
            job = _PagesToCheck(database, (share.start, share.stop, share.step), erased, checkpoints)
            with suppress(OSError):
                stack.enter_context(_helper(job, intact))
        yield intact


@contextmanager
def _helper(job: _PagesToCheck, intact: dict[Head, IntactPage]) -> Iterator[None]:
    def listen() -> None:
        assert process.stdin
        assert process.stdout
        # It may be ended at any moment, even within a line.
        with suppress(OSError, msgspec.DecodeError):
            with process.stdin:
                process.stdin.write(msgspec.json.encode(job))
            for line in process.stdout:
                page = msgspec.json.decode(line, type=IntactPage)
                intact[page.after] = page

    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        listener = Thread(target=listen)
        listener.start()
        try:
            yield
        finally:
            process.kill()
            listener.join()


def _work(job: _PagesToCheck, log: Log, reports: IO[bytes]) -> None:
    result = VerifyResult()
    chain = ChainCheck(result, job.checkpoints)
    for position in range(*job.pages):
        # The main process uses the report only if its own chain has arrived at this hash.
        after = result.events, result.head = Head(position, log.row(position)[5] if position else GENESIS)
        texts, finding = check_page(log, log.page(position), chain, job.erased)
        if texts and not finding and result.events == position + PAGE:
            reports.write(msgspec.json.encode(IntactPage(after, Head(result.events, result.head), texts)) + b"\n")
            reports.flush()


if __name__ == "__main__":
    gc.set_threshold(50_000, 10, 10)
    given = msgspec.json.decode(sys.stdin.buffer.read(), type=_PagesToCheck)
    url = sa.make_url(given.database)
    # Only a backup is opened with a mode, and the usual settings would change that file.
    with (sa.create_engine(url) if "mode" in url.query else connect(url)).connect() as connection:
        _work(given, Log(connection), sys.stdout.buffer)
