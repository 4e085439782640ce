"""Making backups, and the home's record of maintenance commands."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Final

import msgspec
import sqlalchemy as sa

import migrations
from eventlog.backup_file import open_backup, open_new_file, open_to_extend, store_files
from eventlog.database import connected
from eventlog.store import Head, Log
from mandated.audit.verify.database import verify_log
from mandated.engine.state import Person
from mandated.home.clock import wall_clock
from mandated.home.folder import Home, NotReady, known_revision
from mandated.home.integrity import require_intact
from mandated.home.new_files import new_file
from mandated.queries.answers import Json
from mandated.queries.progress import Progress, unseen
from migrations.whole_log import copy_changes, copy_log

LEFT_OUT: Final = ("signing.key", "secrets and key files", "workspaces", "mirrors")

_HISTORY: Final = "maintenance.jsonl"


class CannotExtend(Exception):
    """Only a new backup would be complete."""


class _HistoryLine(msgspec.Struct):
    command: str = ""
    head: dict[str, int | str] | None = None
    backup: str | None = None
    moved_from: str | None = None


def new_backup_path(home: Home, label: str) -> Path:
    folder = home.path / "backups"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / timestamped_name(label)


def timestamped_name(label: str, suffix: str = ".db") -> str:
    return f"{label}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}{suffix}"


def back_up(home: Home, target: Path, progress: Progress = unseen) -> Head:
    """Copy one snapshot, without blocking the writer. The file appears whole or not at all.

    The copy of a damaged log is kept, since it may be the only one, and NotReady is raised.
    """
    with new_file(target, "a backup") as partial, connected(home.engine()) as source, open_new_file(partial) as copy:
        copy_home(home, source, copy, progress)
        head = Log(source).head()
    with open_backup(target) as backup:
        require_intact(Log(backup), f"the log was copied to {target}, but it")
        if Log(backup).head() != head:
            raise NotReady(f"{target} does not end where the log did; do not rely on it")
    return head


def extend(home: Home, backup: Path) -> None:
    """Add what the log has gained since, and verify that part. The backup gets all of it or stays as it was."""
    try:
        with connected(home.engine()) as source, open_to_extend(backup) as copy:
            log, head = Log(source), Log(copy).head()
            if migrations.current_revision(copy) != known_revision(source) or not log.has(head):
                raise CannotExtend("the log has been replaced since")
            copy_changes(source, copy)
            store_files(copy, home.config_file, home.policy_file)
            if not verify_log(Log(copy), after=head).ok or Log(copy).head() != log.head():
                raise CannotExtend("the newer events do not pass `verify`")
    except sa.exc.DBAPIError as error:
        raise CannotExtend(f"it cannot be extended ({error.orig})") from None


def copy_home(home: Home, source: sa.Connection, copy: sa.Connection, progress: Progress = unseen) -> None:
    copy_log(source, copy, known_revision(source), progress)
    store_files(copy, home.config_file, home.policy_file)


def back_up_for(home: Home, person: Person, place: Path | None = None, progress: Progress = unseen) -> Json:
    """`place` is a new file or a folder. The backup's path is recorded, so that `redact` can list it."""
    home.require_log()
    if place is None:
        file = new_backup_path(home, "mandated")
    else:
        file = (place / timestamped_name("mandated") if place.is_dir() else place).absolute()
    result = {"backup": str(file), "head": back_up(home, file, progress)._asdict(), "left_out": LEFT_OUT}
    note(home, "backup", person, result)
    return result


def note(home: Home, command: str, person: Person, result: Json) -> None:
    """Record who ran a maintenance command, in a file of the home, which outlasts a restore."""
    line = {"at": wall_clock(), "command": command} | msgspec.structs.asdict(person) | result
    with (home.path / _HISTORY).open("ab") as file:
        file.write(msgspec.json.encode(line) + b"\n")


def copies_of_log(home: Home) -> list[str]:
    """The backups in the home, and every recorded copy elsewhere. A missing one counts: its disk may be unmounted."""
    folder = home.path / "backups"
    found = [str(path) for path in sorted(folder.glob("*"))]
    for noted in _history(home):
        if (place := noted.backup or noted.moved_from) and not Path(place).is_relative_to(folder):
            found.append(place)
    return list(dict.fromkeys(found))


def made_here(home: Home, head: Head) -> bool:
    """Whether this home made the backup and has had no restore since, so that its Tickets' ids mean the same."""
    since_restore = takewhile(lambda noted: noted.command != "restore", reversed(list(_history(home))))
    return any(noted.command == "backup" and noted.head == head._asdict() for noted in since_restore)


def _history(home: Home) -> Iterator[_HistoryLine]:
    notes = home.path / _HISTORY
    for line in notes.read_bytes().splitlines() if notes.exists() else ():
        # A crash can leave half a line.
        with suppress(ValueError):
            yield msgspec.json.decode(line, type=_HistoryLine)
