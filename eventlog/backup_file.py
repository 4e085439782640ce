"""A backup is one SQLite file with a copy of the log and of the home's files, whichever database the log is in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final
from urllib.parse import quote

import sqlalchemy as sa

from eventlog.database import connected
from eventlog.store import Log
from eventlog.untrusted import BadInput

_files: Final = sa.Table(
    "home_files",
    sa.MetaData(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)


@contextmanager
def open_backup(path: Path) -> Iterator[sa.Connection]:
    """Opens it read-only, so it works on read-only media and changes no byte."""
    with path.open("rb") as file:
        if file.read(16) != b"SQLite format 3\0":
            raise BadInput(f"{path} is not a backup; give a file that `mandated backup` wrote, unpacked")
    with connected(sa.create_engine(_url(path, "ro"), hide_parameters=True)) as connection:
        connection.exec_driver_sql("BEGIN")
        if not Log(connection).exists():
            raise BadInput(f"{path} is not a backup: it holds no log")
        yield connection


@contextmanager
def open_new_file(path: Path) -> Iterator[sa.Connection]:
    """Open an empty file to copy a log into. Nobody else knows the file yet, so it needs no journal on disk."""
    with connected(sa.create_engine(sa.URL.create("sqlite", database=str(path)), hide_parameters=True)) as connection:
        for pragma in ("journal_mode = MEMORY", "synchronous = OFF", "cache_size = -16000", "secure_delete = ON"):
            connection.exec_driver_sql(f"PRAGMA {pragma}")
        yield connection
        connection.commit()


@contextmanager
def open_to_extend(path: Path) -> Iterator[sa.Connection]:
    """One durable transaction on an existing backup. If it is killed, the next one rolls it back from its journal."""
    with connected(sa.create_engine(_url(path, "rw"), hide_parameters=True)) as connection:
        for statement in ("PRAGMA synchronous = EXTRA", "PRAGMA secure_delete = ON", "BEGIN IMMEDIATE"):
            connection.exec_driver_sql(statement)
        yield connection
        connection.commit()


@contextmanager
def open_damaged_file(url: sa.URL) -> Iterator[sa.Connection]:
    with connected(sa.create_engine(url)) as connection:
        # Otherwise SQLite refuses to read anything from a truncated file.
        connection.exec_driver_sql("PRAGMA writable_schema = ON")
        yield connection


def store_files(backup: sa.Connection, *paths: Path) -> None:
    _files.create(backup, checkfirst=True)
    backup.execute(_files.delete())
    for path in filter(Path.exists, paths):
        backup.execute(_files.insert().values(name=path.name, content=path.read_bytes()))


def stored_file(backup: sa.Connection, name: str) -> bytes | None:
    if not sa.inspect(backup).has_table(_files.name):
        return None
    content: bytes | None = backup.scalar(sa.select(_files.c.content).where(_files.c.name == name))
    return content


def _url(path: Path, mode: str) -> sa.URL:
    name = f"file:{quote(os.fsencode(path.absolute()))}"
    return sa.URL.create("sqlite", database=name, query={"mode": mode, "uri": "1"})
