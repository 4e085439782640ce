"""A backup is one SQLite file, whichever database the log is in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO, Final
from urllib.parse import quote

import msgspec
import sqlalchemy as sa

from eventlog.store import Head, Log
from eventlog.untrusted import BadInput
from mandated.audit.progress import Progress, unseen
from mandated.audit.shapes import Json
from mandated.engine.state import Person
from mandated.runtime.home import Home, NotReady
from mandated.runtime.log_copy import copy_log, require_intact
from mandated.runtime.restore_journal import sync
from mandated.runtime.writer import wall_clock

LEFT_OUT: Final = ("signing.key", "secrets and key files", "workspaces", "transcripts", "mirrors")

_NOTES: Final = "maintenance.jsonl"
_files: Final = sa.Table(
    "home_files",
    sa.MetaData(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)


class _Noted(msgspec.Struct):
    command: str = ""
    head: dict[str, int | str] | None = None
    backup: str | None = None
    moved_from: str | None = None


def fresh_path(home: Home, label: str) -> Path:
    """A name in the home's folder of backups."""
    folder = home.path / "backups"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / timed_name(label)


def timed_name(label: str, suffix: str = ".db") -> str:
    return f"{label}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}{suffix}"


def back_up(home: Home, target: Path, progress: Progress = unseen) -> Head:
    """Copy one snapshot, without holding the writer up. The file appears whole or not at all.

    The copy of a damaged log is kept, since it may be the only one, and NotReady is raised.
    """
    if os.path.lexists(target):
        raise BadInput(f"{target} exists, and a backup overwrites nothing; choose another name")
    if not target.parent.is_dir():
        raise BadInput(f"there is no folder {target.parent}")
    with connected(home.engine()) as source, new_database(target) as draft:
        with filling(draft) as copy:
            copy_home(home, source, copy, progress)
        head = Log(source).head()
        sync(draft)
        _publish(draft, target)
    with opened(target) as backup:
        require_intact(Log(backup), f"the log was copied to {target}, but it")
        if Log(backup).head() != head:
            raise NotReady(f"{target} does not end where the log did; do not rely on it")
    return head


def copy_home(home: Home, source: sa.Connection, copy: sa.Connection, progress: Progress = unseen) -> None:
    copy_log(source, copy, progress)
    _files.create(copy)
    for path in filter(Path.exists, (home.config_file, home.policy_file)):
        copy.execute(_files.insert().values(name=path.name, content=path.read_bytes()))


def back_up_for(home: Home, person: Person, place: Path | None = None, progress: Progress = unseen) -> Json:
    """`place` is a new file or a folder. The backup is noted, so that `redact` can name it."""
    home.require_log()
    if place is None:
        file = fresh_path(home, "mandated")
    else:
        file = (place / timed_name("mandated") if place.is_dir() else place).absolute()
    result = {"backup": str(file), "head": back_up(home, file, progress)._asdict(), "left_out": LEFT_OUT}
    note(home, "backup", person, result)
    return result


def _publish(draft: Path, target: Path) -> None:
    try:
        os.link(draft, target)
    except FileExistsError:
        raise
    except OSError:
        # Not every file system has hard links. Claiming the name first still overwrites nothing.
        target.touch(0o600, exist_ok=False)
        draft.replace(target)
    sync(target.parent)


@contextmanager
def opened(path: Path) -> Iterator[sa.Connection]:
    """Read only, so it works on read-only media and changes no byte."""
    with path.open("rb") as file:
        if file.read(16) != b"SQLite format 3\0":
            raise BadInput(f"{path} is not a backup; give a file that `mandated backup` wrote, unpacked")
    url = sa.URL.create(
        "sqlite", database=f"file:{quote(os.fsencode(path.absolute()))}", query={"mode": "ro", "uri": "1"}
    )
    with connected(sa.create_engine(url, hide_parameters=True)) as connection:
        connection.exec_driver_sql("BEGIN")
        if not sa.inspect(connection).has_table("events"):
            raise BadInput(f"{path} is not a backup: it holds no log")
        yield connection


def home_file(backup: sa.Connection, name: str) -> bytes | None:
    if not sa.inspect(backup).has_table(_files.name):
        return None
    content: bytes | None = backup.scalar(sa.select(_files.c.content).where(_files.c.name == name))
    return content


@contextmanager
def connected(engine: sa.Engine) -> Iterator[sa.Connection]:
    """The engine's only connection. Nothing stays open afterwards."""
    try:
        with engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


@contextmanager
def new_database(beside: Path) -> Iterator[Path]:
    """An empty file of mode 0600, on that file's disk. It is removed unless it was moved into place."""
    with NamedTemporaryFile(dir=beside.parent, prefix=f".{beside.name}.", suffix=".partial", delete=False) as file:
        draft = Path(file.name)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def filling(draft: Path) -> Iterator[sa.Connection]:
    """Nobody else knows the file yet, so it needs no journal on disk."""
    with connected(sa.create_engine(sa.URL.create("sqlite", database=str(draft)), hide_parameters=True)) as connection:
        for pragma in ("journal_mode = MEMORY", "synchronous = OFF", "cache_size = -64000", "secure_delete = ON"):
            connection.exec_driver_sql(f"PRAGMA {pragma}")
        yield connection
        connection.commit()


@contextmanager
def nameless_database(path: Path) -> Iterator[tuple[sa.Connection, BinaryIO]]:
    """A new database, and its bytes to read after a commit. It loses its name at once, so no crash leaves a copy."""
    path.touch(0o600, exist_ok=False)
    with path.open("rb") as content, filling(path) as connection:
        path.unlink()
        yield connection, content


def note(home: Home, command: str, person: Person, result: Json) -> None:
    """Maintenance leaves the log's events alone, so who asked for it is recorded beside the log."""
    line = {"at": wall_clock(), "command": command} | msgspec.structs.asdict(person) | result
    with (home.path / _NOTES).open("ab") as file:
        file.write(msgspec.json.encode(line) + b"\n")


def copies_of_log(home: Home) -> list[str]:
    """Those in the home, and all that were noted elsewhere: one that cannot be seen may be on a disk that is away."""
    folder = home.path / "backups"
    found = [str(path) for path in sorted(folder.glob("*"))]
    for noted in _notes(home):
        if (place := noted.backup or noted.moved_from) and not Path(place).is_relative_to(folder):
            found.append(place)
    return list(dict.fromkeys(found))


def made_here(home: Home, head: Head) -> bool:
    """Whether this home made the backup and has had no restore since, so that its Tickets' ids mean the same."""
    since_restore = takewhile(lambda noted: noted.command != "restore", reversed(list(_notes(home))))
    return any(noted.command == "backup" and noted.head == head._asdict() for noted in since_restore)


def _notes(home: Home) -> Iterator[_Noted]:
    notes = home.path / _NOTES
    for line in notes.read_bytes().splitlines() if notes.exists() else ():
        # A crash can leave half a line.
        with suppress(ValueError):
            yield msgspec.json.decode(line, type=_Noted)
