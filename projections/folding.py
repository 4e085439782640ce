"""A process that folds the log for a rebuild, while the one that started it writes the rows.

Folding and writing cost about the same, and in one interpreter they would take turns. Its arguments are the prefix of
the tables and the position that they have reached. It reads the database's URL from standard input, and then one byte
each time that a page has been committed.
"""

import gc
import signal
import sys
from typing import BinaryIO

import msgspec
import sqlalchemy as sa

from eventlog.database import connect
from eventlog.store import PAGE, Log
from projections.folds import fold_events
from projections.tables import Tables
from projections.working_set import WorkingSet


def fold_whole_pages(
    connection: sa.Connection, tables: Tables, start: int, committed: BinaryIO, pages: BinaryIO
) -> None:
    """Writes each page's length, then the `FoldedPage`. It leaves the last, short page to the writer."""
    log, state, position = Log(connection), WorkingSet(connection, tables), start
    while len(page := log.bodies(position)) == PAGE:
        fold_events(state, page)
        folded = msgspec.msgpack.encode((page[-1][0], state.take_all_changes()))
        # The previous page's changes may have left the cache, so wait until the next snapshot has them.
        if position > start and not committed.read(1):
            return
        pages.write(len(folded).to_bytes(4) + folded)
        pages.flush()
        connection.rollback()
        position = page[-1][0]


if __name__ == "__main__":
    gc.set_threshold(50_000, 10, 10)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with connect(sa.make_url(sys.stdin.buffer.readline().decode().rstrip("\n"))).connect() as reader:
        fold_whole_pages(reader, Tables(sys.argv[1]), int(sys.argv[2]), sys.stdin.buffer, sys.stdout.buffer)
