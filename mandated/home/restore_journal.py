"""Makes a restore's changes to the home all or nothing.

Each change is written to a journal before it is made. The restore commits when the new log is in place. After that
the remaining changes are finished; before that they are undone. After `kill -9`, the next command does this.
"""

import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final, Literal

import msgspec
import sqlalchemy as sa

from eventlog.store import Head, Log
from eventlog.untrusted import BadInput

_PRIVATE: Final = 0o700
_NAME: Final = "restore.journal"

HasEvent = Callable[[Head], bool]
"""Whether the log on the server has this event."""


class _JournalLine(msgspec.Struct):
    kind: Literal["create", "hide", "keep", "replace", "commit"]
    path: bytes = b""
    to: bytes = b""
    inode: int = 0
    head: Head | None = None


class Journal:
    def __init__(self, file: BinaryIO, kept: Path) -> None:
        self._file = file
        self.kept = kept
        """The folder that receives everything the restore replaces."""

    def will_create(self, path: Path) -> None:
        self._append(_JournalLine("create", bytes(path)))

    def new_name(self, beside: Path) -> Path:
        hidden = self._hidden(beside, "new")
        self.will_create(hidden)
        return hidden

    def write(self, path: Path, content: BinaryIO) -> Path:
        """Write a private file under a hidden name beside `path`, and return that name."""
        hidden = self.new_name(path)
        hidden.touch(0o600, exist_ok=False)
        with hidden.open("wb") as file:
            shutil.copyfileobj(content, file)
        sync(hidden)
        return hidden

    def set_aside(self, path: Path, name: Path | str) -> None:
        """Move `path` into `kept`. Until the commit it is only renamed, which can be undone even on a full disk."""
        hidden = self._hidden(path, "old")
        self.keep(hidden, name)
        self._append(_JournalLine("hide", bytes(path), bytes(hidden)))
        path.rename(hidden)

    def keep(self, path: Path, name: Path | str) -> None:
        """Move `path` into `kept` after the commit."""
        target = self.kept / name
        for folder in reversed(target.parents):
            if not folder.is_dir():
                self.will_create(folder)
                folder.mkdir(mode=_PRIVATE)
        self._append(_JournalLine("keep", bytes(path), bytes(target)))

    def replace(self, file: Path, new: Path) -> None:
        """Commit, for a log in a file."""
        self._append(_JournalLine("replace", bytes(file), inode=new.stat().st_ino))
        new.replace(file)
        sync(file.parent)

    def commit(self, connection: sa.Connection) -> None:
        """Commit, for a log on a server."""
        self._append(_JournalLine("commit", head=Log(connection).head()))
        connection.commit()

    def _hidden(self, path: Path, label: str) -> Path:
        return path.with_name(f".{path.name}.{self.kept.name}.{label}")

    def _append(self, entry: _JournalLine) -> None:
        self._file.write(msgspec.json.encode(entry) + b"\n")
        os.fsync(self._file.fileno())


@contextmanager
def journalled(home: Path, kept: Path, has_event: HasEvent) -> Iterator[Journal]:
    home.mkdir(mode=_PRIVATE, parents=True, exist_ok=True)
    with _try_lock(home) as locked:
        if not locked:
            raise BadInput("another restore is running in this home")
        _finish_or_undo(home, has_event)
        try:
            with (home / _NAME).open("xb", buffering=0) as file:
                sync(home)
                yield Journal(file, kept)
        finally:
            _finish_or_undo(home, has_event)


def recover(home: Path, has_event: HasEvent) -> None:
    """Finish or undo a restore that was killed. One that is still running is left alone."""
    if not (home / _NAME).exists():
        return
    with _try_lock(home) as locked:
        if locked:
            _finish_or_undo(home, has_event)


@contextmanager
def _try_lock(home: Path) -> Iterator[bool]:
    folder = os.open(home, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        yield False
    else:
        yield True
    finally:
        os.close(folder)


def _finish_or_undo(home: Path, has_event: HasEvent) -> None:
    """This can be killed too, so every step is safe to repeat."""
    journal = home / _NAME
    if not journal.exists():
        return
    # The last line is empty, or half of an entry whose change never started.
    entries = [msgspec.json.decode(line, type=_JournalLine) for line in journal.read_bytes().split(b"\n")[:-1]]
    committed = bool(entries) and _is_committed(entries[-1], has_event)
    for entry in reversed(entries):
        path, to = Path(os.fsdecode(entry.path)), Path(os.fsdecode(entry.to))
        if committed and entry.kind == "keep" and os.path.lexists(path):
            _move(path, to)
        elif not committed and entry.kind == "hide" and os.path.lexists(to):
            to.rename(path)
        elif not committed and entry.kind == "create":
            with suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()
    journal.unlink()


def _is_committed(last: _JournalLine, has_event: HasEvent) -> bool:
    if last.kind == "replace":
        file = Path(os.fsdecode(last.path))
        return file.exists() and file.stat().st_ino == last.inode
    return last.head is not None and has_event(last.head)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move(path: Path, target: Path) -> None:
    if not os.path.lexists(target):
        try:
            path.rename(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            partial = target.with_name(f"{target.name}.partial")
            _remove(partial)
            if path.is_dir():
                shutil.copytree(path, partial, symlinks=True, copy_function=_copy_if_regular)
            else:
                shutil.copy2(path, partial)
            partial.rename(target)
    _remove(path)


def _copy_if_regular(source: str, target: str) -> None:
    """An agent may have left a socket or a pipe in its workspace."""
    if Path(source).is_file():
        shutil.copy2(source, target)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
