"""Steps that `backup`, `restore`, `upgrade` and `move` take directly on a database, without a Writer."""

import sqlalchemy as sa

import migrations
from eventlog.store import Log
from mandated.home.clock import log_time
from mandated.home.folder import Home, require_schema
from mandated.home.installation import Installation
from mandated.queries.progress import Progress
from mandated.service.transaction import Transaction
from projections.rebuild import Rebuild


def known_revision(connection: sa.Connection) -> str:
    """The schema's revision, which may be an older release's. Raises NotReady for any other."""
    revision = migrations.current_revision(connection)
    if revision not in migrations.REVISIONS:
        require_schema(connection)
    return str(revision)


def rebuild(connection: sa.Connection, progress: Progress) -> None:
    """Rebuild the projections within the caller's transaction."""
    total, rebuilding = Log(connection).head().position, Rebuild(connection)
    while not rebuilding.step():
        progress(rebuilding.position, total)


def transaction_on(connection: sa.Connection, home: Home) -> Transaction:
    state = Transaction(connection, Installation(home, {}))
    state.now = log_time(connection)
    return state
