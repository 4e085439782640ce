"""`upgrade` migrates the log to this release. `move` copies it to another database."""

from pathlib import Path

import sqlalchemy as sa

import migrations
from eventlog.database import backend, connect, connected
from eventlog.events import LogMoved, LogUpgraded
from eventlog.store import Log
from eventlog.untrusted import BadInput
from mandated.commands import tokens
from mandated.engine.state import Person, actor_for
from mandated.home.folder import Home, NotReady, known_revision, require_projections
from mandated.home.init import create_privately
from mandated.home.integrity import require_intact
from mandated.home.lock import locked
from mandated.home.recorded_config import recorded_database, release
from mandated.maintenance import backups
from mandated.maintenance.offline import rebuild, transaction_on
from mandated.queries.answers import Json
from mandated.queries.progress import Progress
from mandated.service.recording import clear_folder, left_recordings
from mandated.service.transaction import Transaction
from migrations.whole_log import copy_log
from projections.rebuild import projection_status
from projections.search_index import index_all


def require_not_newer(connection: sa.Connection) -> None:
    """Refuse to replace projections that a newer release built."""
    if projection_status(connection) == "newer":
        require_projections(connection)


def upgrade(home: Home, person: Person, progress: Progress) -> Json:
    """Back up, then migrate in one transaction. If that fails or is killed, the older release still works."""
    with locked(home) as connection:
        with connection.begin():
            revision = known_revision(connection)
            require_not_newer(connection)
            stale = projection_status(connection) == "outdated"
        result = {"from": revision, "to": migrations.REVISIONS[-1], "rebuilt": stale, "backup": None}
        if revision == migrations.REVISIONS[-1] and not stale:
            return result | _import_transcripts(home, connection)
        backup = backups.new_backup_path(home, "before-upgrade")
        backups.back_up(home, backup, progress)
        with connection.begin():
            unrecorded = tokens.unrecorded_in_release_0_1(connection) if revision == "0001" else []
            migrations.upgrade(connection)
            if stale:
                rebuild(connection, progress)
                index_all(connection)
            state = transaction_on(connection, home)
            if revision == "0001":
                _record_tokens(state, unrecorded, person)
            by, latest = actor_for(state, person), migrations.REVISIONS[-1]
            state.append(LogUpgraded(release=release(), from_revision=revision, to_revision=latest, by=by))
            state.flush()
        return result | {"backup": str(backup)} | _import_transcripts(home, connection)


def _import_transcripts(home: Home, connection: sa.Connection) -> Json:
    """If this is killed, the files are still there, and the next `upgrade` or start goes on with them."""
    with connection.begin():
        state = transaction_on(connection, home)
        files = left_recordings(state, home.path)
        for file in files:
            while file.has_more:
                file.stored = file.append_part(state)
                state.flush()
    kept = clear_folder(home.path, files)
    return {"transcripts": len(files), "transcript_files": str(kept) if kept else None}


def _record_tokens(state: Transaction, unrecorded: list[tokens.Token], person: Person) -> None:
    """Appends nothing unless a restore made the table of tokens disagree with the log."""
    why = person.because("An earlier restore had not recorded this.")
    tokens.keep_only(state, [*tokens.working(state.connection), *unrecorded], why)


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
