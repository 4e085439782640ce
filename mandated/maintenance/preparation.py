"""`upgrade --prepare` does the slow part of an upgrade while the older release serves.

It writes the backup and fills the new projections. The older release knows of neither, and may redact, rebuild or
restore meanwhile, so both are compared with the log before each use. The search index is not prepared, because that
release could not erase a redacted text from it.
"""

import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

import migrations
from eventlog.database import backend, connected
from eventlog.store import Log
from mandated.home.failures import logger
from mandated.home.folder import Home, NotReady, known_revision, require_not_newer
from mandated.home.recorded_config import release
from mandated.maintenance import backups
from mandated.maintenance.offline import fold_log
from mandated.queries.answers import Json
from mandated.queries.progress import Progress
from projections import prepared
from projections.prepared import PREPARED, PreparedRebuild, PreparedUpgrade
from projections.rebuild import RETIRED
from projections.status import projection_status

T = TypeVar("T")


class Needs(NamedTuple):
    """What an upgrade of this database has to do."""

    revision: str
    rebuild: bool

    @classmethod
    def of(cls, connection: sa.Connection) -> "Needs":
        revision = known_revision(connection)
        require_not_newer(connection)
        return cls(revision, projection_status(connection) == "outdated")

    @property
    def nothing(self) -> bool:
        return self.revision == migrations.REVISIONS[-1] and not self.rebuild


class Steps:
    """Runs transactions. Beside a service, it leaves the database alone after each for as long as that one took."""

    def __init__(self, connection: sa.Connection, *, beside_service: bool) -> None:
        if not backend(connection).try_lock(connection, "upgrade"):
            raise NotReady("another `mandated upgrade` is working on this log; wait for it, or end it and try again")
        self._connection, self._beside_service = connection, beside_service

    def run(self, work: Callable[[sa.Connection], T]) -> T:
        backend(self._connection).require_in_place(self._connection)
        with self._connection.begin():
            began = time.monotonic()
            result = work(self._connection)
        if self._beside_service:
            # SQLite keeps no queue of writers. One that waits asks again now and then, and must find the lock free.
            time.sleep(time.monotonic() - began)
        return result

    def drop(self, prefix: str) -> None:
        while self.run(partial(prepared.drop_some, prefix=prefix)):
            pass


class Preparer:
    """Goes on from what was prepared before. Each of its transactions also stores how far it has got."""

    def __init__(self, home: Home, steps: Steps, progress: Progress) -> None:
        self._home, self._steps, self._progress = home, steps, progress
        self._tables: PreparedRebuild | None = None
        self.record = steps.run(_usable_preparation)

    def back_up(self) -> Path:
        path = _current_backup(self._home, self.record.backup, self._progress)
        self.record.backup = path.name
        return path

    def fill_tables(self) -> PreparedRebuild:
        self._steps.drop(RETIRED)
        if not self.record.position:
            self._steps.drop(PREPARED)
        self._tables = self._step(partial(PreparedRebuild, position=self.record.position))
        fold_log(self._tables, self._step, self._home.database, self._progress)
        return self._tables

    def save(self) -> None:
        self._step(lambda _: None)

    def _step(self, work: Callable[[sa.Connection], T]) -> T:
        def work_and_save(connection: sa.Connection) -> T:
            if not (log := Log(connection)).has(self.record.head):
                raise NotReady("the log was replaced meanwhile; run `mandated upgrade --prepare` again")
            result = work(connection)
            self.record.head = log.head()
            if self._tables:
                self.record.position = self._tables.position
            prepared.save(connection, self.record)
            return result

        return self._steps.run(work_and_save)


def prepare(home: Home, progress: Progress) -> Json:
    """It can be killed at any point. Another run goes on from there, and takes in the events that came since."""

    def watch_disk(done: int, total: int | None) -> None:
        _require_room(home)
        progress(done, total)

    with connected(home.engine(writer=True)) as connection:
        steps = Steps(connection, beside_service=True)
        needs = steps.run(Needs.of)
        result = {"from": needs.revision, "to": migrations.REVISIONS[-1], "prepared": not needs.nothing}
        if needs.nothing:
            return result | {"events": None, "backup": None}
        _require_room(home)
        preparer = Preparer(home, steps, watch_disk)
        # The backup comes first, because it verifies the log.
        backup = preparer.back_up()
        preparer.save()
        if needs.rebuild:
            preparer.fill_tables()
            backup = preparer.back_up()
            preparer.save()
        return result | {"events": preparer.record.head.position, "backup": str(backup)}


def discard(home: Home) -> Json:
    """Remove what any release has prepared, with its backup."""
    with connected(home.engine(writer=True)) as connection:
        steps = Steps(connection, beside_service=True)
        found = steps.run(prepared.load)
        # The files go first, since a full disk would refuse the rest.
        _remove_partial_backups(home)
        if backup := _backup_named(home, found.backup) if found and found.backup else None:
            for path in (backup, Path(f"{backup}-journal")):
                path.unlink(missing_ok=True)
        steps.run(prepared.forget)
        steps.drop(PREPARED)
    return {"discarded": found is not None, "removed": str(backup) if backup else None}


def _usable_preparation(connection: sa.Connection) -> PreparedUpgrade:
    """The stored one, at position 0 if this release cannot go on with its tables."""
    usable = prepared.blank(connection, release())
    if found := prepared.load(connection):
        usable.backup = found.backup
        if found.position and (cause := prepared.why_unusable(connection, found, release())):
            logger.warning("The prepared tables cannot be used, because %s.", cause)
        else:
            usable.position = found.position
    return usable


def _current_backup(home: Home, name: str | None, progress: Progress) -> Path:
    """A verified backup with all that the log has now: the prepared one if it can be extended, or else a new one."""
    if name:
        try:
            backups.extend(home, path := _backup_named(home, name))
        except backups.CannotExtend as error:
            logger.warning("The prepared backup %s cannot be used, because %s. A new one is written.", name, error)
        else:
            return path
    _remove_partial_backups(home)
    backups.back_up(home, path := backups.new_backup_path(home, "before-upgrade"), progress)
    return path


def _backup_named(home: Home, name: str) -> Path:
    """The name is from the database, and must not lead out of the folder."""
    return home.path / "backups" / Path(name).name


def _remove_partial_backups(home: Home) -> None:
    """What a killed upgrade left may be as large as the log."""
    for path in home.path.glob("backups/.before-upgrade-*.partial"):
        path.unlink()


def _require_room(home: Home) -> None:
    """On a disk that a preparation had filled, the running service could store no webhook."""
    least = home.config.health.min_free_megabytes
    for path in filter(Path.exists, (home.path, home.path / "backups", home.database_file or home.path)):
        if shutil.disk_usage(path).free < least * 1024**2:
            raise NotReady(
                f"the disk of {path} has less than {least:,} MB free, which the service needs; "
                "make room and run this again, or run `mandated upgrade --discard`"
            )
