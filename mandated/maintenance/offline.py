"""Steps that `backup`, `restore`, `upgrade` and `move` take directly on a database, without a Writer."""

from collections.abc import Callable
from typing import Any

import anyio
import sqlalchemy as sa

from eventlog.store import Log
from mandated.home.clock import log_time
from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.maintenance.rebuilding import catch_up
from mandated.queries.progress import Progress
from mandated.service.transaction import Transaction
from projections.rebuild import Rebuild


def fold_log(
    tables: Rebuild, run: Callable[[Callable[[sa.Connection], Any]], Any], database: sa.URL, progress: Progress
) -> None:
    """Fold the whole log as a service's rebuild does. `run` runs its argument in a transaction, and commits."""

    async def transact(work: Callable[[sa.Connection], Any]) -> Any:
        return run(work)

    async def report(done: int, total: int) -> None:
        progress(done, total)

    anyio.run(catch_up, tables, transact, database, report)


def rebuild(connection: sa.Connection, progress: Progress) -> None:
    """Rebuild the projections of a log that is not committed yet, so that no second process can read and fold it."""
    total, rebuilding = Log(connection).head().position, Rebuild(connection)
    while not rebuilding.step():
        progress(rebuilding.position, total)


def transaction_on(connection: sa.Connection, home: Home) -> Transaction:
    state = Transaction(connection, Installation(home, {}))
    state.now = log_time(connection)
    return state
