"""Steps that `backup`, `restore`, `upgrade` and `move` take directly on a database, without a Writer."""

import sqlalchemy as sa

from eventlog.store import Log
from mandated.home.clock import log_time
from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.queries.progress import Progress
from mandated.service.transaction import Transaction
from projections.rebuild import Rebuild


def rebuild(connection: sa.Connection, progress: Progress) -> None:
    """Rebuild the projections within the caller's transaction."""
    total, rebuilding = Log(connection).head().position, Rebuild(connection)
    while not rebuilding.step():
        progress(rebuilding.position, total)


def transaction_on(connection: sa.Connection, home: Home) -> Transaction:
    state = Transaction(connection, Installation(home, {}))
    state.now = log_time(connection)
    return state
