"""Bringing a backup back. The restored log is paused before it is in place, and nothing that it replaces is lost."""

import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final

import msgspec
import sqlalchemy as sa
from filelock import FileLock, Timeout

import migrations
from eventlog import schema
from eventlog.database import backend
from eventlog.database.sqlite import lock_file
from eventlog.events import Gap, PolicyChanged
from eventlog.instants import Instant
from eventlog.policy import Policy
from eventlog.store import Log
from mandated.audit.progress import Progress
from mandated.engine.state import Person
from mandated.runtime import backups, control, pending_stops
from mandated.runtime.carry_over import Carried, carry_over
from mandated.runtime.clock import log_time
from mandated.runtime.config import Config
from mandated.runtime.founding import furnish
from mandated.runtime.home import Home, NotReady
from mandated.runtime.installation import Installation
from mandated.runtime.log_copy import copy_log, known_revision, rebuild, require_intact
from mandated.runtime.replaced_log import ReplacedLog, read_replaced
from mandated.runtime.restore_journal import Journal, journalled
from mandated.runtime.transaction import Transaction
from projections.tables import LIVE

_LOCK_SECONDS: Final = 10


class Restored(msgspec.Struct, frozen=True, kw_only=True):
    events: int
    until: Instant | None
    hash: str | None
    policy: Policy
    """The one in force after the restore."""
    files: list[str]
    """Those that the home lacked."""
    kept: str | None
    """The folder with all that was replaced."""
    left_behind: int | None
    """The number of the replaced log's events that the backup lacks. None if no log could be read."""
    damaged_at: int | None
    replaced_policy: str | None
    gap: Gap | None
    """None if the replaced log had all that happened after the backup."""
    carried: Carried


def restore(home: Home, file: Path, person: Person, progress: Progress) -> Restored:
    with backups.opened(file) as backup:
        log = Log(backup)
        known_revision(backup)
        require_intact(log, str(file), progress)
        head, kept = log.head().position, home.path / "backups" / backups.timed_name("replaced", "")
        _require_own_database(home, backup)
        # The lock on the log outlasts the journal, so nobody starts work in a home that is half put back.
        with ExitStack() as locks, journalled(home.path, kept, home.has_event) as journal:
            files = _write_missing_files(home, backup, journal)
            held = locks.enter_context(_locked(home))
            old = _read_replaced(home, log)
            old.pending_stops = {stop.ticket for stop in pending_stops.saved(home.path) if stop.ticket}
            lost_its_own = not old.head and backups.made_here(home, log.head())
            with _new_file(held, journal) if isinstance(held, Path) else _emptied(home, held, journal) as connection:
                copy_log(backup, connection, progress)
                migrations.upgrade(connection)
                rebuild(connection, progress)
                state = Transaction(connection, Installation(home, {}))
                state.now = log_time(state.connection)
                carried = carry_over(state, old, person)
                _set_aside_folders(home, state, head if lost_its_own else old.shared, journal)
                ledger, policy = state.ledger, state.policy(state.ledger.policy)
        policies = [event.hash for *_, event in old.since if isinstance(event, PolicyChanged)]
        return Restored(
            events=head,
            until=log.read(head).at if head else None,
            hash=ledger.policy,
            policy=policy,
            files=files,
            kept=str(kept) if kept.exists() else None,
            left_behind=old.head - old.shared if old.head else None,
            damaged_at=old.damaged_at,
            replaced_policy=policies[-1] if policies else ledger.policy if old.complete else None,
            gap=None if old.complete else ledger.gap,
            carried=carried,
        )


def _require_own_database(home: Home, backup: sa.Connection) -> None:
    """Otherwise a drill in a scratch home would replace the log that is in service."""
    config = backups.home_file(backup, home.config_file.name)
    if config is None or home.config_file.exists():
        return
    origin = "the backup's configuration"
    url = home.database_at(_database_line(config), origin)
    if url.drivername != "sqlite" or not Path(str(url.database)).resolve().is_relative_to(home.path.resolve()):
        furnish(home, config, backups.home_file(backup, home.policy_file.name))
        raise NotReady(
            f"{origin}, now in {home.config_file}, names a database outside this home. "
            "See that `database` is the one to replace, and restore again"
        )


def _database_line(config: bytes) -> str:
    """The rest of the file may not suit this release. What is wrong with it is reported when it is read whole."""
    try:
        return str(tomllib.loads(config.decode("utf-8-sig"))["database"])
    except (ValueError, KeyError):
        return Config().database


def _write_missing_files(home: Home, backup: sa.Connection, journal: Journal) -> list[str]:
    paths = (home.config_file, home.policy_file)
    for path in paths:
        if not path.exists():
            journal.will_create(path)
    return [path.name for path in furnish(home, *(backups.home_file(backup, path.name) for path in paths))]


@contextmanager
def _locked(home: Home) -> Iterator[Path | sa.Connection]:
    """A file is locked without being opened, since it may be missing or beyond repair."""
    if (file := home.database_file) is None:
        with control.locked(home) as connection:
            yield connection
        return
    if control.is_serving(home):
        raise control.AlreadyRunning
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_file(file)).acquire(timeout=_LOCK_SECONDS)
    except Timeout:
        raise control.AlreadyRunning from None
    with lock:
        yield file


@contextmanager
def _new_file(file: Path, journal: Journal) -> Iterator[sa.Connection]:
    with backups.nameless_database(journal.new_name(file)) as (connection, content):
        yield connection
        connection.commit()
        new = journal.write(file, content)
    for suffix in ("", "-wal", "-shm"):
        if (old := Path(f"{file}{suffix}")).exists():
            journal.set_aside(old, old.name)
    journal.replace(file, new)


@contextmanager
def _emptied(home: Home, connection: sa.Connection, journal: Journal) -> Iterator[sa.Connection]:
    name = home.path / "mandated.db"
    with backups.nameless_database(journal.new_name(name)) as (copy, content), connection.begin():
        has_log = migrations.current_revision(connection) and sa.inspect(connection).has_table(schema.events.name)
        if has_log:
            with backups.connected(home.engine()) as source:
                backups.copy_home(home, source, copy)
            copy.commit()
        for view in LIVE.views(connection):
            connection.exec_driver_sql(f"DROP VIEW IF EXISTS {view}")
        for table in ("alembic_version", *LIVE.metadata.tables, *schema.metadata.tables):
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {table}")
        yield connection
        if has_log:
            journal.keep(journal.write(name, content), name.name)
        journal.commit(connection)
    # Texts that were redacted again have been written once.
    backend(connection).scrub(connection, schema.texts)


def _read_replaced(home: Home, backup: Log) -> ReplacedLog:
    if (file := home.database_file) is None:
        with backups.connected(home.engine()) as connection:
            return read_replaced(Log(connection), backup)
    if file.exists():
        with suppress(sa.exc.DBAPIError), backups.connected(sa.create_engine(home.database)) as connection:
            # Otherwise SQLite refuses to read anything from a file that has lost its end.
            connection.exec_driver_sql("PRAGMA writable_schema = ON")
            return read_replaced(Log(connection), backup)
    return ReplacedLog()


def _is_same_ticket(state: Transaction, id: str, shared: int) -> bool:
    """Whether this id meant the same Ticket in the replaced log."""
    ticket = state.tickets.get(id)
    return ticket is not None and ticket.mandate_position <= shared


def _set_aside_folders(home: Home, state: Transaction, shared: int, journal: Journal) -> None:
    """The restored log hands out ids again, and a new Ticket must not inherit another's work or conversation."""
    for folder in [*home.path.glob("workspaces/*"), *home.path.glob("transcripts/*")]:
        if not _is_same_ticket(state, folder.name, shared):
            journal.set_aside(folder, folder.relative_to(home.path))
