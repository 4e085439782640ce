"""`move` copies the log to another database."""

from pathlib import Path

import sqlalchemy as sa

from eventlog.database import backend, connect, connected
from eventlog.events import LogMoved
from eventlog.store import Log
from eventlog.untrusted import BadInput
from mandated.engine.state import Person, actor_for
from mandated.home.folder import Home, NotReady, known_revision, require_not_newer
from mandated.home.init import create_privately
from mandated.home.integrity import require_intact
from mandated.home.lock import locked
from mandated.home.recorded_config import recorded_database
from mandated.maintenance.offline import rebuild, transaction_on
from mandated.queries.answers import Json
from mandated.queries.progress import Progress
from migrations.whole_log import copy_log
from projections.search_index import index_all


def move(home: Home, url: sa.URL, person: Person, progress: Progress) -> Json:
    """The original log is not changed. The copy is committed only after it has been verified."""
    if url == home.database:
        raise BadInput("the log is already in that database")
    old, new = str(home.database_file or _without_password(home.database)), _without_password(url)
    with locked(home), home.log() as log:
        require_not_newer(log.connection)
        if url.drivername == "sqlite":
            create_privately(Path(str(url.database)))
        with connected(connect(url, writer=True)) as target:
            if not backend(target).try_lock(target):
                raise NotReady("mandated is running on that database; give an empty one")
            with target.begin():
                if sa.inspect(target).get_table_names():
                    raise NotReady("that database holds tables already; give an empty one")
                copy_log(log.connection, target, known_revision(log.connection), progress)
                require_intact(Log(target), "the log")
                rebuild(target, progress)
                index_all(target)
                if (head := Log(target).head()) != log.head():
                    raise NotReady("the copy does not end where the log does, so it was not kept")
                state = transaction_on(target, home)
                from_, to = recorded_database(old), recorded_database(new)
                state.append(LogMoved(from_database=from_, to_database=to, by=actor_for(state, person)))
                state.flush()
    return {"head": head._asdict(), "database": new, "moved_from": old}


def _without_password(url: sa.URL) -> str:
    query = url.difference_update_query(["password"]).query
    return sa.URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query).render_as_string()
