"""Restoring a backup. The restored log is paused before it goes live, and everything that it replaces is kept."""

import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final

import msgspec
import sqlalchemy as sa
from filelock import FileLock, Timeout

import migrations
from eventlog.backup_file import open_backup, open_damaged_file, open_new_file, stored_file
from eventlog.database import connected
from eventlog.database.sqlite import lock_file
from eventlog.events import Gap
from eventlog.instants import Instant
from eventlog.policy import Policy
from eventlog.recording_file import OLD_TRANSCRIPTS
from eventlog.store import Log
from mandated.engine.state import Person
from mandated.home.config import Config
from mandated.home.folder import Home, NotReady, known_revision
from mandated.home.init import write_missing_files
from mandated.home.integrity import require_intact
from mandated.home.lock import AlreadyRunning, is_serving, locked
from mandated.home.restore_journal import Journal, journalled
from mandated.maintenance import backups
from mandated.maintenance.offline import rebuild, transaction_on
from mandated.maintenance.restore.carry_over import Carried, carry_over
from mandated.maintenance.restore.on_disk import explaining_failed_files
from mandated.maintenance.restore.replaced_log import ReplacedLog, read_replaced
from mandated.queries.progress import Progress
from mandated.service import saved_stops
from mandated.service.transaction import Transaction
from migrations.whole_log import copy_log, drop_log
from projections.search_index import index_all
from projections.snapshot import Snapshot

_LOCK_SECONDS: Final = 10


class Restored(msgspec.Struct, frozen=True, kw_only=True):
    events: int
    until: Instant | None
    hash: str | None
    policy: Policy
    """The policy in force after the restore."""
    files: list[str]
    """The files that the home lacked, which were taken from the backup."""
    kept: str | None
    """The folder with everything that was replaced."""
    left_behind: int | None
    """The number of the replaced log's events that the backup lacks. None if no log could be read."""
    damaged_at: int | None
    replaced_policy: str | None
    gap: Gap | None
    """The time whose events are lost. None if the replaced log had every event since the backup."""
    carried: Carried


@explaining_failed_files()
def restore(home: Home, file: Path, person: Person, progress: Progress) -> Restored:
    with open_backup(file) as backup:
        log = Log(backup)
        revision = known_revision(backup)
        require_intact(log, str(file), progress)
        head, kept = log.head().position, home.path / "backups" / backups.timestamped_name("replaced", "")
        _require_own_database(home, backup)
        # The log stays locked until the journal is finished, so nobody starts work in a half-restored home.
        with ExitStack() as locks, journalled(home.path, kept, home.has_event) as journal:
            files = _write_missing_files(home, backup, journal)
            held = locks.enter_context(_locked(home))
            old = _read_replaced(home, log)
            old.pending_stops = set(saved_stops.saved(home.path))
            same_ticket_ids = not old.head and backups.made_here(home, log.head())
            target = _replace_file(held, journal) if isinstance(held, Path) else _replace_on_server(home, held, journal)
            with target as connection:
                copy_log(backup, connection, revision, progress)
                migrations.upgrade(connection)
                rebuild(connection, progress)
                state = transaction_on(connection, home)
                state.max_cached = Snapshot.max_cached
                carried = carry_over(state, old, person)
                # Only now, so that what was redacted again never gets into the index.
                state.flush()
                index_all(connection)
                _set_aside_folders(home, state, head if same_ticket_ids else old.shared, journal)
                global_state, policy = state.global_state, state.policy(state.global_state.policy)
        changed = old.last_policy()
        return Restored(
            events=head,
            until=log.read(head).at if head else None,
            hash=global_state.policy,
            policy=policy,
            files=files,
            kept=str(kept) if kept.exists() else None,
            left_behind=old.head - old.shared if old.head else None,
            damaged_at=old.damaged_at,
            replaced_policy=changed.hash if changed else global_state.policy if old.complete else None,
            gap=None if old.complete else global_state.gap,
            carried=carried,
        )


def _require_own_database(home: Home, backup: sa.Connection) -> None:
    """Without this check, a test restore into a scratch home could replace the live log."""
    config = stored_file(backup, home.config_file.name)
    if config is None or home.config_file.exists():
        return
    origin = "the backup's configuration"
    url = home.database_at(_database_url(config), origin)
    if url.drivername != "sqlite" or not Path(str(url.database)).resolve().is_relative_to(home.path.resolve()):
        write_missing_files(home, config, stored_file(backup, home.policy_file.name))
        raise NotReady(
            f"{origin}, now in {home.config_file}, names a database outside this home. "
            "Check that `database` is the one to replace, and run `restore` again"
        )


def _database_url(config: bytes) -> str:
    """Reads only `database`. The rest may be invalid for this release, which is reported when the file is loaded."""
    try:
        return str(tomllib.loads(config.decode("utf-8-sig"))["database"])
    except (ValueError, KeyError):
        return Config().database


def _write_missing_files(home: Home, backup: sa.Connection, journal: Journal) -> list[str]:
    paths = (home.config_file, home.policy_file)
    for path in paths:
        if not path.exists():
            journal.will_create(path)
    return [path.name for path in write_missing_files(home, *(stored_file(backup, path.name) for path in paths))]


@contextmanager
def _locked(home: Home) -> Iterator[Path | sa.Connection]:
    """A SQLite file is locked without being opened, since it may be missing or damaged."""
    if (file := home.database_file) is None:
        with locked(home) as connection:
            yield connection
        return
    if is_serving(home):
        raise AlreadyRunning
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_file(file)).acquire(timeout=_LOCK_SECONDS)
    except Timeout:
        raise AlreadyRunning from None
    with lock:
        yield file


@contextmanager
def _unlinked_database(path: Path) -> Iterator[tuple[sa.Connection, BinaryIO]]:
    """A new database, and its bytes to read after a commit. It is unlinked at once, so a crash leaves no copy."""
    path.touch(0o600, exist_ok=False)
    with path.open("rb") as content, open_new_file(path) as connection:
        path.unlink()
        yield connection, content


@contextmanager
def _replace_file(file: Path, journal: Journal) -> Iterator[sa.Connection]:
    with _unlinked_database(journal.new_name(file)) as (connection, content):
        yield connection
        connection.commit()
        new = journal.write(file, content)
    for suffix in ("", "-wal", "-shm"):
        if (old := Path(f"{file}{suffix}")).exists():
            journal.set_aside(old, old.name)
    journal.replace(file, new)


@contextmanager
def _replace_on_server(home: Home, connection: sa.Connection, journal: Journal) -> Iterator[sa.Connection]:
    name = home.path / "mandated.db"
    with _unlinked_database(journal.new_name(name)) as (copy, content), connection.begin():
        has_log = migrations.current_revision(connection) and Log(connection).exists()
        if has_log:
            with connected(home.engine()) as source:
                backups.copy_home(home, source, copy)
            copy.commit()
        drop_log(connection)
        yield connection
        if has_log:
            journal.keep(journal.write(name, content), name.name)
        journal.commit(connection)
    # Texts that were redacted again were first copied in, so the server still has old row versions of them.
    Log(connection).scrub_texts()


def _read_replaced(home: Home, backup: Log) -> ReplacedLog:
    if (file := home.database_file) is None:
        with connected(home.engine()) as connection:
            return read_replaced(Log(connection), backup)
    if file.exists():
        with suppress(sa.exc.DBAPIError), open_damaged_file(home.database) as connection:
            return read_replaced(Log(connection), backup)
    return ReplacedLog()


def _set_aside_folders(home: Home, state: Transaction, shared: int, journal: Journal) -> None:
    """The restored log reuses Ticket ids, and a new Ticket must not inherit another's work or conversation."""
    parents = ("workspaces", "transcripts", OLD_TRANSCRIPTS)
    for folder in [each for parent in parents for each in home.path.glob(f"{parent}/*")]:
        ticket = state.tickets.get(folder.name)
        if ticket is None or ticket.mandate_position > shared:
            journal.set_aside(folder, folder.relative_to(home.path))
