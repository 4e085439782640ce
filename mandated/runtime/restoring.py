"""Bringing a backup back. The restored log is paused before it is in place, and nothing that it replaces is lost."""

import tomllib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec
import sqlalchemy as sa
from filelock import FileLock, Timeout
from msgspec.structs import replace
from sqlalchemy.exc import DBAPIError, NoResultFound

import migrations
from eventlog import events, schema
from eventlog.codec import UnreadableEvent
from eventlog.database import backend
from eventlog.database.sqlite import lock_file
from eventlog.instants import Instant
from eventlog.policy import Policy
from eventlog.store import Log, recorded
from mandated.audit.progress import Progress
from mandated.audit.traces import Traces
from mandated.engine.commands import withdraw
from mandated.engine.redaction import redact
from mandated.engine.state import Events, Person, signed
from mandated.runtime import backups, control
from mandated.runtime.config import Config
from mandated.runtime.founding import furnish
from mandated.runtime.home import Home, NotReady
from mandated.runtime.installation import Installation
from mandated.runtime.log_copy import copy_log, known_revision, rebuild, require_intact
from mandated.runtime.restore_journal import Journal, journalled
from mandated.runtime.transaction import Transaction
from mandated.runtime.writer import wall_clock
from projections.bookkeeping import attempts, tokens
from projections.tables import LIVE

_LOCK_SECONDS: Final = 10
_NOT_TO_BE_UNDONE: Final = (events.MandateWithdrawn.type, events.TextsRedacted.type, events.ReplyWithdrawn.type)


class Restored(msgspec.Struct, frozen=True, kw_only=True):
    events: int
    until: Instant | None
    hash: str | None
    policy: Policy
    files: list[str]
    """Those that the home lacked."""
    kept: str | None
    """The folder with all that was replaced."""
    left_behind: int | None
    """The number of the replaced log's events that the backup lacks. None if no log could be read."""
    replaced_policy: str | None
    stopped_since: list[str]
    redacted_again: list[str]
    to_redact_again: list[str]
    """Redacted stops and notices that the backup lacks. They have to arrive again, to take effect."""
    withdrawn_again: list[int]


class _Replaced(NamedTuple):
    """What the log that is being replaced still has to say. It may be missing, broken or another installation's."""

    shared: int = 0
    """The last position at which it and the backup agree."""
    left_behind: int | None = None
    policy: str | None = None
    tokens: tuple[dict[str, Any], ...] = ()
    stopped: tuple[str, ...] = ()
    redacted: tuple[events.TriggerReceived, ...] = ()
    withdrawn: tuple[int, ...] = ()
    """The replies that a person gave up."""


def restore(home: Home, file: Path, person: Person, progress: Progress) -> Restored:
    with backups.opened(file) as backup:
        log = Log(backup)
        known_revision(backup)
        require_intact(log, str(file), progress)
        head, kept = log.head().position, home.path / "backups" / backups.timed_name("replaced", "")
        _require_own_database(home, backup)
        # The lock on the log outlasts the journal, so nobody starts work in a home that is half put back.
        with ExitStack() as locks, journalled(home, kept) as journal:
            files = _write_missing_files(home, backup, journal)
            held = locks.enter_context(_locked(home))
            replaced = _read_replaced(home, log)
            with _new_file(held, journal) if isinstance(held, Path) else _emptied(home, held, journal) as connection:
                copy_log(backup, connection, progress)
                migrations.upgrade(connection)
                rebuild(connection, progress)
                _reset_bookkeeping(connection, replaced)
                state = Transaction(connection, Installation(home, {}))
                state.now = wall_clock()
                state.run(_pause(state, head, person))
                state.flush()
                redacted = _redact_again(state, replaced, person)
                unknown = [each.trigger for each in replaced.redacted if not state.triggers.get(each.trigger)]
                withdrawn = _withdraw_again(state, replaced, person)
                _set_aside_folders(home, state, replaced.shared, journal)
                stopped = [id for id in replaced.stopped if _is_same_ticket(state, id, replaced.shared)]
                hash, policy = state.ledger.policy, state.policy(state.ledger.policy)
        return Restored(
            events=head,
            until=log.read(head).at if head else None,
            hash=hash,
            policy=policy,
            files=files,
            kept=str(kept) if kept.exists() else None,
            left_behind=replaced.left_behind,
            replaced_policy=replaced.policy,
            stopped_since=stopped,
            redacted_again=redacted,
            to_redact_again=unknown if replaced.shared else [],
            withdrawn_again=withdrawn,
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


def _read_replaced(home: Home, backup: Log) -> _Replaced:
    with suppress(NotReady, DBAPIError, UnreadableEvent, NoResultFound), backups.connected(home.engine()) as connection:
        log = Log(connection)
        if head := log.head().position:
            # A hash covers all that is before it, so two logs agree up to some position and never after.
            both = range(1, min(head, backup.head().position) + 1)
            shared = bisect_left(both, True, key=lambda position: log.row(position)[5] != backup.row(position)[5])
            since = [recorded(row).event for page in log.pages(shared) for row in page if row[1] in _NOT_TO_BE_UNDONE]
            policies = [event.hash for *_, event in log.about("policy") if isinstance(event, events.PolicyChanged)]
            keys = {key for event in since if isinstance(event, events.TextsRedacted) for key in event.triggers}
            return _Replaced(
                shared,
                head - shared,
                policies[-1] if policies else None,
                tuple(dict(row) for row in connection.execute(tokens.select()).mappings()),
                tuple(event.ticket for event in since if isinstance(event, events.MandateWithdrawn)),
                tuple(
                    replace(event, sent_at=event.sent_at or at)
                    for _, at, event in log.about(*keys)
                    if isinstance(event, events.TriggerReceived)
                ),
                tuple(event.reply for event in since if isinstance(event, events.ReplyWithdrawn) and event.by),
            )
    return _Replaced()


def _reset_bookkeeping(connection: sa.Connection, replaced: _Replaced) -> None:
    """The backup's back-offs are out of date, and its tokens would bring back those that were revoked since."""
    connection.execute(attempts.delete())
    connection.execute(tokens.delete())
    for token in replaced.tokens:
        connection.execute(tokens.insert().values(token))


def _pause(state: Transaction, head: int, person: Person) -> Events:
    """Even if the backup was made during a pause: this event is the log's record of the restore."""
    reason = " ".join(filter(None, (f"Restored from a backup that ends at position {head}.", person.reason)))
    yield events.ServicePaused(by=signed(state, Person(person.actor, reason)))


def _receive_without_words(state: Transaction, messages: Iterable[events.TriggerReceived]) -> Events:
    """The Sources go on from the backup's cursors and send these again. A key that is known makes each a duplicate."""
    for message in messages:
        if not (message.stop or message.notice or state.triggers.get(message.trigger)):
            yield replace(message, text=state.keep(""), by=message.by and replace(message.by, reason=None))


def _redact_again(state: Transaction, replaced: _Replaced, person: Person) -> list[str]:
    """Returns the Triggers whose words would have come back."""
    # In a log that has nothing in common with the backup, a key may mean another message.
    if replaced.shared:
        state.run(_receive_without_words(state, replaced.redacted))
        state.flush()
    if not (known := [each.trigger for each in replaced.redacted if state.triggers.get(each.trigger)]):
        return []
    traces = Traces(state, known)
    if not (texts := list(state.log.salted_texts(traces.texts))):
        return []
    why = Person(person.actor, "They had been redacted in the log that a restore replaced.")
    state.run(redact(state, traces.triggers, texts, sorted(traces.readers), why))
    state.log.erase(texts)
    state.flush()
    return known


def _withdraw_again(state: Transaction, replaced: _Replaced, person: Person) -> list[int]:
    waiting = [id for id in replaced.withdrawn if id <= replaced.shared and state.replies[id].state == "waiting"]
    for id in waiting:
        state.run(
            withdraw(state, id, Person(person.actor, "It had been withdrawn in the log that a restore replaced."))
        )
    state.flush()
    return waiting


def _is_same_ticket(state: Transaction, id: str, shared: int) -> bool:
    """Whether this id meant the same Ticket in the replaced log."""
    ticket = state.tickets.get(id)
    return ticket is not None and ticket.mandate_position <= shared


def _set_aside_folders(home: Home, state: Transaction, shared: int, journal: Journal) -> None:
    """The restored log hands out ids again, and a new Ticket must not inherit another's work or conversation."""
    for folder in [*home.path.glob("workspaces/*"), *home.path.glob("transcripts/*")]:
        if not _is_same_ticket(state, folder.name, shared):
            journal.set_aside(folder, folder.relative_to(home.path))
